"""Fingerprints: short hashes of values and files, used as cache keys."""

import hashlib
import json
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from lrta.storage.s3 import SCHEME, ObjectMetadata, S3Path

# Above this file count, one bucket listing is faster than a HEAD request per file.
_MAX_HEAD_REQUESTS = 16


def compute_fingerprint(*inputs: object, length: int = 12) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True, default=str).encode()).hexdigest()[:length]


def hash_directory(directory: Path) -> str:
    """Return a SHA-256 digest of the contents of all files under `directory`."""
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, directory.rglob("*"))):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def fingerprint_files(paths: Iterable[object]) -> str:
    """Return a key that changes when a file is edited, replaced or removed. It reads only metadata."""
    digest = hashlib.sha256()
    for signature in get_file_signatures(paths):
        digest.update(f"{signature}\n".encode())
    return digest.hexdigest()[:12]


def get_file_signatures(paths: Iterable[object]) -> list[str]:
    names = list(map(str, paths))
    s3_stats = _stat_s3_objects(name for name in names if name.startswith(SCHEME))
    stats = (s3_stats.get(S3Path.parse(name)) if name.startswith(SCHEME) else _stat_local_file(name) for name in names)
    return [
        f"{name}:{stat[0]}:{stat[1]}" if stat else f"{name}:missing" for name, stat in zip(names, stats, strict=True)
    ]


def _stat_local_file(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns


def _stat_s3_objects(names: Iterable[str]) -> dict[S3Path, ObjectMetadata | None]:
    paths_by_bucket = defaultdict(list)
    for path in map(S3Path.parse, names):
        paths_by_bucket[path.bucket].append(path)
    return {path: stat for paths in paths_by_bucket.values() for path, stat in _stat_bucket_objects(paths)}


def _stat_bucket_objects(paths: list[S3Path]) -> Iterable[tuple[S3Path, ObjectMetadata | None]]:
    if len(paths) <= _MAX_HEAD_REQUESTS:
        return ((path, path.stat()) for path in paths)
    directory = S3Path(paths[0].bucket, posixpath.commonpath([path.parent.key for path in paths]))
    return ((directory / name, stat) for name, stat in directory.list_files())
