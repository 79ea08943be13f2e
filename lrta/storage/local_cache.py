"""A private local directory that caches remote files. A command's processes share it through LRTA_SCRATCH."""

import atexit
import os
import shutil
import tempfile
import uuid
from pathlib import Path

from lrta.errors import StorageError

CACHE_ID_VARIABLE = "LRTA_SCRATCH"


def get_local_cache_directory() -> Path:
    if CACHE_ID_VARIABLE not in os.environ:
        os.environ[CACHE_ID_VARIABLE] = uuid.uuid4().hex
        atexit.register(shutil.rmtree, _get_cache_path(), ignore_errors=True)
    directory = _get_cache_path()
    directory.mkdir(mode=0o700, exist_ok=True)
    if directory.lstat().st_uid != os.getuid():
        raise StorageError(f"{directory}: belongs to another user. Set TMPDIR to a directory of your own.")
    return directory


def clear_local_cache() -> None:
    if CACHE_ID_VARIABLE in os.environ:
        shutil.rmtree(_get_cache_path(), ignore_errors=True)


def _get_cache_path() -> Path:
    return Path(tempfile.gettempdir(), f"lrta-{os.environ[CACHE_ID_VARIABLE]}")
