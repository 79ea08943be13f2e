"""Resolve the paths of images stored inside a data set or run directory, after that directory was moved."""

import os
import re
from collections.abc import Callable
from functools import cache

from lrta.storage.io import Location
from lrta.storage.s3 import SCHEME

UNPACKED = "unpacked-images"
# Groups: the directory as stored; its path within the data set or the run; the file's path within it.
_STORED_IMAGE_PATTERN = re.compile(rf"(.*/({UNPACKED}/\w+|stages/phantoms-\w+))/(.+)")


def build_path_relocator(dataset_directory: Location) -> Callable[[str], str]:
    """Return a function that maps a stored image path to the current one. Paths of a user's images are unchanged."""

    @cache
    def find_directory(stored_directory: str, relative_directory: str) -> str:
        if not stored_directory.startswith(SCHEME) and os.path.isdir(stored_directory):
            return stored_directory
        # A run keeps its data sets in RUN/stages/dataset-KEY.
        candidates = (root / relative_directory for root in (dataset_directory, dataset_directory.parent.parent))
        return next((str(candidate) for candidate in candidates if candidate.is_dir()), stored_directory)

    def relocate_path(path: str) -> str:
        match = _STORED_IMAGE_PATTERN.fullmatch(path)
        return f"{find_directory(match[1], match[2])}/{match[3]}" if match else path

    return relocate_path
