"""Batch sampling and the learning rate schedule. Batches depend on the seed and epoch, not on the worker count."""

import math
from collections.abc import Sequence

import numpy as np

from lrta.settings import ComputeSettings, TrainingStageSettings
from lrta.utils import split_into_chunks

# Reports are sorted by length within pools of this many batches: little padding, yet random.
_BATCHES_PER_POOL = 16


def get_steps_per_epoch(study_count: int, batch_size: int) -> int:
    return max(study_count // batch_size, 1)


def build_epoch_batches(lengths: Sequence[int], batch_size: int, seed: int, epoch: int) -> list[list[int]]:
    """Return full global batches of row indices. The dropped remainder differs between epochs."""
    rng = np.random.default_rng([seed, epoch])
    row_count = get_steps_per_epoch(len(lengths), batch_size) * batch_size
    rows = rng.permutation(len(lengths))[:row_count].tolist()
    pools = (sorted(pool, key=lengths.__getitem__) for pool in split_into_chunks(rows, batch_size * _BATCHES_PER_POOL))
    batches = [list(batch) for pool in pools for batch in split_into_chunks(pool, batch_size)]
    return [batches[index] for index in rng.permutation(len(batches))]


def get_total_steps(stage_settings: TrainingStageSettings, study_count: int, batch_size: int) -> int:
    return stage_settings.steps or math.ceil(stage_settings.epochs * get_steps_per_epoch(study_count, batch_size))


def get_gradient_accumulation_steps(batch_size: int, compute: ComputeSettings) -> int:
    """Return the number of micro-batches per step. Every worker has at least one row in each."""
    max_rows_per_worker = math.ceil(batch_size / compute.workers)
    micro_batch_size = compute.micro_batch or max_rows_per_worker
    return min(math.ceil(max_rows_per_worker / micro_batch_size), batch_size // compute.workers)


def compute_learning_rate_factor(step: int, steps: int, warmup: float, schedule: str = "linear") -> float:
    """Warm up linearly over the `warmup` fraction of `steps`, then decay linearly or on a cosine."""
    warmup_steps = max(int(steps * warmup), 1)
    remaining_fraction = min((steps - step) / max(steps - warmup_steps, 1), 1)
    decay = remaining_fraction if schedule == "linear" else (1 - math.cos(math.pi * remaining_fraction)) / 2
    return min((step + 1) / warmup_steps, decay)
