"""The peers of our training loop. Each takes a timed task, and returns the seconds of its epochs."""

import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import torch
import torch.distributed as dist
from stopwatch import BATCH
from timing import DEVICE, ON_GPU
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_pt_utils import LengthGroupedSampler

from lrta.hardware import get_usable_core_count, has_fast_bf16
from lrta.images.transforms import load_pixels
from lrta.training.schedule import build_epoch_batches
from pipelines.training.loaders import ImageBatch, build_pair_indices, list_main_image_paths

TORCH_DEVICE = torch.device(DEVICE)


def build_model(task, loader):
    return (
        task.build_model(lambda studies: next(loader.iterate_batches([studies])).features(None, "cpu"))
        .to(TORCH_DEVICE)
        .train()
    )


def time_bare_loop(task, loader, seed):
    """Our batches and cached features, without Ray or DeepSpeed."""
    model = build_model(task, loader)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    for rows in (
        rows for epoch in range(task.rounds) for rows in build_epoch_batches(task.loss_term_counts, BATCH, seed, epoch)
    ):
        features = next(loader.iterate_batches([[task.training[row] for row in rows]])).features(None, TORCH_DEVICE)
        with torch.autocast(DEVICE, torch.bfloat16, has_fast_bf16(DEVICE)):
            loss = task.loss(model, features, rows)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        task.on_step_end()
    return task.get_epoch_seconds()


def time_without_ray(trial):
    """Our own steps under DeepSpeed, in processes that Python starts."""
    ranks = range(trial.job.compute.workers)
    with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(len(ranks), get_context("spawn")) as pool:
        rank_zero_seconds, *_ = pool.map(partial(_run_steps, trial, f"{directory}/store"), ranks)
    return rank_zero_seconds


def _run_steps(trial, store, rank):
    workers = trial.job.compute.workers
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(workers), DS_ACCELERATOR="cpu")
    torch.set_num_threads(max(get_usable_core_count() // workers, 1))
    dist.init_process_group("gloo", store=dist.FileStore(store, workers), rank=rank, world_size=workers)
    from pipelines.training.loop import TrainingLoop

    loop = TrainingLoop(trial)
    list(loop.steps())
    return loop.task.get_epoch_seconds()


def time_hf_trainer(task, loader, encoders):
    """Uses length-grouped batches and a fused optimiser. `loader` only initialises the model."""
    config = encoders.layout = encoders.layout.model_copy(update={"last_blocks": 0})
    encoders.configure_attention(TORCH_DEVICE)

    class EndToEndModel(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.encoders = encoders
            self.model = build_model(task, loader)

        def forward(self, pixels, pairs, rows):
            with torch.no_grad():
                features = ImageBatch(pixels, pairs).features(self.encoders, TORCH_DEVICE)
            return {"loss": task.loss(self.model, features, rows)}

    class LengthGroupedTrainer(Trainer):
        def _get_train_sampler(self, *_):
            return LengthGroupedSampler(BATCH, lengths=task.loss_term_counts)

    class TimingCallback(TrainerCallback):
        def on_epoch_begin(self, *_, **__):
            task.start_timer()

        def on_step_end(self, *_, **__):
            task.on_step_end()

    def collate(rows):
        studies = [task.training[row] for row in rows]
        pixels = [load_pixels(config.image_size, config.fit, None, path) for path in list_main_image_paths(studies)]
        return {"pixels": torch.from_numpy(np.stack(pixels)), "pairs": build_pair_indices(studies), "rows": rows}

    with tempfile.TemporaryDirectory() as directory:
        arguments = TrainingArguments(
            directory,
            per_device_train_batch_size=BATCH,
            num_train_epochs=task.rounds,
            optim="adamw_torch_fused",
            bf16=has_fast_bf16(DEVICE),
            use_cpu=not ON_GPU,
            dataloader_num_workers=get_usable_core_count() // 2 * ON_GPU,
            dataloader_persistent_workers=ON_GPU,
            save_strategy="no",
            report_to="none",
            remove_unused_columns=False,
            disable_tqdm=True,
        )
        trainer = LengthGroupedTrainer(
            EndToEndModel(), arguments, collate, list(range(len(task.training))), callbacks=[TimingCallback()]
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    return task.get_epoch_seconds()
