"""File operations that work on both local and S3 paths, with atomic writes."""

import gzip
import json
import os
import shutil
import stat
import tempfile
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from lrta.errors import InputError
from lrta.storage.fingerprint import compute_fingerprint
from lrta.storage.local_cache import get_local_cache_directory
from lrta.storage.s3 import INCOMPLETE, SCHEME, S3Path

Location = Path | S3Path
PARTIAL = ".partial-"  # The name prefix of temporary directories.
LOCK = ".lock"


def resolve_path(location: str | os.PathLike[str]) -> Location:
    """Convert a user-supplied `location` to an absolute path. For S3, also check access to the bucket."""
    path = parse_path(os.fspath(location))
    if isinstance(path, S3Path):
        path.check_access()
        return path
    if "://" in str(location):
        raise InputError(f"{location}: only directories and {SCHEME} paths are supported. Copy or mount it first.")
    return path.expanduser().resolve()


def parse_path(text: str) -> Location:
    return S3Path.parse(text) if text.startswith(SCHEME) else Path(text)


def join_path(directory: str, name: str) -> str:
    """Join `name` to `directory`, unless it is absolute. For large tables, strings are much faster than Paths."""
    path = name if name.startswith(SCHEME) else os.path.join(directory, name)
    return str(S3Path.parse(path)) if path.startswith(SCHEME) else os.path.normpath(path)


def ensure_local_path(location: Location) -> Path:
    """Return a local path to a file or directory. An S3 location is downloaded to the local cache once."""
    if isinstance(location, Path):
        return location
    from filelock import FileLock

    cache_directory = get_local_cache_directory()
    fingerprint = compute_fingerprint(location, location.stat() or list(location.list_files()))
    cached_path = cache_directory / fingerprint / location.name
    with FileLock(f"{cached_path.parent}.lock"):
        if not cached_path.exists():
            with atomic_write(cached_path) as temporary_path:
                location.download(temporary_path)
    return cached_path


@contextmanager
def atomic_write(target: Location) -> Iterator[Path]:
    """Yield a temporary path at which to write a file or directory. It replaces `target` if the block succeeds."""
    if isinstance(target, S3Path):
        with tempfile.TemporaryDirectory(dir=get_local_cache_directory()) as staging_directory:
            yield Path(staging_directory, target.name)
            target.upload(Path(staging_directory, target.name))
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_directory = target.with_name(f"{PARTIAL}{uuid.uuid4().hex}")
    temporary_directory.mkdir(mode=0o700)  # It is not cleaned up if the process is killed.
    backup_path = temporary_directory / ".replaced"
    try:
        yield temporary_directory / target.name
        if target.is_dir():
            target.rename(backup_path)
        (temporary_directory / target.name).replace(target)
    finally:
        if backup_path.exists() and not target.exists():
            backup_path.rename(target)
        shutil.rmtree(temporary_directory)


def make_private_directory(directory: Location) -> None:
    """Create `directory` if needed, with access for its owner only. On S3, the bucket policy controls access."""
    if isinstance(directory, S3Path):
        return
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    stat_result = directory.stat()
    if stat_result.st_uid == os.getuid() or os.getuid() == 0:
        directory.chmod(stat.S_IMODE(stat_result.st_mode) & ~0o077)
    elif stat_result.st_mode & stat.S_IROTH:
        raise InputError(
            f"{directory}: belongs to another user and is readable by everyone, but would hold patient data. "
            "Name a new directory inside it."
        )


def is_complete(directory: Location) -> bool:
    """Return whether `atomic_write` has finished writing `directory`."""
    return directory.is_dir() and not (directory / INCOMPLETE).is_file()


def remove_directory(directory: Location) -> None:
    """Remove `directory` recursively. After an interruption, `is_complete` is False for the remaining files."""
    if isinstance(directory, S3Path):
        directory.remove_directory()
    elif directory.is_dir():
        shutil.rmtree(directory.rename(directory.with_name(f"{PARTIAL}{uuid.uuid4().hex}")), ignore_errors=True)


def copy_directory(source: Location, target: Path) -> None:
    shutil.copytree(ensure_local_path(source), target, dirs_exist_ok=True)


def list_directory(directory: Location) -> dict[str, bool]:
    """Map each entry's name to whether it is a directory. The result is empty if `directory` cannot be opened."""
    if isinstance(directory, S3Path):
        return directory.list_entries()
    if not (directory.is_dir() and os.access(directory, os.R_OK | os.X_OK)):
        return {}
    return {entry.name: entry.is_dir() for entry in os.scandir(directory)}


def walk_files(directory: Location) -> Iterator[Location]:
    """Yield all files recursively. Each directory is visited once despite symlinks, and broken symlinks are skipped."""
    if isinstance(directory, S3Path):
        yield from (directory / name for name, _ in directory.list_files())
        return
    queue = [directory]
    visited = set()
    for parent in queue:
        real_path = parent.resolve()
        if real_path not in visited and os.access(real_path, os.R_OK | os.X_OK) and real_path.is_dir():
            visited.add(real_path)
            entries = sorted(os.scandir(parent), key=lambda entry: (entry.is_symlink(), entry.name))
            queue += [parent / entry.name for entry in entries if entry.is_dir()]
            yield from (parent / entry.name for entry in entries if entry.is_file())


def read_prefix_bytes(path: Location, size: int) -> bytes:
    if isinstance(path, S3Path):
        return path.read_bytes(size)
    with path.open("rb") as file:
        return file.read(min(path.stat().st_size + 1, size))


@contextmanager
def open_text(path: Location) -> Iterator[IO[str]]:
    """Open a user's UTF-8 file, which may be gzipped, and convert read errors to InputError."""
    opener = gzip.open if path.suffix == ".gz" else open
    try:
        with opener(ensure_local_path(path), "rt", encoding="utf-8-sig") as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path}: the file is truncated or damaged. Download it again.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8 (in a spreadsheet: CSV UTF-8).") from None


@contextmanager
def create_text(path: Location) -> Iterator[IO[str]]:
    """Write a UTF-8 file atomically, with gzip compression if its suffix is `.gz`."""
    opener = gzip.open if path.suffix == ".gz" else open
    with atomic_write(path) as temporary_path, opener(temporary_path, "wt", encoding="utf-8", newline="") as file:
        yield file


def write_json(path: Location, value: object) -> None:
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(json.dumps(value, indent=2) + "\n")


def read_json(path: Location) -> Any:
    return json.loads(path.read_bytes())


def read_manifest(path: Location, kind: str, max_version: int) -> dict[str, Any]:
    """Read the JSON file that marks a directory as a data set, a run or a model."""
    if not path.is_file():
        raise InputError(f"{path.parent}: not a {kind}, as it has no {path.name}. Check the path.")
    try:
        manifest: dict[str, Any] = dict(read_json(path))
    except (TypeError, ValueError):
        manifest = {}
    if "format_version" not in manifest:
        raise InputError(f"{path.parent}: not a {kind}, as its {path.name} is not lrta's. Check the path.")
    if manifest.get("format_version") not in range(1, max_version + 1):
        raise InputError(f"{path}: this release cannot read that {kind} format. Upgrade lrta.")
    return manifest


def check_output_directory(directory: Location, kind: str, *expected_names: str) -> None:
    """Raise InputError if `directory` is a file, or is non-empty and contains none of `expected_names`."""
    names = {name for name in list_directory(directory) if not name.startswith(PARTIAL)} - {LOCK}
    if directory.is_file() or (names and names.isdisjoint(expected_names)):
        raise InputError(f"{directory}: already exists and is not a {kind}. Choose a new or empty directory.")
