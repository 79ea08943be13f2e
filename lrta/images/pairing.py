"""Pair the frontal and lateral images of a study."""

from collections.abc import Sequence
from itertools import product

from lrta.images.views import View


def list_view_pairs(views: Sequence[View | None], digests: Sequence[str]) -> list[tuple[int, int]]:
    """Return every (frontal index, lateral index) pair. The lateral index is -1 if the study has no lateral image.

    The pairs are sorted by `digests`, so their order is independent of the order of the files.
    """
    indices = sorted(range(len(views)), key=lambda index: digests[index])
    frontals = [index for index in indices if views[index] == "frontal"]
    laterals = [index for index in indices if views[index] == "lateral"]
    return list(product(frontals, laterals or [-1]))
