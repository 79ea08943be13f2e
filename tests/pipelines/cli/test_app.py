import json
import os
import re
import shutil

import pytest


@pytest.mark.parametrize(("arguments", "status"), [(["--help"], 0), (["run", "demo", "--otu", "x"], 2)])
def test_cli_on_help_or_usage_error_imports_no_large_library(lrta, arguments, status):
    result = lrta(*arguments, status=status, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"\| +(\w+)$", result.stderr, re.MULTILINE))
    assert "typer" in imported
    assert not imported & {"torch", "ray", "transformers", "numpy", "mlflow"}


def test_generate_with_empty_image_prints_one_line_and_exits_2(demo, lrta, tmp_path):
    (tmp_path / "empty.png").touch()
    result = lrta("generate", demo.directory, tmp_path / "empty.png", status=2)
    assert result.stderr == f"error: {tmp_path / 'empty.png'}: the file is empty. Export the image again.\n"


def test_run_into_unrelated_directory_leaves_it_unchanged(lrta, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    assert "is not a run" in lrta("run", "demo", "--out", tmp_path, status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


def test_run_with_more_workers_than_cluster_exits_2(lrta, tmp_path):
    sizes = [f"{stage}.batch_size=9999" for stage in ("tagger", "pretrain", "finetune")]
    result = lrta("run", "demo", "--out", tmp_path / "run", "compute.workers=9999", *sizes, status=2)
    assert "compute.workers is 9999, but the cluster has" in result.stderr


def test_prepare_after_image_change_counts_dropped_study(lrta, phantom_table, tmp_path):
    source = shutil.copytree(phantom_table.parent, tmp_path / "source")

    def prepare_and_count():
        lrta("prepare", source / phantom_table.name, "--out", tmp_path / "dataset")
        summary = json.loads((tmp_path / "dataset" / "summary.json").read_text())
        return summary["studies"], summary["dropped"]

    assert prepare_and_count() == (40, {})
    (source / "images" / "0003-frontal.png").write_bytes(b"")
    assert prepare_and_count() == (39, {"empty image file": 1})
    assert "phantom-0003,empty image file" in (tmp_path / "dataset" / "dropped.csv").read_text()


@pytest.mark.parametrize("command", ["generate", "predict", "evaluate", "run"])
def test_command_with_invalid_judge_key_exits_before_writing(lrta, version_1, pair, chat_server, command, tmp_path):
    chat_server.replies.append(401)
    judge = ["--judge", chat_server.url, "--judge-model", "any"]
    output = ["--out", tmp_path / "out"]
    arguments = {
        "generate": [version_1 / "lrta-model", *pair, *judge],
        "predict": [version_1 / "lrta-model", version_1 / "phantoms/studies.csv", *output, *judge],
        "evaluate": [version_1 / "lrta-model", "--data", version_1 / "phantoms/studies.csv", *output, *judge],
        "run": ["demo", *output, f"judge.url={chat_server.url}", "judge.model=any"],
    }
    assert "HTTP 401" in lrta(command, *arguments[command], status=2).stderr
    assert not list(tmp_path.iterdir())
