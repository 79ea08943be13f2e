import resource
import time

import pytest

from lrta.storage.io import read_json

pytestmark = [pytest.mark.fault, pytest.mark.slow]


def test_grid_with_diverged_and_out_of_memory_trials_selects_remaining_trial(
    small_run, start_command, free_port, tmp_path
):
    run = tmp_path / "run"
    grid = ["tagger.learning_rate=1e30,1e-4,1e-3", "tagger.batch_size=80", "tagger.trainable_blocks=1"]
    settings = [
        *grid,
        "tagger.steps=30",
        "encoders.image_size=160",
        "compute.workers=1",
        "compute.checkpoint_minutes=0",
    ]
    settings += ["pretrain.epochs=0", "finetune.steps=1", "finetune.learning_rate=1e-4", "decoding.samples=0"]
    # Nothing listens on this port: an unavailable tracker must not stop the run either.
    settings += [f"mlflow_uri=http://127.0.0.1:{free_port()}"]
    # With this threshold, every large tensor is allocated with mmap.
    command = start_command(
        "lrta", "run", "demo", "--data", small_run.table, "--out", run, *settings, MALLOC_MMAP_THRESHOLD_=str(2**22)
    )
    command.wait_until(lambda: small_run.get_saved_step(run, 1e-3, 80))
    (worker,) = command.find_workers()
    # The minimum is the memory use between steps.
    memory_samples = []
    for _ in range(300):
        time.sleep(0.002)
        memory_samples.append(worker.memory_info().data)
    baseline_bytes = min(memory_samples)
    worker.rlimit(resource.RLIMIT_DATA, (baseline_bytes + 2**24, resource.RLIM_INFINITY))
    output = command.assert_exit_status(0)

    summary = output[output.index("evaluation: working") :]
    assert "the trial lr=1e+30,batch=80 failed: the loss diverged" in summary
    assert "the trial lr=0.001,batch=80 failed: it ran out of memory" in summary
    assert "MLflow is missing some results" in summary
    assert read_json(run / "model/history.json")["tagger"]["best"] == "lr=0.0001,batch=80"
    assert [path.parent.name for path in run.rglob("checkpoint-*")] == ["lr=0.001,batch=80"]
    assert "ran out of memory" in (run / "evaluation/report.html").read_text()
