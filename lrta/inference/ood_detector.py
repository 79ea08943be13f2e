"""Detect images that are not chest X-rays, by their embeddings' distance from the training set's centroids."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import normalize

_MAX_CENTROIDS = 16
# A centroid is the mean of at least about this many images, so that it discloses none of them.
_IMAGES_PER_CENTROID = 32
# The distance threshold, as a multiple of the 95th percentile of the validation images' distances.
# The margin is for other hospitals' machines and patients. See docs/serving.md.
_THRESHOLD_FACTOR = 3.0


@dataclass(frozen=True)
class OutOfDistributionDetector:
    centres: Tensor  # (centroids, clip_dim), L2-normalized.
    limit: Tensor  # Scalar: the maximum cosine distance of an in-distribution image.

    @classmethod
    def fit(cls, training_embeddings: Tensor, validation_embeddings: Tensor) -> Self:
        """Both arguments are (images, clip_dim)."""
        from sklearn.cluster import KMeans

        centroid_count = max(min(len(training_embeddings) // _IMAGES_PER_CENTROID, _MAX_CENTROIDS), 1)
        means = KMeans(centroid_count, random_state=0).fit(normalize(training_embeddings).numpy()).cluster_centers_
        centres = normalize(torch.from_numpy(means))
        return cls(centres, _THRESHOLD_FACTOR * _compute_distances(validation_embeddings, centres).quantile(0.95))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**load_file(path))

    def save(self, path: Path) -> None:
        save_file(vars(self), path)

    def check_embeddings(self, embeddings: Tensor) -> list[bool]:
        """For each row of `embeddings`, (images, clip_dim), return whether it is in distribution."""
        return (_compute_distances(embeddings.cpu(), self.centres) <= self.limit).tolist()


def _compute_distances(embeddings: Tensor, centres: Tensor) -> Tensor:
    """Return (images,): the cosine distance of each embedding to its nearest centroid."""
    return 1 - (normalize(embeddings) @ centres.T).amax(dim=1)
