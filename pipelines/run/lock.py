"""An exclusive write lock on a directory. It is released when its process exits, even if that is killed."""

import _thread
import signal
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from lrta.errors import InputError, StorageError
from lrta.storage.io import LOCK, Location, make_private_directory
from lrta.storage.s3 import S3Path
from pipelines.console import print_status

# S3 has no locks. The holder renews a lease by rewriting a file, and a file that stops changing has expired.
_RENEWAL_INTERVAL_SECONDS = 3
_LEASE_TIMEOUT_SECONDS = 20
# Not SIGINT, after which training would still save a checkpoint into what is now another command's directory.
_LEASE_LOST_SIGNAL = signal.SIGUSR2


@contextmanager
def lock_directory(directory: Location) -> Iterator[None]:
    locked_error = InputError(f"{directory}: another command is writing there. Wait for it, or choose another --out.")
    make_private_directory(directory)  # It will contain reports.
    lock_file = directory / LOCK
    if isinstance(lock_file, S3Path):
        with _hold_s3_lease(lock_file, locked_error):
            yield
        return
    try:
        lock = FileLock(lock_file).acquire(blocking=False)
    except Timeout:
        raise locked_error from None
    with lock:
        yield


@contextmanager
def _hold_s3_lease(lock_file: S3Path, locked_error: InputError) -> Iterator[None]:
    owner_id = uuid.uuid4().hex.encode()
    released = threading.Event()
    if initial_stat := lock_file.stat():
        print_status(
            f"{lock_file.parent} is locked. Waiting {_LEASE_TIMEOUT_SECONDS} s, to see whether its holder is alive."
        )
        deadline = time.monotonic() + _LEASE_TIMEOUT_SECONDS
        while time.monotonic() < deadline and lock_file.stat() == initial_stat:
            time.sleep(1)
    try:
        lock_file.write_if_unchanged(owner_id, initial_stat if lock_file.is_file() else None)
    except FileExistsError:
        raise locked_error from None

    def owns_lease() -> bool:
        return lock_file.is_file() and lock_file.read_bytes().startswith(owner_id)

    def renew_lease() -> None:
        while not released.wait(_RENEWAL_INTERVAL_SECONDS):
            with suppress(StorageError):
                if not owns_lease():
                    print_status(f"Another command has taken over {lock_file.parent}.")
                    _thread.interrupt_main(_LEASE_LOST_SIGNAL)
                    return
                lock_file.write_bytes(owner_id + uuid.uuid4().hex.encode())

    signal.signal(_LEASE_LOST_SIGNAL, signal.default_int_handler)
    heartbeat_thread = threading.Thread(target=renew_lease, daemon=True)
    heartbeat_thread.start()
    try:
        yield
    finally:
        released.set()
        heartbeat_thread.join(_RENEWAL_INTERVAL_SECONDS)
        # If S3 is unreachable, let the lease expire instead of waiting for S3 a second time.
        with suppress(InputError, StorageError):
            lock_file.check_access()
            if owns_lease():
                lock_file.unlink()
