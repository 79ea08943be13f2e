"""Find a source's files under its root directory, at any depth up to a limit."""

import re
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from lrta.storage.fingerprint import fingerprint_files
from lrta.storage.io import Location, atomic_write, is_complete, list_directory

# wget stores PhysioNet's files at depth 5.
_MAX_DEPTH = 6
# A directory with more subdirectories than this contains patient data, not tables, so they are not searched.
_MAX_SUBDIRECTORIES = 50


@dataclass(frozen=True)
class SourceOptions:
    # The output directory for archived images. If None, they are not unpacked, and only the text is usable.
    unpack_to: Location | None = None
    mimic_tags: Literal["negbio", "chexpert"] | None = None


@dataclass
class SourceDirectory:
    marker: Location  # The file that identified the source format.
    root: Location
    options: SourceOptions

    def with_marker(self, marker: Location) -> Self:
        result = copy(self)
        result.marker = marker
        return result

    def find_paths(self, pattern: str) -> list[Location]:
        """Return the files and directories whose name matches the regex `pattern`, in breadth-first order."""
        match_name = re.compile(pattern, re.IGNORECASE).fullmatch
        return [directory / name for directory, names in self._listings for name in names if match_name(name)]

    def unpack_archive(self, archive: Location, unpack: Callable[[Location, Path], None]) -> Location:
        """Return the directory of the images in `archive`. `unpack(archive, directory)` fills it on first use."""
        if self.options.unpack_to is None:
            return archive
        directory = self.options.unpack_to / fingerprint_files([archive])
        if not is_complete(directory):
            self.options.unpack_to.mkdir(mode=0o700, parents=True, exist_ok=True)
            with atomic_write(directory) as temporary_path:
                temporary_path.mkdir()
                unpack(archive, temporary_path)
        return directory

    @cached_property
    def _listings(self) -> list[tuple[Location, list[str]]]:
        listings = []
        current_level = [self.root]
        for _ in range(_MAX_DEPTH + 1):
            next_level = []
            for directory in current_level:
                is_directory = list_directory(directory)
                names = sorted(name for name in is_directory if not name.startswith((".", "__MACOSX")))
                listings.append((directory, names))
                subdirectories = [name for name in names if is_directory[name]]
                if len(subdirectories) <= _MAX_SUBDIRECTORIES:
                    next_level += [directory / name for name in subdirectories]
            current_level = next_level
        return listings
