"""The interface between the training loop and a model."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from lrta.data.study import Study
from lrta.evaluation.validation_metrics import Scores
from lrta.models.vision.features import ViewPairFeatures

FeatureExtractor = Callable[[Sequence[Study]], ViewPairFeatures]


class TrainingTask(ABC):
    training: list[Study]
    validation: list[Study]
    loss_term_counts: list[int]  # Each training study's number of loss terms. A step's loss is divided by their sum.
    max_zero_stage = 3  # 2 where a step reads the weights outside one forward pass.
    validates_before_training = False  # Validate before the first step too, for a baseline.
    updates_frozen_weights = False  # True if `on_step_end` updates frozen weights, which checkpoints then include.

    @abstractmethod
    def build_model(self, extract_features: FeatureExtractor) -> nn.Module:
        """Build the initial model. The names of its child modules are the keys of `rates`."""

    @abstractmethod
    def loss(self, model: Any, features: Any, rows: Sequence[int]) -> Tensor:
        """The loss summed over these training studies."""

    @abstractmethod
    def predict(self, model: Any, features: Any, indications: Sequence[str]) -> list[Any]:
        """Return one prediction per study, without using its reference report."""

    @abstractmethod
    def score(self, model: Any, predictions: list[Any]) -> Scores:
        """Compute validation scores from a prediction for every study. Model selection maximises the key `score`."""

    @abstractmethod
    def save(self, model: Any, directory: Path) -> None: ...

    def on_step_end(self, model: Any, progress: float) -> None:  # noqa: B027
        """`progress` runs from 0 to 1."""


class ShardedTrainingTask(TrainingTask):
    """A task whose model may not fit one worker. Under ZeRO-3 it is built, validated and saved while sharded.

    Every call of the model's `forward` must use all its weights, and its `run_dummy_forward()` must make one such call.
    """

    @abstractmethod
    def save(self, model: Any, directory: Path, weights: dict[str, Tensor] | None = None) -> None:
        """`weights`, by parameter name, are saved instead of the model's own."""


def sample_studies(studies: list[Study], count: int | None, seed: int = 0) -> list[Study]:
    return random.Random(seed).sample(studies, count) if count and count < len(studies) else studies
