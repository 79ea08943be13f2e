import errno
import shutil

import pytest

from lrta import InputError, Reporter
from lrta.storage.local_cache import CACHE_ID_VARIABLE
from pipelines.recipes import load_recipe
from pipelines.run import run_directory
from pipelines.run.run_directory import RunDirectory, read_finished_settings, read_provenance
from pipelines.stages.prepare import DatasetRef


@pytest.fixture(autouse=True)
def restore_local_cache_variable(monkeypatch):
    monkeypatch.setenv(CACHE_ID_VARIABLE, "test")


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def publish_other_model(directory, version_1):
    with RunDirectory.open_directory(directory, load_recipe("demo"), may_replace=True) as run:
        run.publish("model", {"": version_1 / "lrta-model"}, [DatasetRef(version_1 / "dataset", "key")])


def test_publish_on_full_disk_keeps_previous_model(version_1, tmp_path, monkeypatch):
    run = shutil.copytree(version_1 / "run", tmp_path / "run")

    def copy_until_the_disk_is_full(source, target):
        shutil.copytree(source / "encoders", target / "encoders")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(run_directory, "copy_directory", copy_until_the_disk_is_full)
    with pytest.raises(OSError, match="No space"):
        publish_other_model(run, version_1)

    assert read_files(version_1 / "run").items() <= read_files(run).items()
    assert read_finished_settings(run, []).phantoms == 40


def test_publish_with_replace_removes_previous_scores_but_not_user_files(version_1, tmp_path):
    run = shutil.copytree(version_1 / "run", tmp_path / "run")
    (run / "evaluation/notes.txt").write_text("mine")
    (run / "evaluation/predictions.csv").write_text("edited")

    publish_other_model(run, version_1)

    assert Reporter.load(run).name == Reporter.load(version_1 / "lrta-model").name
    assert read_provenance(run / "model")["data_keys"] == ["key"]
    assert sorted(path.name for path in (run / "evaluation").iterdir()) == ["notes.txt", "predictions.csv"]


def test_open_existing_directory_makes_it_private(tmp_path):
    tmp_path.chmod(0o755)
    with RunDirectory.open_directory(tmp_path, load_recipe("demo")):
        assert tmp_path.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("content", ['{"epochs": 3}', "[1]", "not JSON"])
def test_open_directory_with_foreign_run_json_leaves_it_unchanged(tmp_path, content):
    (tmp_path / "run.json").write_text(content)
    tmp_path.chmod(0o755)
    with pytest.raises(InputError, match="is not lrta's"), RunDirectory.open_directory(tmp_path, load_recipe("demo")):
        pass
    assert ([path.name for path in tmp_path.iterdir()], tmp_path.stat().st_mode & 0o777) == (["run.json"], 0o755)
