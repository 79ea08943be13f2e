"""Frozen encoders' features on disk, in memory-mapped shards, so that any batch is a few reads.

A directory belongs to one set of encoders. Shards are named after their content and never change, so runs
and data sets can share it. An index file maps one data set's image paths to their shards and rows.
"""

from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
import torch

from lrta.data.study import Study
from lrta.images.pairing import list_view_pairs
from lrta.models.vision.features import ImageFeatures, ViewPairFeatures, build_view_pairs
from lrta.storage.fingerprint import compute_fingerprint
from lrta.storage.io import Location, atomic_write, ensure_local_path, list_directory, read_json, write_json

IMAGES_PER_SHARD = 128

RowLocation = tuple[str, int]  # A shard's name, and a row.


def write_shard(directory: Location, keys: Sequence[str], features: ImageFeatures) -> None:
    arrays = {name: array.cpu().numpy() for name, array in features._asdict().items()}
    records = np.zeros(len(keys), [(name, array.dtype, array.shape[1:]) for name, array in arrays.items()])
    for name, array in arrays.items():
        records[name] = array
    with atomic_write(directory / f"{compute_fingerprint(keys)}.npy") as temporary_path:
        np.save(temporary_path, records)
    write_json(directory / f"{compute_fingerprint(keys)}.keys", keys)


def read_row_locations(directory: Location) -> dict[str, RowLocation]:
    key_files = (directory / name for name in sorted(list_directory(directory)) if name.endswith(".keys"))
    return {key: (path.stem, row) for path in key_files for row, key in enumerate(read_json(path))}


class FeatureCache:
    def __init__(self, index_path: Location) -> None:
        self._row_locations: dict[str, RowLocation] = read_json(index_path)
        get_shard_path = cache(lambda name: ensure_local_path(index_path.with_name(f"{name}.npy")))
        # Each memory map holds a file descriptor.
        self._open_shard = lru_cache(maxsize=128)(lambda name: np.load(get_shard_path(name), mmap_mode="r"))

    def read(self, paths: Sequence[str]) -> ImageFeatures:
        return ImageFeatures(*(self.read_field(name, paths) for name in ImageFeatures._fields))

    def read_field(self, name: str, paths: Sequence[str]) -> torch.Tensor:
        locations = (self._row_locations[path] for path in paths)
        return torch.from_numpy(np.stack([self._open_shard(shard)[row][name] for shard, row in locations]))

    def read_view_pairs(self, study: Study) -> ViewPairFeatures:
        features = self.read([image.path for image in study.images])
        rows = list_view_pairs([image.view for image in study.images], [image.digest for image in study.images])
        return build_view_pairs(features, torch.tensor(rows))
