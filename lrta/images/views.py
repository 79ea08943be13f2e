"""Classify an image as frontal or lateral from its pixels. It needs no training, so it works on any data set."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from lrta.images.io import Radiograph

View = Literal["frontal", "lateral"]

_SIZE = 48
_MIDLINE_COLUMNS = range(19, 30)
# The weights and the bias were fitted on the first 3,000 images of Open-i's projection table.
_RIDGE_WEIGHT = 6.0
_SYMMETRY_WEIGHT = 9.0
_SHOULDER_WEIGHT = 3.0
_BIAS = -7.4
# Nearly every study has a frontal image, and a second image is nearly always a lateral one.
_SINGLE_IMAGE_THRESHOLD = -1.0
_TOP_SCORE_THRESHOLD = -3.0
_SECOND_IMAGE_THRESHOLD = 3.0


def _standardize(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() + 1e-9)


def compute_frontal_score(radiograph: Radiograph) -> float:
    """Return the log odds of a frontal view, from midline brightness, lung symmetry and shoulder brightness."""
    pixels = radiograph.pixels(_SIZE)
    profile = _standardize(pixels[10:28].mean(axis=0))
    ridge = max(
        profile[x - 1 : x + 1].mean() - max(profile[x - 13 : x - 5].mean(), profile[x + 5 : x + 13].mean())
        for x in _MIDLINE_COLUMNS
    )
    edges = np.diff(pixels[4:30], axis=1)
    symmetry = max(
        (_standardize(-edges[:, x - 19 : x - 1][:, ::-1]) * _standardize(edges[:, x : x + 18])).mean()
        for x in _MIDLINE_COLUMNS
    )
    upper_rows = _standardize(pixels)[6:14]
    shoulders = min(upper_rows[:, :8].mean(), upper_rows[:, -8:].mean())
    return float(_RIDGE_WEIGHT * ridge + _SYMMETRY_WEIGHT * symmetry + _SHOULDER_WEIGHT * shoulders + _BIAS)


def assign_views(scores: Sequence[float], known_views: Sequence[View | None]) -> list[View]:
    """Return the views of one study's images from their frontal `scores`. A view in `known_views` takes precedence."""

    def get_threshold(score: float) -> float:
        if score == max(scores) and "frontal" not in known_views:
            return _SINGLE_IMAGE_THRESHOLD if len(scores) == 1 else _TOP_SCORE_THRESHOLD
        return _SECOND_IMAGE_THRESHOLD if len(scores) == 2 and "lateral" not in known_views else 0

    return [
        view or ("frontal" if score > get_threshold(score) else "lateral")
        for score, view in zip(scores, known_views, strict=True)
    ]
