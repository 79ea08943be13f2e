"""Stream work through Ray Data, a chunk at a time."""

import logging
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray.data

from pipelines.cluster.resources import ResourcePlan, set_thread_count
from pipelines.console import ProgressReporter


def _configure_ray_data() -> None:
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    context.execution_options.preserve_order = True
    # An actor holds one chunk at a time. The default thresholds would treat that as idle, and never add an actor.
    context.autoscaling_config.actor_pool_util_upscaling_threshold = 1.0
    context.autoscaling_config.actor_pool_util_downscaling_threshold = 0.0
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)


def map_chunks(function: Callable[[Any], Any], chunks: Sequence[Any], **options: Any) -> Iterator[Any]:
    """Yield `function(chunk)` for each chunk, in order. Ray Data applies backpressure when the consumer is slow."""

    def map_batch(batch: dict[str, Any]) -> dict[str, Any]:
        return _apply_to_batch(function, batch)

    return _run_pipeline(chunks, map_batch, options)


def map_chunks_with_model(
    load_model: Callable[[str], Callable[[Any], Any]], chunks: Sequence[Any], plan: ResourcePlan
) -> Iterator[Any]:
    """Like `map_chunks`, on an actor pool. Each actor calls `load_model(device)` once to get the function."""

    class Model:
        def __init__(self) -> None:
            set_thread_count(max_threads=plan.cpus_per_copy)
            self._function = load_model(plan.device)

        def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
            return _apply_to_batch(self._function, batch)

    # The pool size is a range, so that the job starts on the free resources instead of waiting for all of them.
    actor_count = max(min(plan.model_copies, len(chunks)), 1)
    # One task in flight per actor, or the first actor to start takes several chunks while the others are idle.
    pool = ray.data.ActorPoolStrategy(
        min_size=1, max_size=actor_count, initial_size=actor_count, max_tasks_in_flight_per_actor=1
    )
    return _run_pipeline(
        chunks, Model, {"compute": pool, "num_cpus": plan.cpus_per_copy, "num_gpus": plan.gpus_per_worker}
    )


def track_progress(name: str, results: Iterator[Any], sizes: Sequence[int]) -> Iterator[Any]:
    progress = ProgressReporter(name)
    completed_count = 0
    total_count = sum(sizes)
    for result, size in zip(results, sizes, strict=True):
        completed_count += size
        progress.update(completed_count, total_count)
        yield result


def _apply_to_batch(function: Callable[[Any], Any], batch: dict[str, Any]) -> dict[str, Any]:
    return {"item": [pickle.dumps(function(pickle.loads(item))) for item in batch["item"]]}


def _run_pipeline(chunks: Sequence[Any], mapper: Any, options: dict[str, Any]) -> Iterator[Any]:
    if not chunks:
        return
    _configure_ray_data()
    # Chunks and results are ragged Python objects, so they are serialized as bytes.
    dataset = ray.data.from_items([pickle.dumps(chunk) for chunk in chunks], override_num_blocks=len(chunks))
    for row in dataset.map_batches(mapper, batch_size=None, **options).iter_rows():
        yield pickle.loads(row["item"])
