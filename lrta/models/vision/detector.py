"""Locate the 29 regions in a frontal image. Each occurs once, so its box is regressed, without proposals."""

from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from lrta.images.regions import ATLAS, REGIONS
from lrta.models.layers import FeatureStandardizer

_PATCH_DIM = 32
# The head's output is in units of this fraction of the image size.
_OFFSET_SCALE = 0.02
_MIN_BOX_SIZE = 0.01


class RegionDetector(nn.Module):
    SIDE = 8
    usual: Tensor  # (29, 4): the mean training box, or the atlas's.
    learned: Tensor  # (29,): False for a region without training boxes.

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.tokens = FeatureStandardizer(self.SIDE**2, hidden_size)
        self.patches = nn.Sequential(nn.Dropout(0.1), nn.Linear(hidden_size, _PATCH_DIM), nn.Flatten())
        self.head = nn.Linear(self.SIDE**2 * _PATCH_DIM, 4 * len(REGIONS))
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.register_buffer("usual", torch.tensor(ATLAS))
        self.register_buffer("learned", torch.zeros(len(REGIONS), dtype=torch.bool))

    @classmethod
    def load(cls, path: Path) -> Self:
        weights = load_file(path)
        detector = cls(weights["tokens.mean"].shape[1])
        detector.load_state_dict(weights)
        return detector.eval()

    def save(self, path: Path) -> None:
        save_file(self.state_dict(), path)

    @torch.no_grad()
    def initialize_from_data(self, tokens: Tensor, boxes: Tensor) -> None:
        """tokens: (samples, 64, hidden_size). boxes: (images, 29, 4) of the training images, NaN where missing."""
        self.tokens.fit(tokens)
        means = boxes.nanmean(dim=0)
        self.learned.copy_(~means[:, 0].isnan())
        self.usual[self.learned] = means[self.learned]

    def forward(self, tokens: Tensor) -> Tensor:
        """tokens: (images, 64, hidden_size). Returns (images, 29, 4)."""
        offsets: Tensor = self.head(self.patches(self.tokens(tokens))).float()
        return self.usual + _OFFSET_SCALE * offsets.unflatten(1, (-1, 4))

    def predict_boxes(self, tokens: Tensor) -> Tensor:
        """Return (images, 29, 4) boxes. An untrained region gets its atlas box, aligned to the predicted boxes."""
        boxes = self(tokens)
        atlas = boxes.new_tensor(ATLAS)
        start, size = _compute_bounding_box(boxes[..., self.learned, :])
        atlas_start, atlas_size = _compute_bounding_box(atlas[..., self.learned, :])
        aligned_atlas = (atlas - atlas_start) / atlas_size * size + start
        boxes = torch.where(self.learned[:, None], boxes, aligned_atlas)
        starts = boxes[..., :2].clamp(0, 1 - _MIN_BOX_SIZE)
        return torch.cat([starts, torch.maximum(boxes[..., 2:], starts + _MIN_BOX_SIZE).clamp(max=1)], dim=2)


def _compute_bounding_box(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the corner and the size of the box that encloses `boxes`, each as (x, y, x, y)."""
    start = boxes[..., :2].amin(dim=-2, keepdim=True)
    end = boxes[..., 2:].amax(dim=-2, keepdim=True)
    return start.tile(2), (end - start).tile(2)
