"""Read the files of a published archive or of its unpacked directory, with limits on size and file count."""

import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from lrta.errors import InputError
from lrta.storage.io import Location, ensure_local_path, read_prefix_bytes, walk_files

MAX_FILES = 1_000_000
# Images barely compress. Reports and scene graphs have a compression ratio of about 20.
MAX_EXPANSION = 200
MAX_TEXT_BYTES = 4 * 2**20

Member = tuple[str, int, Callable[[], bytes]]  # (name, size in bytes, function that reads the content)


def read_files(path: Location, suffix: str, max_bytes: int = MAX_TEXT_BYTES) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each file with the suffix.

    Directory components are stripped and links are skipped, so the names cannot cause path traversal.
    """
    members = _iterate_directory_members(path, suffix, max_bytes)
    remaining_bytes = None
    if not path.is_dir():
        archive = ensure_local_path(path)
        members = _iterate_zip_members(archive) if path.suffix == ".zip" else _iterate_tar_members(archive)
        remaining_bytes = MAX_EXPANSION * archive.stat().st_size + MAX_TEXT_BYTES
    with _translate_read_errors(path):
        for member_count, (member_path, size, read_content) in enumerate(members, start=1):
            name = member_path.replace("\\", "/").rpartition("/")[2]
            if remaining_bytes is not None:
                remaining_bytes -= size
                if remaining_bytes < 0 or member_count > MAX_FILES:
                    limits = f"over {MAX_FILES:,} files or {MAX_EXPANSION} times its size"
                    raise InputError(f"{path}: unpacks to {limits}. Check that it is the published archive.")
            if name.lower().endswith(suffix) and not name.startswith("."):
                if size > max_bytes:
                    raise InputError(f"{path}: holds a file of over {max_bytes >> 20} MiB. Check the download.")
                yield name, read_content()


@contextmanager
def _translate_read_errors(path: Location) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, OSError) as error:
        raise InputError(f"{path}: is truncated or cannot be read ({error}). Download it again.") from None


def _iterate_tar_members(path: Path) -> Iterator[Member]:
    with tarfile.open(path) as archive:
        for member in archive:
            if file := member.isfile() and archive.extractfile(member):
                yield member.name, member.size, file.read
            else:
                yield "", member.size, bytes


def _iterate_zip_members(path: Path) -> Iterator[Member]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            yield member.filename, member.file_size, partial(archive.read, member)


def _iterate_directory_members(path: Location, suffix: str, max_bytes: int) -> Iterator[Member]:
    """Yield only files that end in `suffix`, to avoid a size lookup for each image stored among MIMIC-CXR's reports."""
    for file in walk_files(path):
        if file.name.lower().endswith(suffix):
            content = read_prefix_bytes(file, max_bytes + 1)
            yield file.name, len(content), partial(bytes, content)
