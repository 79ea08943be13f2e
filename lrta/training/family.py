"""What a model family provides to the code that all families share."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import torch
from torch import nn

from lrta.data.study import Study
from lrta.inference.generator import ReportGenerator
from lrta.inference.sampling import DecodingConfig
from lrta.models.tagger import Tagger
from lrta.models.vision.features import FeatureDims
from lrta.settings import Settings


class MetaModel(NamedTuple):
    """A family's report model without trained weights, and the sizes that decide its activation memory."""

    model: nn.Module
    layer_count: int
    hidden_size: int
    sequence_length: int  # The maximum token count of one forward pass.


class ModelFamily(Protocol):
    title: str  # For the model card.

    def build_decoding_config(self, settings: Settings, training: Sequence[Study]) -> DecodingConfig: ...

    def build_meta_model(self, settings: Settings, dims: FeatureDims, image_token_count: int) -> MetaModel:
        """Build the model with random weights, on the current default device."""

    def load_generator(
        self, directory: Path, tagger: Tagger | None, config: DecodingConfig, device: torch.device
    ) -> ReportGenerator:
        """`directory` is the `writer/` directory of a model."""
