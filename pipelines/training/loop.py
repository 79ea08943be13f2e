"""The training loop. It runs on every worker of a trial, for every kind of model."""

import math
import pickle
import threading
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import torch
import torch.distributed as dist
from transformers import set_seed

from lrta.data.study import Study
from lrta.environment import restore_gc_thresholds
from lrta.evaluation.validation_metrics import Scores
from lrta.models.vision.features import ViewPairFeatures
from lrta.storage.io import ensure_local_path, write_json
from lrta.training.schedule import build_epoch_batches, get_steps_per_epoch, get_total_steps
from lrta.training.task import TrainingTask, sample_studies
from lrta.utils import split_into_chunks
from pipelines.training.checkpoint import load_checkpoint, save_checkpoint
from pipelines.training.engine import DeepSpeedEngineWrapper
from pipelines.training.job import SCORES, Message, ReportCallback, TrialSpec, WorkerCommand, read_scores
from pipelines.training.journal import MetricsReporter
from pipelines.training.loaders import BatchLoader
from pipelines.training.workers import run_on_rank_zero

_INFERENCE_BATCH_SIZE = 64


class TrainingLoop:
    def __init__(self, trial: TrialSpec) -> None:
        job = trial.job
        self._trial = trial
        restore_gc_thresholds()
        self._rank = dist.get_rank()
        self._world_size = dist.get_world_size()
        self._device = torch.device(job.device)
        self.task = _load_task(job.pickled_factories)
        _, build_loader = pickle.loads(job.pickled_factories)
        self.loader: BatchLoader = build_loader()
        self.task.validation = sample_studies(self.task.validation, job.grid.validation_studies)
        self.total_steps = get_total_steps(job.grid, len(self.task.training), trial.batch_size)

        set_seed(job.seed)
        if self.loader.encoders:
            self.loader.encoders.to(self._device)
        build_model = partial(self.task.build_model, self._compute_features)
        self.engine = DeepSpeedEngineWrapper(trial, self.task, build_model, self.loader.encoders, self.total_steps)
        set_seed(job.seed + 1 + self._rank)  # Workers need different dropout masks.

    def run(self, notify: ReportCallback) -> None:
        """Train from the last checkpoint until the last step or a STOP command, saving the best validated weights."""
        trial = self._trial
        validation_count = trial.job.grid.validation_count
        start_step, progress = self.resume()
        if not start_step and self.task.validates_before_training:
            progress["before"] = {f"{name}_before": value for name, value in self.validate().items()}
        reporter = MetricsReporter(notify, progress["history"], 60 * trial.job.compute.checkpoint_minutes)
        best_score = run_on_rank_zero(partial(self._restore_best_score, reporter))
        # Fixed beforehand, so that every worker validates at the same steps.
        validation_steps = sorted(
            {math.ceil(self.total_steps * (index + 1) / validation_count) for index in range(validation_count)}
        )
        for step, loss in enumerate(self.steps(start_step), start=start_step + 1):
            if not math.isfinite(loss):
                raise FloatingPointError(f"the loss diverged at step {step}; lower the learning rate")
            metrics: Message = {"step": step, "steps": self.total_steps, "loss": loss}
            if step in validation_steps:
                metrics |= {"validation": validation_steps.index(step) + 1, **self.validate(), **progress["before"]}
                if metrics["score"] >= best_score:
                    best_score = metrics["score"]
                    self._save_best_weights(reporter.with_mean_loss(metrics))
            command = run_on_rank_zero(partial(reporter.note, metrics))
            if command is WorkerCommand.STOP:
                return
            if command is not WorkerCommand.CONTINUE and step < self.total_steps:
                with reporter.saving(step, command is WorkerCommand.PAUSE) if self._rank == 0 else nullcontext():
                    save_checkpoint(self.engine, trial.checkpoints, step, progress)
                if command is WorkerCommand.PAUSE:
                    threading.Event().wait()

    def resume(self) -> tuple[int, dict[str, Any]]:
        """Load the last checkpoint. Return its step count, and the metrics that were reported until then."""
        checkpoint = run_on_rank_zero(self._trial.checkpoints.find_newest)
        if checkpoint is None:
            return 0, {"before": {}, "history": []}
        return load_checkpoint(self.engine, ensure_local_path(checkpoint), lambda: next(self.steps(0, is_dummy=True)))

    def steps(self, start_step: int = 0, is_dummy: bool = False) -> Iterator[float]:
        """Take one step for each loss that is yielded. With `is_dummy`, take only one, at a learning rate of 0."""
        seed = self._trial.job.seed
        batch_size = self._trial.batch_size
        task = self.task
        accumulation_steps = self.engine.accumulation_steps
        step = start_step
        end_step = start_step + 1 if is_dummy else self.total_steps
        while step < end_step:
            epoch, step_in_epoch = divmod(step, get_steps_per_epoch(len(task.loss_term_counts), batch_size))
            epoch_batches = build_epoch_batches(task.loss_term_counts, batch_size, seed, epoch)
            batches = epoch_batches[step_in_epoch:][: end_step - step]
            micro_batch_rows = []
            for rows in batches:
                worker_rows = rows[self._rank :: self._world_size]
                micro_batch_rows += [worker_rows[index::accumulation_steps] for index in range(accumulation_steps)]
            groups = [[task.training[row] for row in rows] for rows in micro_batch_rows]
            micro_batches = zip(self.loader.iterate_batches(groups, f"{seed}/{epoch}"), micro_batch_rows, strict=True)
            for rows in batches:
                loss_term_count = sum(task.loss_term_counts[row] for row in rows)
                yield self.engine.step(step, islice(micro_batches, accumulation_steps), loss_term_count, is_dummy)
                step += 1

    def validate(self) -> Scores:
        """Predict every validation study exactly once, with the work divided among the workers."""
        groups = split_into_chunks(self.task.validation[self._rank :: self._world_size], _INFERENCE_BATCH_SIZE)
        local_predictions: list[Any] = []
        with self.engine.enter_validation() as module:
            for studies, batch in zip(groups, self.loader.iterate_batches(groups), strict=True):
                features = batch.features(module.encoders, self._device)
                local_predictions += self.task.predict(module.model, features, [study.indication for study in studies])
        predictions_by_rank: list[Any] = [None] * self._world_size
        dist.all_gather_object(predictions_by_rank, local_predictions)
        predictions = []
        for row in range(len(self.task.validation)):
            index, rank = divmod(row, self._world_size)
            predictions.append(predictions_by_rank[rank][index])
        scores: Scores = run_on_rank_zero(partial(self.task.score, module.model, predictions))
        return scores

    @torch.no_grad()
    def _compute_features(self, studies: Sequence[Study]) -> ViewPairFeatures:
        batches: Iterator[Any] = self.loader.iterate_batches(split_into_chunks(studies, _INFERENCE_BATCH_SIZE))
        return ViewPairFeatures.join(batch.features(self.loader.encoders, self._device).to("cpu") for batch in batches)

    def _restore_best_score(self, reporter: MetricsReporter) -> float:
        """Replay the metrics history, and return the best score so far, which can postdate the last checkpoint."""
        reporter.replay()
        best_weights = self._trial.best.find_newest()
        return read_scores(best_weights)["score"] if best_weights else -math.inf

    def _save_best_weights(self, scores: Message) -> None:
        save = self.engine.build_save_function()
        if self._rank == 0:
            with self._trial.best.add_checkpoint(int(scores["step"])) as temporary_path:
                save(temporary_path)
                write_json(temporary_path / SCORES, scores)


@lru_cache(maxsize=1)
def _load_task(pickled_factories: bytes) -> TrainingTask:
    """Cached, so that a grid's trials read and tokenize the reports once."""
    build_task, _ = pickle.loads(pickled_factories)
    task: TrainingTask = build_task()
    return task
