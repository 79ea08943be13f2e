import subprocess
import time
from contextlib import suppress

import psutil
import pytest
import torch

from lrta.models.vision.feature_cache import FeatureCache
from lrta.storage.io import read_json

pytestmark = [pytest.mark.fault, pytest.mark.slow]


def test_training_during_30_second_s3_outage_continues_without_restart(small_run, start_command, s3, s3_server, lrta):
    (s3 / "data").upload(small_run.table.parent)
    run = s3 / "run"
    arguments = small_run.build_command(run, data=s3 / "data" / small_run.table.name)
    command = start_command(*arguments)
    command.wait_until("features: encoding")
    assert "another command is writing" in lrta(*arguments[1:], status=2).stderr
    command.wait_until(lambda: small_run.get_saved_step(run))
    (worker,) = command.find_workers()
    s3_server.stop()
    try:
        time.sleep(30)
        assert "step 800" not in command.output
    finally:
        s3_server.start()

    # A restarted trial would run in a new process.
    worker_pids = {worker.pid}

    def record_workers_until_exit():
        with suppress(psutil.NoSuchProcess):
            worker_pids.update(process.pid for process in command.find_workers())
        return command.process.poll() is not None

    command.wait_until(record_workers_until_exit, 600)
    assert "lost a worker" not in command.assert_exit_status(0)
    assert worker_pids == {worker.pid}
    small_run.assert_matches_uninterrupted(small_run.get_trial_directory(run))


@pytest.fixture
def small_disk(tmp_path):
    (tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "none", tmp_path / "disk"]).returncode:
        pytest.skip("needs the right to mount a small disk")
    yield tmp_path / "disk"
    subprocess.run(["umount", "--lazy", tmp_path / "disk"], check=True)


def test_training_on_full_disk_exits_and_resumes_from_last_checkpoint(small_run, start_command, small_disk):
    run = small_run.create_run(small_disk / "run")
    command = start_command(*small_run.build_command(run))
    command.wait_until(lambda: small_run.get_saved_step(run))
    while command.process.poll() is None:
        with suppress(OSError), (small_disk / "filling").open("ab", buffering=0) as filler_file:
            filler_file.write(bytes(2**26))
        time.sleep(0.5)
    assert "error: The disk is full" in command.assert_exit_status(1)

    last_saved_step = small_run.get_saved_step(run)
    (small_disk / "filling").unlink()
    assert f"goes on from step {last_saved_step}" in start_command(*small_run.build_command(run)).assert_exit_status(0)
    small_run.assert_matches_uninterrupted(small_run.get_trial_directory(run))


def test_feature_cache_written_by_two_runs_concurrently_matches_private_cache(small_run, start_command, tmp_path):
    arguments = ["lrta", "features", "demo", "--data", small_run.table, f"features.cache={tmp_path / 'cache'}"]
    commands = [start_command(*arguments, "--out", tmp_path / name) for name in "ab"]
    assert all("features: encoding" in command.assert_exit_status(0) for command in commands)

    (shared_index,) = tmp_path.glob("cache/*/index-*")
    (private_index,) = small_run.create_run(tmp_path / "alone").glob("stages/features-*/index-*")
    paths = list(read_json(private_index))
    torch.testing.assert_close(FeatureCache(shared_index).read(paths), FeatureCache(private_index).read(paths))
