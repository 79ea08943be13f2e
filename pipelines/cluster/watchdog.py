"""Clean up after a killed command. Ray's agent processes and the local file cache would otherwise remain."""

import os
import select
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from lrta.storage.local_cache import clear_local_cache

_POLL_SECONDS = 2


@contextmanager
def start_watchdog() -> Iterator[None]:
    # A new session does not receive the terminal's Ctrl-C.
    command = [sys.executable, "-m", "pipelines.cluster.watchdog", str(os.getpid())]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()


def _clean_up_after_exit(command: psutil.Process) -> None:
    """Detect the exit of `command` by the closing of standard input, which happens however it exits."""
    descendants: set[psutil.Process] = set()
    while True:
        with suppress(psutil.NoSuchProcess):
            descendants = {process for process in descendants if process.is_running()} | set(
                command.children(recursive=True)
            )
        if select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
            break
    for process in descendants - {psutil.Process()}:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    clear_local_cache()


if __name__ == "__main__":
    with suppress(psutil.NoSuchProcess):
        _clean_up_after_exit(psutil.Process(int(sys.argv[1])))
