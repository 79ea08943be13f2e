"""Resolve the image paths in a table, even if the files were converted to another format or copied from Windows."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property, lru_cache

from lrta.errors import InputError
from lrta.storage.io import Location, join_path, walk_files
from lrta.storage.s3 import SCHEME, S3Path

_IMAGE_EXTENSIONS_PATTERN = re.compile(r"(?:\.(?:png|jpe?g|dcm))+$")


def normalize_image_name(name: str) -> str:
    """Return `name` in lower case and without image extensions: `1.dcm.PNG` gives `1`."""
    return _IMAGE_EXTENSIONS_PATTERN.sub("", name.lower())


class _LocalFileIndex:
    is_file = staticmethod(os.path.isfile)

    def list_names(self, directory: str) -> Collection[str]:
        return os.listdir(directory) if os.path.isdir(directory) else []


class _S3FileIndex:
    """Serves all lookups from one bucket listing. A request per image would take an hour for MIMIC-CXR."""

    def __init__(self, root: S3Path) -> None:
        self._root = root

    def is_file(self, path: str) -> bool:
        directory, _, name = path.rpartition("/")
        return name in self.list_names(directory) and path not in self._names_by_directory

    def list_names(self, directory: str) -> Collection[str]:
        return self._names_by_directory.get(directory, ())

    @cached_property
    def _names_by_directory(self) -> dict[str, set[str]]:
        names_by_directory = defaultdict(set)
        for name, _ in self._root.list_files():
            directory = str(self._root)
            for component in name.split("/"):
                names_by_directory[directory].add(component)
                directory += f"/{component}"
        return names_by_directory


class ImagePathResolver:
    def __init__(self, roots: Sequence[Location]) -> None:
        self._indexes_by_root = {
            str(root): _S3FileIndex(root) if isinstance(root, S3Path) else _LocalFileIndex() for root in roots
        }
        self._group_by_normalized_name = lru_cache(maxsize=256)(_group_by_normalized_name)

    def find_file(self, relative_path: str) -> str | None:
        """Search the roots for `relative_path`: an exact match, or else a unique match by normalized name."""
        if os.path.isabs(relative_path) or relative_path.startswith(SCHEME):
            return None
        for root, file_index in self._indexes_by_root.items():
            if file_index.is_file(path := join_path(root, relative_path)):
                return path
        for path, file_index in self._indexes_by_root.items():
            for component in relative_path.split("/"):
                matches = self._group_by_normalized_name(file_index, path).get(normalize_image_name(component), [])
                path = join_path(path, matches[0] if len(matches) == 1 else component)
            if file_index.is_file(path):
                return path
        return None

    def resolve(self, relative_path: str) -> str:
        """Like `find_file`, but fall back to the path under the first root. Validation counts missing files later."""
        return self.find_file(relative_path) or join_path(next(iter(self._indexes_by_root)), relative_path)


def _group_by_normalized_name(file_index: _LocalFileIndex | _S3FileIndex, directory: str) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for name in file_index.list_names(directory):
        names.setdefault(normalize_image_name(name), []).append(name)
    return names


def list_images(directory: Location) -> list[str]:
    files = (path for path in walk_files(directory) if not path.name.startswith("."))
    paths = sorted(str(path) for path in files if _IMAGE_EXTENSIONS_PATTERN.search(path.name.lower()))
    if not paths:
        raise InputError(f"{directory}: holds no PNG, JPEG or .dcm file. Unpack its archives, or check the path.")
    return paths
