"""A worker's batch loaders: for cached features, or for pixels streamed through Ray Data."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from lrta.data.study import Study
from lrta.images.transforms import load_crops, load_pixels
from lrta.models.vision.encoders import ImageEncoders
from lrta.models.vision.feature_cache import FeatureCache
from lrta.models.vision.features import ImageFeatures, ViewPairFeatures, build_view_pairs
from lrta.settings import Settings
from lrta.storage.io import Location, ensure_local_path
from lrta.utils import split_into_chunks

_CHUNK_IMAGES = 64


class ImageBatch(NamedTuple):
    images: ImageFeatures | Tensor  # Features, or (images, size, size) pixels.
    pairs: Tensor  # (studies, 2) rows of `images`; -1 for no lateral.

    def features(self, encoders: ImageEncoders | None, device: torch.device) -> ViewPairFeatures:
        if isinstance(self.images, ImageFeatures):
            features = ImageFeatures(*(field.to(device) for field in self.images))
        else:
            assert encoders is not None
            features = encoders(self.images.to(device))
        return build_view_pairs(features, self.pairs.to(device))


class CropBatch(NamedTuple):
    crops: list[Tensor]  # Each is (images, size, size).

    def features(self, encoders: ImageEncoders | None, device: torch.device) -> list[Tensor]:
        return [crop.to(device) for crop in self.crops]


Batch = ImageBatch | CropBatch
Groups = Sequence[Sequence[Study]]


class BatchLoader(Protocol):
    @property
    def encoders(self) -> ImageEncoders | None: ...

    def iterate_batches(self, groups: Groups, epoch_seed: str | None = None) -> Iterator[Batch]:
        """Yield one batch per group of studies, in order. Augmentation needs the `epoch_seed` of training."""


class CachedFeatureLoader:
    encoders = None

    def __init__(self, index: Location) -> None:
        self._cache = FeatureCache(index)

    def iterate_batches(self, groups: Groups, epoch_seed: str | None = None) -> Iterator[ImageBatch]:
        return (
            ImageBatch(self._cache.read(list_main_image_paths(group)), build_pair_indices(group)) for group in groups
        )


class StreamingImageLoader:
    def __init__(self, encoders: Location, augment: bool = False, train_encoder: bool = False) -> None:
        self._augment = augment
        self.encoders = ImageEncoders.load(ensure_local_path(encoders))
        self.encoders.clip.requires_grad_(train_encoder)

    def iterate_batches(self, groups: Groups, epoch_seed: str | None = None) -> Iterator[ImageBatch]:
        config = self.encoders.layout
        load_image = partial(load_pixels, config.image_size, config.fit, epoch_seed if self._augment else None)
        for group, pixels in zip(groups, _stream_images(load_image, groups), strict=True):
            yield ImageBatch(torch.from_numpy(np.stack(pixels)), build_pair_indices(group))


class StreamingCropLoader:
    """DINO's random crops of each image. Validation gets the whole image."""

    encoders = None

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def iterate_batches(self, groups: Groups, epoch_seed: str | None = None) -> Iterator[CropBatch]:
        for images in _stream_images(partial(load_crops, self._settings, epoch_seed), groups):
            yield CropBatch([torch.from_numpy(np.stack(crops)) for crops in zip(*images, strict=True)])


def _stream_images(load_image: Callable[[str], Any], groups: Groups) -> Iterator[list[Any]]:
    # Importing Ray Data takes a second, which a run on cached features avoids.
    from ray.data import TaskPoolStrategy

    from pipelines.cluster.resources import LOADER_CPUS
    from pipelines.cluster.streaming import map_chunks

    paths = list(map(list_main_image_paths, groups))
    chunks = split_into_chunks(list(chain.from_iterable(paths)), _CHUNK_IMAGES)
    task_pool = TaskPoolStrategy(size=torch.get_num_threads())
    results = map_chunks(lambda chunk: list(map(load_image, chunk)), chunks, num_cpus=LOADER_CPUS, compute=task_pool)
    loaded = chain.from_iterable(results)
    return (list(islice(loaded, len(batch))) for batch in paths)


def list_main_image_paths(studies: Sequence[Study]) -> list[str]:
    return [path for study in studies for path in study.main_images]


def build_pair_indices(studies: Sequence[Study]) -> Tensor:
    """Return (studies, 2) rows of `list_main_image_paths(studies)`; -1 for no lateral."""
    pairs = []
    row = 0
    for study in studies:
        has_lateral = len(study.main_images) == 2
        pairs.append((row, row + 1 if has_lateral else -1))
        row += 2 if has_lateral else 1
    return torch.tensor(pairs)
