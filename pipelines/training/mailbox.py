"""The actor through which a grid's workers talk to their trials. It is light to import."""

import asyncio
from collections import defaultdict
from typing import Any

from pipelines.training.job import WorkerCommand

FINISHED = {"done": True}


class Mailbox:
    """Each group of workers has a channel of its own, so that a lost one confuses nobody."""

    def __init__(self) -> None:
        self._messages: dict[str, asyncio.Queue[dict[str, Any]]] = defaultdict(asyncio.Queue)
        self._answers: dict[str, asyncio.Queue[Any]] = defaultdict(asyncio.Queue)
        self._is_pausing = False

    async def send(self, channel: str, message: dict[str, Any]) -> Any:
        """Returns an order; or after FINISHED the next trial's name, if there is one."""
        self._messages[channel].put_nowait(message)
        if message == FINISHED:
            return await self._answers[channel].get()
        if "validation" in message and not await self._answers[channel].get():
            return WorkerCommand.STOP
        return WorkerCommand.PAUSE if self._is_pausing else WorkerCommand.CONTINUE

    async def receive(self, channel: str) -> dict[str, Any]:
        return await self._messages[channel].get()

    async def answer(self, channel: str, answer: bool | str | None) -> None:
        self._answers[channel].put_nowait(answer)

    async def pause(self) -> None:
        self._is_pausing = True
