"""Write a command's result files without replacing or deleting a file that the command did not write.

A hidden sidecar record for each file stores the command's name and the file's digest, so a file that the user has
edited since is treated as the user's.
"""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from lrta.errors import InputError
from lrta.storage.io import Location, atomic_write, read_json, write_json
from lrta.storage.local_cache import get_local_cache_directory


@dataclass(frozen=True)
class OutputFiles:
    command: str
    directory: Location
    names: Sequence[str]  # Every file that the command can write into `directory`.
    replace: bool = False  # The value of --replace.

    def check_replaceable(self, names: Sequence[str] | None = None) -> None:
        """Raise InputError if writing `names` (by default, all) would destroy a file of the user's."""
        if self.directory.is_file():
            raise InputError(f"{self.directory}: is a file, not a directory. Choose another --out.")
        for name in self.names if names is None else names:
            path = self.directory / name
            if path.is_dir():
                raise InputError(f"{path}: is a directory. Move it, or choose another --out.")
            if path.is_file() and not self.replace and not self._is_unmodified_output(name):
                raise InputError(
                    f"{path}: exists, and is not as `lrta {self.command}` wrote it. "
                    "Move it, choose another --out, or add --replace."
                )

    @contextmanager
    def write(self) -> Iterator[Path]:
        """Yield an empty staging directory. Its files then replace the command's previous output, with mode 0600."""
        with tempfile.TemporaryDirectory(dir=get_local_cache_directory()) as staging_directory:
            yield Path(staging_directory)
            paths = sorted(Path(staging_directory).iterdir())
            self.check_replaceable([path.name for path in paths])
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            # All files are copied before any is renamed, so a full disk leaves the previous output intact.
            with ExitStack() as renames:
                for path in paths:
                    path.chmod(0o600)
                    shutil.copy(path, renames.enter_context(atomic_write(self.directory / path.name)))
                    self._write_record(path.name, _compute_digest(path))
        self.remove(set(self.names) - {path.name for path in paths})

    def remove(self, names: set[str] | None = None) -> None:
        """Delete the command's own, unedited files among `names` (by default, all)."""
        for name in self.names if names is None else names:
            if self._is_unmodified_output(name):
                (self.directory / name).unlink()
                self._get_record_path(name).unlink()

    def adopt_copies(self, originals: Sequence[Location]) -> None:
        """Write a record for each file that has none and equals the file of the same name in one of `originals`."""
        for name in self.names:
            if (self.directory / name).is_file() and not self._get_record_path(name).is_file():
                digest = _compute_digest(self.directory / name)
                copies = (directory / name for directory in originals)
                if any(copy.is_file() and _compute_digest(copy) == digest for copy in copies):
                    self._write_record(name, digest)

    def _is_unmodified_output(self, name: str) -> bool:
        if not ((self.directory / name).is_file() and self._get_record_path(name).is_file()):
            return False
        record = read_json(self._get_record_path(name))
        return record["command"] == self.command and _compute_digest(self.directory / name) in record["digests"]

    def _write_record(self, name: str, digest: str) -> None:
        # Keep the current file's digest, in case the process is killed before the new file replaces it.
        current_digests = [_compute_digest(self.directory / name)] if self._is_unmodified_output(name) else []
        write_json(self._get_record_path(name), {"command": self.command, "digests": [*current_digests, digest]})

    def _get_record_path(self, name: str) -> Location:
        return self.directory / f".{name}.lrta"


def _compute_digest(path: Location) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
