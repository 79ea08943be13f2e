"""Ctrl-C, SIGTERM and SIGUSR1 all stop a command. Training first saves a checkpoint."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


@contextmanager
def _set_signal_handlers(handler: Callable[..., None]) -> Iterator[None]:
    previous_handlers = [signal.signal(signal_number, handler) for signal_number in _SIGNALS]
    try:
        yield
    finally:
        for signal_number, previous_handler in zip(_SIGNALS, previous_handlers, strict=True):
            signal.signal(signal_number, previous_handler)


def restore_signal_handlers() -> None:
    signal.signal(signal.SIGUSR1, signal.getsignal(signal.SIGTERM))


@contextmanager
def interrupt_on_signals() -> Iterator[None]:
    """Enter this after Ray has started, because Ray installs its own handler."""
    try:
        with _set_signal_handlers(signal.default_int_handler):
            yield
    except KeyboardInterrupt:
        print("\nStopped. The same command goes on from here.", file=sys.stderr)
        raise


@contextmanager
def defer_signals() -> Iterator[threading.Event]:
    """The first signal only sets the event. The second raises KeyboardInterrupt immediately."""
    stop_requested = threading.Event()

    def handle_signal(*_: object) -> None:
        if stop_requested.is_set():
            raise KeyboardInterrupt
        stop_requested.set()

    with _set_signal_handlers(handle_signal):
        yield stop_requested
    if stop_requested.is_set():
        raise KeyboardInterrupt
