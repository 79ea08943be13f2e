"""Follow a grid from the driver: show its progress, note how trials end, and stop it when it must."""

import threading
from typing import Any

from ray import tune

from lrta.errors import InputError, StorageError
from pipelines.cluster.resources import ResourceWaitMonitor
from pipelines.cluster.signals import restore_signal_handlers
from pipelines.console import ProgressReporter, print_status
from pipelines.training.job import Message, TrainingStageSpec, TrialFailure, TrialSpec
from pipelines.training.outcomes import TrialResultStore

# In a row, with no checkpoint between. Whatever kills a trial that often will not stop.
RESTARTS = 3
_SHOWN = ["loss", "spread", "probe_auc_before", "probe_auc", "box_iou", "tag_mean_auc", "tag_f1"]
_SHOWN += ["findings_f1", "bleu_4", "rouge_l", "distinct_reports", "score"]


class TuningAbortedError(BaseException):
    """Carries an error out through Tune, which would catch an Exception and go on."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class ProgressCallback(tune.Callback):
    def __init__(
        self,
        job: TrainingStageSpec,
        trials: dict[str, TrialSpec],
        outcomes: TrialResultStore,
        mailbox: Any,
        stop: threading.Event,
    ) -> None:
        self._trials, self._outcomes, self._mailbox, self._stop = trials, outcomes, mailbox, stop
        self._waiting = ResourceWaitMonitor(job.compute, job.device)
        self._progress: dict[str, ProgressReporter] = {}
        self._curves: dict[str, list[Message]] = {}
        self._started: set[str] = set()  # Those that have their workers.
        self._unsaved: set[str] = set()  # Those that have taken steps, and not paused.
        self._is_pausing = False

    def __reduce__(self) -> tuple[Any, ...]:
        """Tune pickles its callbacks, to restore an experiment. We resume from our own files."""
        return tune.Callback, ()

    def on_step_begin(self, iteration: int, trials: list[Any], **info: Any) -> None:
        restore_signal_handlers()  # Tune takes SIGUSR1 for itself, and would end the grid without a checkpoint.

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if self._stop.is_set():
            if not self._unsaved:
                raise KeyboardInterrupt
            if not self._is_pausing:
                print_status("Saving a checkpoint. Press Ctrl-C again to stop without one.")
                self._mailbox.pause.remote()
                self._is_pausing = True
        if self._started:
            self._waiting.end()
        else:
            self._or_abort(self._waiting.check_timeout)

    def on_trial_result(self, iteration: int, trials: list[Any], trial: Any, result: Any, **info: Any) -> None:
        name = trial.config["trial"]
        # Going on would choose the winner without this trial, for a fault that is not its own.
        if "storage_fault" in result:
            raise TuningAbortedError(StorageError(result["storage_fault"]))
        if "input_fault" in result:
            raise TuningAbortedError(InputError(result["input_fault"]))
        if "started" in result:
            self._started.add(name)
            self._progress[name], self._curves[name] = ProgressReporter(name), []
        elif "history" in result:
            self._curves[name] = list(result["history"])
            self._outcomes.log(self._trials[name], result["history"])
            print_status(f"  {name}: goes on from step {result['history'][-1]['step']:,}")
        elif "saved" in result:
            trial.run_metadata.num_failures = 0
            if result["paused"]:
                self._unsaved.discard(name)
                print_status(f"  {name}: saved at step {result['saved']:,}")
        elif "curves" in result:
            self._unsaved.add(name)
            self._show(name, result["curves"])

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        ours, last = self._without_workers(trial), trial.last_result
        if "failure" in last:
            self._or_abort(self._outcomes.fail, ours, last["failure"])
        else:
            self._or_abort(self._outcomes.finish, ours, self._curves[ours.name])

    def on_trial_recover(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        print_status(f"  {self._without_workers(trial).name}: lost a worker; starting again from its last checkpoint")

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        cause = f"its workers ended {RESTARTS + 1} times in a row, through an error or a lack of memory"
        failure = TrialFailure(cause, str(trial.get_error()), can_resume=True)
        self._or_abort(self._outcomes.fail, self._without_workers(trial), failure)

    def _show(self, name: str, curves: Message) -> None:
        self._curves[name].append(curves)
        self._outcomes.log(self._trials[name], [curves])
        if "validation" in curves:
            shown = ", ".join(f"{key} {curves[key]:.3f}" for key in _SHOWN if key in curves)
            print_status(f"  {name}: step {curves['step']:,}/{curves['steps']:,}, {shown}")
        else:
            self._progress[name].update(int(curves["step"]), int(curves["steps"]), f", loss {curves['loss']:.3f}")

    def _without_workers(self, trial: Any) -> TrialSpec:
        name = trial.config["trial"]
        self._started.discard(name)
        self._unsaved.discard(name)
        return self._trials[name]

    @staticmethod
    def _or_abort(function: Any, *arguments: Any) -> None:
        try:
            function(*arguments)
        except Exception as error:
            raise TuningAbortedError(error) from None
