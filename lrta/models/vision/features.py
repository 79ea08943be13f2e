"""The outputs of the frozen encoders, which are the only image input of every later model."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import torch
from torch import Tensor


class ImageFeatures(NamedTuple):
    """A field that the recipe does not use has a dimension of size 0."""

    clip: Tensor  # (images, clip_dim)
    resnet: Tensor  # (images, resnet_dim)
    regions: Tensor  # (images, 29, region_dim)
    boxes: Tensor  # (images, 29, 4), as fractions of the image size; all zero for an undetected region.
    tokens: Tensor  # (images, tokens, token_dim), for an LLM or the detector.
    hidden: Tensor  # (images, tokens, token_dim), the input of the blocks that the tagger trains.

    @classmethod
    def join(cls, batches: Iterable[Self]) -> Self:
        return cls(*map(torch.cat, zip(*batches, strict=True)))

    def select_rows(self, rows: slice) -> Self:
        return type(self)(*(field[rows] for field in self))


class ViewPairFeatures(NamedTuple):
    """Features of frontal images, each with an optional lateral image."""

    clip: Tensor  # (pairs, 2, clip_dim), zero where there is no lateral.
    resnet: Tensor  # (pairs, resnet_dim), summed over the views.
    regions: Tensor  # Of the frontal image, like `boxes` and `hidden`.
    boxes: Tensor
    tokens: Tensor  # (pairs, 2, tokens, token_dim), zero where there is no lateral.
    hidden: Tensor
    view_mask: Tensor  # (pairs, 2), False where there is no lateral.

    @classmethod
    def join(cls, batches: Iterable[Self]) -> Self:
        return cls(*map(torch.cat, zip(*batches, strict=True)))

    def to(self, device: torch.device | str) -> Self:
        return type(self)(*(field.to(device) for field in self))

    def select_rows(self, rows: list[int] | slice) -> Self:
        return type(self)(*(field[rows] for field in self))

    def unbatch(self) -> list[Self]:
        return [self.select_rows(slice(row, row + 1)) for row in range(len(self.clip))]


class FeatureDims(NamedTuple):
    clip: int
    resnet: int
    region: int
    token: int


def build_view_pairs(features: ImageFeatures, pairs: Tensor) -> ViewPairFeatures:
    """pairs: (pairs, 2) rows of `features`, frontal then lateral; -1 for no lateral."""
    view_mask = pairs >= 0
    frontal = pairs[:, 0]
    present = view_mask[..., None]
    return ViewPairFeatures(
        features.clip[pairs] * present,
        (features.resnet[pairs] * present).sum(dim=1),
        features.regions[frontal],
        features.boxes[frontal],
        features.tokens[pairs] * present[..., None],
        features.hidden[frontal],
        view_mask,
    )
