"""A trial's checkpoints, or its best weights: only the newest is kept, and only once it is complete."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lrta.storage.io import Location, atomic_write, is_complete, list_directory, remove_directory


@dataclass(frozen=True)
class CheckpointManager:
    directory: Location
    kind: str

    def find_newest(self) -> Location | None:
        return next(filter(is_complete, self._members()), None)

    def at(self, step: int) -> Location:
        return self.directory / f"{self.kind}-{step}"

    @contextmanager
    def add_checkpoint(self, step: int) -> Iterator[Path]:
        with atomic_write(self.at(step)) as draft:
            draft.mkdir()
            yield draft
        self.remove(but=self.at(step))

    def remove(self, but: Location | None = None) -> None:
        for member in self._members():
            if member != but:
                remove_directory(member)

    def _members(self) -> list[Location]:
        names = (name.rpartition("-") for name in list_directory(self.directory))
        return list(map(self.at, sorted((int(step) for kind, _, step in names if kind == self.kind), reverse=True)))
