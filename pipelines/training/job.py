"""The specification of a trial. Every Tune and Train process imports this, so it imports no large library."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from lrta.settings import ComputeSettings, TrainingStageSettings
from lrta.storage.io import Location, read_json
from pipelines.training.series import CheckpointManager

# The metrics that workers report: always step, steps and loss; after a validation, also its number and scores.
Message = dict[str, float]
SCORES = "scores.json"  # Those metrics, beside the weights that were validated.


@dataclass(frozen=True)
class TrainingStageSpec:
    """One stage's training."""

    stage: str
    # The functions that build the task and the batch loader. Pickled, so that only workers import torch.
    pickled_factories: bytes
    grid: TrainingStageSettings
    compute: ComputeSettings
    device: str
    seed: int


@dataclass(frozen=True)
class TrialSpec:
    job: TrainingStageSpec
    learning_rate: float
    batch_size: int
    directory: Location

    @property
    def name(self) -> str:
        return self.directory.name

    @property
    def settings(self) -> dict[str, float]:
        return {"learning_rate": self.learning_rate, "batch_size": self.batch_size}

    @property
    def best(self) -> CheckpointManager:
        """The weights and scores of the best validation so far."""
        return CheckpointManager(self.directory, "best")

    @property
    def checkpoints(self) -> CheckpointManager:
        return CheckpointManager(self.directory, "checkpoint")


@dataclass(frozen=True)
class TrialFailure:
    cause: str  # Shown in trackers and in the shareable report, so it quotes no input.
    details: str
    can_resume: bool


class WorkerCommand(Enum):
    CONTINUE = auto()
    SAVE = auto()  # Save a checkpoint, and continue.
    PAUSE = auto()  # Save a checkpoint, and wait to be terminated.
    STOP = auto()


ReportCallback = Callable[[dict[str, Any]], WorkerCommand]


def read_scores(weights: Location) -> Message:
    scores: Message = read_json(weights / SCORES)
    return scores
