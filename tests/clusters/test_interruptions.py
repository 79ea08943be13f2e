import re
import signal
import time

import pytest

from lrta import Reporter
from lrta.storage.io import read_json

pytestmark = [pytest.mark.fault, pytest.mark.slow]


def test_training_after_killed_worker_and_sigint_matches_uninterrupted_weights(
    small_run, start_command, lrta, tmp_path
):
    run = small_run.create_run(tmp_path / "run", dropout=0.3)
    command = small_run.build_command(run, "tagger.dropout=0.3")
    first_attempt = start_command(*command)
    first_attempt.wait_until(lambda: small_run.get_saved_step(run))
    (worker,) = first_attempt.find_workers()
    worker.kill()

    assert "another command is writing" in lrta(*command[1:], status=2).stderr
    resumed_step = int(first_attempt.wait_until(r"goes on from step (\d+)")[1])
    first_attempt.wait_until(lambda: small_run.get_saved_step(run) > resumed_step)
    first_attempt.send_sigint()
    saved_step = re.search(r"saved at step (\d+)", first_attempt.assert_exit_status(130))[1]

    assert f"goes on from step {saved_step}" in start_command(*command).assert_exit_status(0)
    small_run.assert_matches_uninterrupted(small_run.get_trial_directory(run), dropout=0.3)
    assert not list(run.rglob("checkpoint-*"))


def test_training_killed_during_checkpoint_write_resumes_from_previous_checkpoint(small_run, start_command, tmp_path):
    run = small_run.create_run(tmp_path / "run")
    # The first trial scores lower, so the second one's weights are kept.
    command = small_run.build_command(run, "tagger.learning_rate=1e-7,1e-4")
    first_attempt = start_command(*command)
    first_attempt.wait_until(lambda: small_run.get_saved_step(run))
    (worker,) = first_attempt.find_workers()
    trial = small_run.get_trial_directory(run)
    while worker.is_running():
        time.sleep(0.0005)
        if any(trial.glob(".partial-*/checkpoint-*")):
            worker.suspend()
            if any(trial.glob(".partial-*/checkpoint-*")):
                break
            worker.resume()
    first_attempt.process.kill()
    worker.kill()
    first_attempt.assert_exit_status(-signal.SIGKILL)
    assert any(trial.glob(".partial-*/checkpoint-*"))
    last_saved_step = small_run.get_saved_step(run)

    output = start_command(*command).assert_exit_status(0)
    assert "tagger: 1 trial(s)" in output
    assert f"goes on from step {last_saved_step}" in output
    small_run.assert_matches_uninterrupted(trial)
    assert not list(run.rglob(".partial-*"))


def test_run_killed_or_interrupted_in_each_stage_resumes_and_finishes(small_run, start_command, pair, tmp_path):
    run = tmp_path / "run"
    short_settings = ["tagger.steps=5", "pretrain.epochs=0", "finetune.steps=5"]
    command = ["lrta", "run", "demo", "--data", small_run.table, "--out", run, "compute.workers=1", *short_settings]
    stages = ["dataset: working", "features: encoding", "finetune: 2 trial", "model: working", "evaluation: working"]
    output = ""
    for index, stage in enumerate(stages):
        attempt = start_command(*command)
        attempt.wait_until(stage)
        if index % 2:
            attempt.send_sigint()
            output += attempt.assert_exit_status(130)
        else:
            attempt.process.kill()
            output += attempt.assert_exit_status(-signal.SIGKILL)
    output += start_command(*command).assert_exit_status(0)

    assert (output.count("tagger: 1 trial"), output.count("finetune: 2 trial")) == (1, 2)
    assert "model" in read_json(run / "evaluation/scores.json")
    assert Reporter.load(run).generate(pair).candidates
