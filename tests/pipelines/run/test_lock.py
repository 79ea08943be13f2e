import pytest

from lrta.storage.io import LOCK
from pipelines.cluster.signals import defer_signals
from pipelines.run.lock import lock_directory


def test_s3_lock_after_lease_loss_interrupts_without_checkpoint(s3, wait_until):
    directory = s3 / "run"
    with pytest.raises(KeyboardInterrupt), lock_directory(directory), defer_signals() as stop_requested:
        (directory / LOCK).write_bytes(b"another command")
        wait_until(stop_requested.is_set, seconds=20)
    assert not stop_requested.is_set()
    assert (directory / LOCK).read_bytes() == b"another command"
