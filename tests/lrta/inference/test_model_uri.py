import pytest

from lrta import InputError, Reporter
from lrta.environment import disable_telemetry
from lrta.inference.model_uri import resolve_model_uri


def test_reporter_load_run_in_s3_matches_local_model(s3, demo, pair, monkeypatch):
    (s3 / "run" / "model").upload(demo.directory / "model")
    assert resolve_model_uri(f"{s3}/run") == f"{s3}/run/model"
    assert Reporter.load(f"{s3}/run/").generate(pair) == Reporter.load(demo.directory).generate(pair)
    with pytest.raises(InputError, match="not a model"):
        Reporter.load(f"{s3}/other")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test-key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(InputError, match="Check the keys"):
        Reporter.load(f"{s3}/run")


def test_reporter_load_mlflow_registry_uri_matches_local_model(demo, pair, monkeypatch, tmp_path):
    disable_telemetry()
    from mlflow import MlflowClient

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'registry.db'}")
    monkeypatch.chdir(tmp_path)
    registry = MlflowClient()
    registry.create_registered_model("chest")
    registry.create_model_version("chest", str(demo.directory / "model"))
    registry.set_registered_model_alias("chest", "best", "1")

    for name in ("models:/chest/1", "models:/chest@best"):
        assert Reporter.load(resolve_model_uri(name)).generate(pair) == Reporter.load(demo.directory).generate(pair)
    with pytest.raises(InputError, match="Check the name"):
        resolve_model_uri("models:/chest/2")
