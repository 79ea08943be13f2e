"""The first worker's reports to its trial, and its decisions on when to save a checkpoint."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean

from pipelines.training.job import Message, ReportCallback, WorkerCommand

_PROGRESS_SECONDS = 2.0
# However large the model and slow the storage, saving takes at most this share of the time.
_SAVING_SHARE = 0.1


class MetricsReporter:
    def __init__(self, notify: ReportCallback, history: list[Message], checkpoint_seconds: float) -> None:
        """What is reported is added to `history`."""
        self._notify, self._history, self._checkpoint_seconds = notify, history, checkpoint_seconds
        self._losses: list[float] = []
        self._notified = time.monotonic()
        self._save_at = self._notified + checkpoint_seconds

    def replay(self) -> None:
        if self._history:
            self._notify({"history": self._history})

    def with_mean_loss(self, message: Message) -> Message:
        return message | {"loss": fmean([*self._losses, message["loss"]])}

    def note(self, message: Message) -> WorkerCommand:
        """Takes every step's message, and passes on validations and a mean loss now and then."""
        if "validation" not in message and time.monotonic() < min(self._notified + _PROGRESS_SECONDS, self._save_at):
            self._losses.append(message["loss"])
            return WorkerCommand.CONTINUE
        self._history.append(self.with_mean_loss(message))
        order = self._notify(self._history[-1])
        self._losses, self._notified = [], time.monotonic()
        return WorkerCommand.SAVE if order is WorkerCommand.CONTINUE and self._notified >= self._save_at else order

    @contextmanager
    def saving(self, step: int, is_pausing: bool) -> Iterator[None]:
        started = time.monotonic()
        yield
        now = time.monotonic()
        self._save_at = now + max(self._checkpoint_seconds, (now - started) / _SAVING_SHARE)
        self._notify({"saved": step, "paused": is_pausing})
