"""Progress lines that suit both a terminal and a job's log."""

import sys
import time

_LOG_INTERVAL_SECONDS = 30


def print_status(message: str) -> None:
    print(f"\r\033[K{message}" if sys.stdout.isatty() else message, flush=True)


def format_duration(seconds: float) -> str:
    minutes, remaining_seconds = divmod(round(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{remaining_seconds:02}"
        if minutes >= 60
        else f"{minutes}:{remaining_seconds:02}"
    )


class ProgressReporter:
    def __init__(self, name: str) -> None:
        self._name = name
        self._first_update: tuple[float, int] | None = None
        self._last_log_time = time.monotonic()

    def update(self, completed: int, total: int, detail: str = "") -> None:
        now = time.monotonic()
        # The rate is taken from the first update on, so that start-up does not inflate the estimate.
        if self._first_update is None:
            self._first_update = now, completed
        start_time, initial_completed = self._first_update
        if not initial_completed < completed < total:
            return
        remaining_time = format_duration((now - start_time) / (completed - initial_completed) * (total - completed))
        line = f"  {self._name}: {completed:,}/{total:,}, {remaining_time} left{detail}"
        if sys.stdout.isatty():
            print(f"\r\033[K{line}", end="", flush=True)
        elif now - self._last_log_time >= _LOG_INTERVAL_SECONDS:
            self._last_log_time = now
            print_status(line)
