"""What the trackers are told."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from lrta.storage.io import Location

STORE, BOARDS = "mlflow.db", "tensorboard"


class MetricPoint(NamedTuple):
    step: int
    time: float
    metrics: Mapping[str, float]


@dataclass
class RunRecord:
    """A run, one of its trials, or a scored system."""

    key: str  # The same in every command that goes through it.
    stage: str
    name: str
    parameters: Mapping[str, object]
    points: list[MetricPoint] = field(default_factory=list)
    # Both are replaced, never changed in place, since another thread reads them.
    results: Mapping[str, float] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    status: Literal["RUNNING", "FINISHED", "FAILED", "KILLED"] = "RUNNING"
    model: Location | None = None  # For the registry.
    is_earlier: bool = False  # An earlier command finished it.

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        """A step that is repeated after a fault keeps its first values."""
        if not self.points or step > self.points[-1].step:
            self.points.append(MetricPoint(step, time.time(), metrics))

    def after(self, step: int) -> list[MetricPoint]:
        return [point for point in self.points[:] if point.step > step]
