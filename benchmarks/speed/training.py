"""Training through Ray and DeepSpeed. A few batches are timed, and neither side validates."""

import pickle
import tempfile
import time
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

from inputs import LRTA_RUN, MAIRA_RUN, get_image_paths, read_split, write_study_table
from loops import time_bare_loop, time_hf_trainer, time_without_ray
from stopwatch import BATCH, TimedBiomicTask, TimedMairaTask
from timing import DEVICE, ON_GPU, measure_seconds, print_comparison

from lrta.families.maira.task import build_records
from lrta.models.vision.encoders import ImageEncoders
from lrta.models.vision.feature_cache import IMAGES_PER_SHARD
from lrta.settings import PretrainedModelSettings
from pipelines.cluster.connection import connect_to_ray
from pipelines.recipes import build_settings, load_recipe
from pipelines.run.run_directory import RunDirectory

EPOCHS = 20
STUDIES = {split: read_split(split) for split in ("train", "validation", "test")}


def load_benchmark_settings(run_directory):
    finetune_overrides = [f"finetune.batch_size={BATCH}", "finetune.learning_rate=1e-5", "finetune.steps=null"]
    other_overrides = ["finetune.validations=1", "features.cache=null", "compute.workers=1", "mlflow_uri=null"]
    return load_recipe(str(run_directory / "config.yaml"), finetune_overrides + other_overrides)


def apply_overrides(run, *overrides):
    return replace(run, settings=build_settings(run.settings.model_dump(), overrides))


def configure_timed_run(run, task, workers):
    return apply_overrides(run, f"compute.workers={workers}", f"finetune.epochs={task.func.rounds}")


def build_trial(run, task, loader, batch_size, name):
    settings = run.settings
    job = TrainingStageSpec(
        "finetune", pickle.dumps((task, loader)), settings.finetune, settings.compute, DEVICE, settings.seed
    )
    return TrialSpec(job, 1e-5, batch_size, run.directory / name)


def extract_features(run, dataset, encoders, paths):
    """Return the loader factory, and the extrapolated seconds for the whole source."""
    total_seconds = measure_seconds(encode_images, run, encoders, [FeatureRequest(paths, True)])
    startup_seconds = measure_seconds(cache_features, run, dataset, encoders)  # Only a few images are left.
    seconds_per_image = (total_seconds - startup_seconds) / len(paths)
    print(f"* Features take {seconds_per_image:.3f} s an image, after {startup_seconds:.0f} s.")
    images = sum(len(study.images) for studies in STUDIES.values() for study in studies)
    loader = partial(CachedFeatureLoader, cache_features(run, dataset, encoders))
    return loader, startup_seconds + seconds_per_image * images


def time_training_stage(run, task, loader, workers):
    """Return the seconds of start-up and saving, and those of each epoch."""
    started = time.perf_counter()
    scores = read_scores(
        train_stage(configure_timed_run(run, task, workers), "finetune", task, loader, [task.func.__name__, workers])
    )
    epochs = [seconds for name, seconds in scores.items() if name.startswith("epoch_")]
    return time.perf_counter() - started - sum(epochs), epochs


def compare_with_trainer(family, run, task, loader, encoders, features, records):
    overhead_seconds, epochs = time_training_stage(run, task, loader, workers=1)
    peer_seconds = time_hf_trainer(task(), loader(), ImageEncoders.load(encoders))
    scale = EPOCHS * records / (task.func.steps * BATCH)
    totals = (
        [features + overhead_seconds + scale * seconds for seconds in epochs],
        [scale * seconds for seconds in peer_seconds],
    )
    print_comparison(
        f"{family}, {EPOCHS} epochs of {records:,} records with their features, extrapolated", "Trainer", *totals
    )
    return epochs


def run_trial(trial):
    from pipelines.training.loop import TrainingLoop

    TrainingLoop(trial).run(lambda _: WorkerCommand.CONTINUE)


