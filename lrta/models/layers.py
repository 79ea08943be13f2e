"""Layers that several models share."""

import torch
from torch import Tensor, nn


class FeatureStandardizer(nn.Module):
    """Standardises features with fixed statistics. Chest images are similar, so the mean dominates their features."""

    mean: Tensor
    std: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("std", torch.ones(shape))

    def fit(self, sample: Tensor) -> None:
        """Set the mean and the standard deviation from `sample`: (samples, *shape)."""
        if len(sample) > 1 and sample.numel():
            std = sample.float().std(dim=0)
            self.mean.copy_(sample.float().mean(dim=0))
            self.std.copy_(std + 0.1 * std.mean() + 1e-6)

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.std
