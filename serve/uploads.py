"""Receive request bodies within limits on time, count and bytes, so that slow clients cannot block the others."""

import asyncio
from collections import deque
from dataclasses import dataclass, field

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

MAX_UPLOADS = 64
BODY_TIMEOUT_SECONDS = 15.0
MIN_BYTES_PER_SECOND = 4096
# An evicted upload that lags by at most this was not stalled: the service is overloaded.
_STALL_SECONDS = 1.0


class UploadTimeoutError(Exception):
    """The body stalled, or arrived slower than MIN_BYTES_PER_SECOND."""


class OverloadError(Exception):
    """The replica has no capacity for this request."""


@dataclass(eq=False)
class Body:
    deadline: float  # On the event loop's clock.
    timeout: asyncio.Timeout
    messages: deque[Message] = field(default_factory=deque)
    byte_count: int = 0
    is_evicted: bool = False


class BodyReceiver:
    """Only bytes that have arrived count. At a limit, the upload nearest its deadline is evicted, not the newest."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._uploads: list[Body] = []
        self._complete_bodies: list[Body] = []

    @property
    def complete_count(self) -> int:
        return len(self._complete_bodies)

    @property
    def complete_bytes(self) -> int:
        return sum(body.byte_count for body in self._complete_bodies)

    async def receive_body(self, receive: Receive) -> Body:
        """Return the whole body, which counts against the limits until `release_body`."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + BODY_TIMEOUT_SECONDS
        body = Body(deadline, asyncio.timeout_at(deadline))
        try:
            async with body.timeout:
                if len(self._uploads) >= MAX_UPLOADS:
                    self._evict_slowest(self._uploads)
                self._uploads.append(body)
                await self._receive_messages(body, receive)
        except TimeoutError:
            lag_seconds = loop.time() + BODY_TIMEOUT_SECONDS - body.deadline
            if lag_seconds > _STALL_SECONDS:
                raise UploadTimeoutError from None
            raise OverloadError from None
        finally:
            if body in self._uploads:
                self._uploads.remove(body)
        self._complete_bodies.append(body)
        return body

    def release_body(self, body: Body) -> None:
        self._complete_bodies.remove(body)

    async def _receive_messages(self, body: Body, receive: Receive) -> None:
        loop = asyncio.get_running_loop()
        has_more = True
        while has_more:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            has_more = message.get("more_body", False)
            byte_count = len(message.get("body", b""))
            body.messages.append(message)
            body.byte_count += byte_count
            # Each byte postpones the deadline a little. The cap prevents a fast start from permitting a long stall.
            body.deadline = min(body.deadline + byte_count / MIN_BYTES_PER_SECOND, loop.time() + BODY_TIMEOUT_SECONDS)
            while self.complete_bytes + sum(upload.byte_count for upload in self._uploads) > self._max_bytes:
                self._evict_slowest([upload for upload in self._uploads if upload.byte_count])
            if body.is_evicted:
                raise TimeoutError
            body.timeout.reschedule(body.deadline)

    def _evict_slowest(self, candidates: list[Body]) -> None:
        slowest = min(candidates, key=lambda upload: upload.deadline)
        self._uploads.remove(slowest)
        slowest.is_evicted = True
        if not slowest.timeout.expired():
            slowest.timeout.reschedule(asyncio.get_running_loop().time())
