import json
import shutil

import pytest


def read_pretraining_times(run):
    return {path: path.stat().st_mtime_ns for path in run.glob("stages/pretrain-*/*/result.json")}


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_grid_with_low_scoring_trial_stops_it_early_and_reuses_workers(demo, lrta, tmp_path, workers):
    run = shutil.copytree(demo.directory, tmp_path / "run")
    (dataset,) = run.glob("stages/dataset-*")
    previous_stages = set(run.glob("stages/finetune-*"))
    expected_pretraining_times = read_pretraining_times(run)
    assert expected_pretraining_times
    # The second learning rate ruins the score, and with the third the loss diverges. One trial runs at a time.
    grid = ["finetune.learning_rate=1e-4,0.1,1e30,3e-5", "finetune.epochs=1", "finetune.validations=2"]
    lrta("tune", "demo", "--data", dataset, "--out", run, "--replace", f"compute.workers={workers}", *grid)

    (stage,) = set(run.glob("stages/finetune-*")) - previous_stages
    history = json.loads((run / "model/history.json").read_text())["finetune"]
    assert (len(history["trials"]), list(history["failed"])) == (3, ["lr=1e+30,batch=16"])
    assert history["trials"]["lr=0.1,batch=16"]["stopped_early"]
    assert not history["trials"]["lr=0.0001,batch=16"]["stopped_early"]
    assert history["best"] != "lr=0.1,batch=16"
    assert [path.parent.name for path in stage.glob("*/best-*")] == [history["best"]]
    assert read_pretraining_times(run) == expected_pretraining_times
    assert not (run / "evaluation").exists()
