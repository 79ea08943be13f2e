"""One-way content hashes of the images that a model was trained on. They contain no id, path or pixel data."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import load, save_file

from lrta.data.study import Study
from lrta.storage.io import Location

TRAINING_IMAGES = "training_images"  # The directory in a model or a pretraining.
_HASHES_FILE_NAME = "hashes.safetensors"


def hash_images(studies: Iterable[Study]) -> set[int]:
    # The prefix makes a hash differ from the digests in a data set, so the two cannot be joined by a search.
    prefixed_digests = (f"lrta training image {image.digest}".encode() for study in studies for image in study.images)
    return {int.from_bytes(hashlib.sha256(text).digest()[:8], signed=True) for text in prefixed_digests}


def save_hashes(hashes: set[int], directory: Path) -> None:
    """Save `hashes` sorted, so that their order reveals nothing about studies or patients."""
    save_file({"hashes": np.array(sorted(hashes), np.int64)}, directory / _HASHES_FILE_NAME)


def load_hashes(directory: Location) -> set[int]:
    return set(load((directory / _HASHES_FILE_NAME).read_bytes())["hashes"].tolist())


def find_trained_studies(studies: Sequence[Study], hashes: set[int]) -> list[Study]:
    """Return the studies with an image in `hashes`, and all other studies of the same patients."""
    patient_ids = {study.patient_id for study in studies if not hashes.isdisjoint(hash_images([study]))}
    return [study for study in studies if study.patient_id in patient_ids]
