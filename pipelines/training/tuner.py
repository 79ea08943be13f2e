"""Run a learning-rate by batch-size grid with Ray Tune, and keep the best trial."""

import logging
import os
import pickle
import warnings
from collections.abc import Callable
from itertools import product
from types import SimpleNamespace
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from lrta.errors import InputError
from lrta.settings import TrainingStageSettings
from lrta.storage.io import Location
from lrta.storage.local_cache import get_local_cache_directory
from pipelines.cluster.resources import WORKER_CPUS, get_driver_node_resources
from pipelines.cluster.signals import defer_signals
from pipelines.console import print_status
from pipelines.run.run_directory import RunDirectory
from pipelines.training.job import TrainingStageSpec, TrialSpec
from pipelines.training.mailbox import Mailbox
from pipelines.training.monitor import RESTARTS, ProgressCallback, TuningAbortedError
from pipelines.training.outcomes import ERROR, TrialResultStore
from pipelines.training.trial import TrialRunner


def run_grid(
    run: RunDirectory,
    stage: str,
    folder: Location,
    grid: TrainingStageSettings,
    task: Callable[[], Any],
    feed: Callable[[], Any],
) -> Location:
    """Return the best trial's weights. Finished trials are not repeated, and interrupted ones go on."""
    job = TrainingStageSpec(
        stage, pickle.dumps((task, feed)), grid, run.settings.compute, run.plan.device, run.settings.seed
    )
    trials = [
        TrialSpec(job, rate, size, folder / f"lr={rate:g},batch={size}")
        for rate, size in dict.fromkeys(product(grid.learning_rate, grid.batch_size))
    ]
    outcomes = TrialResultStore(run, folder, trials)
    if pending := outcomes.get_pending_trials():
        print_status(
            f"{stage}: {len(pending)} trial(s), each on {job.compute.workers} {job.device} worker(s) "
            f"with ZeRO stage {job.compute.effective_zero_stage}"
        )
        _tune(run, job, {trial.name: trial for trial in pending}, outcomes)
    if outcomes.get_pending_trials():  # Tune was interrupted. A winner is never chosen from part of a grid.
        raise KeyboardInterrupt
    if not outcomes.finished:
        causes = "; ".join(dict.fromkeys(outcomes.failed.values()))
        raise InputError(f"{stage}: every trial failed: {causes}. The details are in {folder}/*/{ERROR}.")
    best = outcomes.select_best_trial()
    run.history[stage] = {"best": best.name, "trials": outcomes.finished, "failed": outcomes.failed}
    print_status(f"{stage}: best on validation is {best.name}")
    return best.best.at(outcomes.finished[best.name]["step"])


class _ResumableAshaScheduler(ASHAScheduler):
    """ASHA that also knows the validations of earlier commands, so that resuming stops the same trials."""

    def __init__(self, grid: TrainingStageSettings, finished: dict[str, Any]) -> None:
        super().__init__("validation", "score", "max", max_t=grid.validation_count + 1, reduction_factor=2)
        for name, result in finished.items():
            earlier: Any = SimpleNamespace(trial_id=name)
            self.on_trial_add(earlier, earlier)
            self.on_trial_result(None, earlier, {"history": result["curves"]})

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        for earlier in result.get("history", []):
            super().on_trial_result(tune_controller, trial, earlier)
        return super().on_trial_result(tune_controller, trial, result)


def _tune(run: RunDirectory, job: TrainingStageSpec, trials: dict[str, TrialSpec], outcomes: TrialResultStore) -> None:
    # Progress messages carry no score, and the monitor does the logging.
    os.environ.update(
        TUNE_DISABLE_STRICT_METRIC_CHECKING="1",
        TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
        TUNE_DISABLE_SIGINT_HANDLER="1",
    )
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    # What coordinates the workers stays with the driver, where no lost node can take it.
    resources: dict[str, float] = {"cpu": 0, **get_driver_node_resources()}
    if job.compute.workers == 1:  # The trial is then its own worker.
        resources = {"cpu": WORKER_CPUS, "gpu": run.plan.gpus_per_worker}
    mailbox: Any = ray.remote(Mailbox).options(num_cpus=0, resources=get_driver_node_resources()).remote()
    runner = tune.with_resources(tune.with_parameters(TrialRunner, trials=trials, mailbox=mailbox), resources)
    runner.__name__ = runner.__qualname__ = TrialRunner.__name__  # For Ray's dashboard.
    with warnings.catch_warnings(action="ignore"), defer_signals() as stop:
        tuner = tune.Tuner(
            runner,
            param_space={"trial": tune.grid_search(list(trials))},
            tune_config=tune.TuneConfig(
                scheduler=_ResumableAshaScheduler(job.grid, outcomes.finished) if job.grid.early_stopping else None,
                max_concurrent_trials=run.plan.concurrent_trials,
                reuse_actors=True,
                trial_name_creator=lambda tuned: tuned.config["trial"],
                trial_dirname_creator=lambda tuned: tuned.trial_id,
            ),
            run_config=tune.RunConfig(
                name=job.stage,
                storage_path=str(get_local_cache_directory() / "tune"),
                verbose=0,
                callbacks=[ProgressCallback(job, trials, outcomes, mailbox, stop)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                failure_config=tune.FailureConfig(max_failures=RESTARTS),
            ),
        )
        try:
            tuner.fit()
        except TuningAbortedError as aborted:
            raise aborted.error from None
        finally:
            ray.kill(mailbox)
