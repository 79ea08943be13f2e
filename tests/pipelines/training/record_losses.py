"""Train the same few steps in several configurations on real Ray Train workers, and save the results.

Usage: record_losses.py FINISHED_RUN OUT
"""

import pickle
import sys
from functools import partial
from itertools import islice
from pathlib import Path

from pipelines.cluster.connection import connect_to_ray

STEP_COUNT = 5
CHECKPOINT_STEP = 2
BATCH_SIZE = 7  # Odd, so that two workers get shards of unequal size.
# By worker count: the ZeRO stage and the variant.
CONFIGURATIONS = {
    1: [(0, "cache"), (0, "accumulate"), (2, "offload")],
    2: [*((stage, "cache") for stage in range(4)), (2, "accumulate"), (3, "offload"), (2, "stream")],
}
VARIANTS = {
    "accumulate": ["compute.micro_batch=2"],
    "offload": ["compute.offload=true", "compute.gradient_checkpointing=true", "compute.micro_batch=1"],
}


def record_losses(run_directory, output_directory, worker_count):
    import torch
    import torch.distributed as dist

    from lrta.families.biomic.task import BiomicTask
    from pipelines.run.run_directory import get_training_datasets, read_finished_settings
    from pipelines.training.checkpoint import save_checkpoint
    from pipelines.training.job import TrainingStageSpec, TrialSpec
    from pipelines.training.loaders import CachedFeatureLoader, StreamingImageLoader
    from pipelines.training.loop import TrainingLoop

    (cache,) = run_directory.glob("stages/features-*/index-*")
    (initial_model,) = run_directory.glob("stages/writer-*")
    model = run_directory / "model"
    previous_directory = output_directory / "2-3-offload" if worker_count == 1 else None
    encoders = model / "encoders"
    dataset = get_training_datasets(model)[0]
    for stage, variant in CONFIGURATIONS[worker_count]:
        overrides = [f"compute.workers={worker_count}", f"compute.zero_stage={stage}", "compute.precision=fp32"]
        settings = read_finished_settings(run_directory, [*overrides, "finetune.warmup=0", *VARIANTS.get(variant, [])])
        directory = output_directory / f"{worker_count}-{stage}-{variant}"
        factories = (
            partial(BiomicTask, settings, dataset, encoders, model / "tagger", initial_model, region_guide=True),
            partial(StreamingImageLoader, encoders) if variant == "stream" else partial(CachedFeatureLoader, cache),
        )
        job = TrainingStageSpec(
            "finetune", pickle.dumps(factories), settings.finetune, settings.compute, "cpu", settings.seed
        )
        trial = TrialSpec(job, 3e-3, BATCH_SIZE, directory)
        loop = TrainingLoop(trial)
        recorded = {"losses": list(islice(loop.steps(), CHECKPOINT_STEP))}
        save_checkpoint(loop.engine, trial.checkpoints, CHECKPOINT_STEP, {})
        recorded["losses"] += islice(loop.steps(CHECKPOINT_STEP), STEP_COUNT - CHECKPOINT_STEP)
        if previous_directory:  # Each configuration also resumes from the previous one's checkpoint.
            resumed = TrainingLoop(TrialSpec(job, 3e-3, BATCH_SIZE, previous_directory))
            recorded["resumed"] = list(islice(resumed.steps(resumed.resume()[0]), STEP_COUNT - CHECKPOINT_STEP))
        previous_directory = directory

        # What the live, sharded model computes, to compare with its export.
        loop.engine.deepspeed_engine.module.model.register_forward_hook(partial(record_forward_call, recorded))
        with torch.no_grad():
            batch = next(loop.loader.iterate_batches([loop.task.training[:3]]))
            loop.engine.deepspeed_engine(loop.task, batch, [0, 1, 2], torch.device("cpu"))
        with loop.engine.enter_validation():
            save = loop.engine.build_save_function()
        if (stage, variant) in [(0, "accumulate"), (2, "accumulate")]:
            recorded |= record_edge_cases(job, directory)
        if dist.get_rank() == 0:
            save(directory)
            torch.save(recorded, directory / "recorded.pt")


def record_edge_cases(job, directory):
    """`job` has a micro-batch of 2."""
    from lrta.errors import InputError
    from pipelines.training.job import TrialSpec
    from pipelines.training.loop import TrainingLoop, _load_task

    task = _load_task(job.pickled_factories)
    task.training = task.training[:5]
    task.loss_term_counts = task.loss_term_counts[:5]
    task.validation = task.validation[:7]
    recorded = {}
    trial = TrialSpec(job, 3e-3, 16, directory / "edge-cases")
    loop = TrainingLoop(trial)
    recorded["small_dataset_losses"] = list(islice(loop.steps(), 2))

    # Each study's prediction is a number from its own image.
    task.predict = lambda model, features, indications: features.clip[:, 0, 0].tolist()
    task.score = lambda model, predictions: predictions
    recorded["validated"] = loop.validate()

    def build_model_with_layerdrop(compute_features):
        model = type(task).build_model(task, compute_features)
        model.bart.model.decoder.layerdrop = 0.1
        return model

    task.build_model = build_model_with_layerdrop
    try:
        TrainingLoop(trial)
    except InputError as error:
        recorded["layerdrop_error"] = str(error)
    _load_task.cache_clear()
    return recorded


def record_forward_call(recorded, module, inputs, outputs):
    features, tag_ids, report_ids = inputs
    recorded.update(features=list(features), tag_ids=tag_ids, report_ids=report_ids, logits=outputs[0])


if __name__ == "__main__":
    run_directory, output_directory = map(Path, sys.argv[1:])
    with connect_to_ray():
        from pipelines.training.workers import run_in_process, run_on_workers

        run_on_workers(partial(record_losses, run_directory, output_directory, 2), 2, "cpu", "losses")
        run_in_process(partial(record_losses, run_directory, output_directory, 1), "cpu")
