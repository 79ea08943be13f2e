"""A bound on the pixels that a process decodes at once. A small file can hold a very large image."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from lrta.images.limits import MAX_PIXELS


class PixelBudget:
    """A weighted semaphore. Waiters acquire it in FIFO order, so small images cannot starve a large one."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._available = capacity
        self._tickets: deque[object] = deque()
        self._condition = threading.Condition()

    @contextmanager
    def reserve(self, pixel_count: int) -> Iterator[None]:
        """Block until `pixel_count` pixels are available. A thread must not hold two reservations."""
        pixel_count = min(pixel_count, self._capacity)
        ticket = object()
        with self._condition:
            self._tickets.append(ticket)
            try:
                self._condition.wait_for(lambda: self._tickets[0] is ticket and pixel_count <= self._available)
                self._available -= pixel_count
            finally:
                self._tickets.remove(ticket)
                self._condition.notify_all()
        try:
            yield
        finally:
            with self._condition:
                self._available += pixel_count
                self._condition.notify_all()


PIXEL_BUDGET = PixelBudget(MAX_PIXELS)