def compare_trial_overhead(run, task, loader, workers):
    """Each trial loads the model, takes one step on two studies, and saves."""
    overrides = ["finetune.steps=1", "finetune.batch_size=2", "finetune.learning_rate=1e-5,2e-5,3e-5"]
    run = apply_overrides(run, f"compute.workers={workers}", "finetune.early_stopping=false", *overrides)
    stage = train_stage(run, "finetune", task, loader, [workers]).parent.parent
    ends = sorted(result.stat().st_mtime for result in stage.glob("*/result.json"))
    trial_functions = [
        partial(run_trial, build_trial(run, task, loader, 2, f"fresh-{workers}-{index}")) for index in range(2)
    ]
    peer_seconds = [measure_seconds(run_on_workers, function, workers, DEVICE, "fresh") for function in trial_functions]
    trial_seconds = [end - start for start, end in pairwise(ends)]
    print_comparison(f"One more trial on {workers} worker(s)", "a fresh Ray Train run", trial_seconds, peer_seconds)


def main(run):
    # Whole shards, so that every core has as many images.
    count = IMAGES_PER_SHARD * (8 if ON_GPU else max(run.plan.model_copies, 2)) // 2
    sample = [study for study in STUDIES["train"] if len(study.images) == 2][:count]
    held_out = STUDIES["validation"][:2] + STUDIES["test"][:2]
    dataset = prepare_for_run(run, write_study_table(run.directory / "studies.csv", sample + held_out))
    paths = [path for study in sample for path in get_image_paths(study)]

    encoders, tagger, model_directory = (LRTA_RUN / "model" / name for name in ("encoders", "tagger", "writer"))
    loader, features = extract_features(run, dataset, encoders, paths)
    task = partial(TimedBiomicTask, run.settings, dataset.directory, encoders, tagger, model_directory, True)
    epochs = compare_with_trainer("LRTA", run, task, loader, encoders, features, len(STUDIES["train"]))
    bare_seconds = time_bare_loop(task(), loader(), run.settings.seed)
    print_comparison(f"{task.func.steps} steps on one worker", "a bare loop", epochs, bare_seconds)
    compare_trial_overhead(run, task, loader, 1)
    if not ON_GPU:
        bare_seconds = time_without_ray(build_trial(configure_timed_run(run, task, 2), task, loader, BATCH, "bare"))
        _, epochs = time_training_stage(run, task, loader, workers=2)
        print_comparison(
            f"{task.func.steps} steps on two Ray Train workers", "two bare DeepSpeed processes", epochs, bare_seconds
        )
        compare_trial_overhead(run, task, loader, 2)

    run = replace(run, settings=load_benchmark_settings(MAIRA_RUN))
    encoders, tagger, model_directory = (MAIRA_RUN / "model" / name for name in ("encoders", "tagger", "writer"))
    loader, features = extract_features(run, dataset, encoders, paths)
    task_arguments = (
        encoders,
        tagger if tagger.exists() else None,
        PretrainedModelSettings(source=str(model_directory / "llm")),
        None,
    )
    task = partial(TimedMairaTask, run.settings, dataset.directory, *task_arguments)
    records = sum(len(build_records(study, run.settings.maira, True)) for study in STUDIES["train"])
    compare_with_trainer("MAIRA", run, task, loader, encoders, features, records)


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as directory,
        RunDirectory.open_directory(Path(directory, "run"), load_benchmark_settings(LRTA_RUN)) as run,
        connect_to_ray(),
    ):
        # These import Ray, which has to wait until now.
        from pipelines.stages.features import FeatureRequest, cache_features, encode_images
        from pipelines.stages.prepare import prepare_for_run
        from pipelines.stages.training import train_stage
        from pipelines.training.job import TrainingStageSpec, TrialSpec, WorkerCommand, read_scores
        from pipelines.training.loaders import CachedFeatureLoader
        from pipelines.training.workers import run_on_workers

        main(run)
