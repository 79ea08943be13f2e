import re
import shutil
from pathlib import Path

import httpx
import pytest
from mlflow import MlflowClient

from lrta.storage.io import list_directory, read_json
from pipelines.training.series import CheckpointManager

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


@pytest.fixture
def mlflow_server(start_command, free_port, wait_until, tmp_path):
    port = free_port()
    store_options = [
        "--backend-store-uri",
        f"sqlite:///{tmp_path}/server.db",
        "--artifacts-destination",
        tmp_path / "artifacts",
    ]
    environment = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    start_command(
        "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1", *store_options, **environment
    )
    wait_until(lambda: httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success)
    return f"http://127.0.0.1:{port}"


@pytest.fixture
def code_directory(tmp_path):
    for package in ("lrta", "pipelines", "serve"):
        shutil.copytree(ROOT / package, tmp_path / "code" / package, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, tmp_path / "code")
    return tmp_path / "code"


def test_demo_job_on_three_nodes_with_s3_and_mlflow_survives_node_loss(
    start_command, s3, cluster, mlflow_server, code_directory, browser, pair, free_port, tmp_path
):
    cluster.start_head(with_jobs=True)
    nodes = [cluster.add_node(), cluster.add_node()]
    run = s3 / "chest"
    submit = ["ray", "job", "submit", "--address", cluster.jobs_url, "--working-dir", code_directory, "--"]
    settings = [f"mlflow_uri={mlflow_server}", "compute.checkpoint_minutes=0"]
    job = start_command(*submit, "python", "-m", "pipelines", "run", "demo", "--out", run, *settings)

    job.wait_until("pretrain: 1 trial", 600)
    job.wait_until(lambda: any(name.startswith("pretrain") for name in list_directory(run / "stages")))
    (stage,) = (name for name in list_directory(run / "stages") if name.startswith("pretrain"))
    job.wait_until(CheckpointManager(run / "stages" / stage / "lr=0.003,batch=16", "checkpoint").find_newest)
    nodes[1].kill()
    cluster.add_node()
    assert "goes on from step" in job.assert_exit_status(0, 900)
    assert read_json(run / "evaluation/scores.json")["model"]["findings_f1"] >= 0.8

    tracker = MlflowClient(mlflow_server, mlflow_server)
    runs = tracker.search_runs([tracker.get_experiment_by_name("lrta").experiment_id])
    (parent,) = (mlflow_run for mlflow_run in runs if "mlflow.parentRunId" not in mlflow_run.data.tags)
    assert {mlflow_run.info.status for mlflow_run in runs} == {"FINISHED"}
    assert {mlflow_run.data.tags.get("mlflow.parentRunId") for mlflow_run in runs} == {None, parent.info.run_id}
    page = browser.new_page(viewport={"width": 1500, "height": 950})
    page.goto(f"{mlflow_server}/#/experiments/{parent.info.experiment_id}/runs/{parent.info.run_id}")
    page.get_by_text(f"{parent.data.tags['best_finetune']} won, by the highest best_score").wait_for()

    port = free_port()
    service = start_command("lrta", "serve", "models:/chest@best", "--port", port, MLFLOW_TRACKING_URI=mlflow_server)
    service.wait_until("Serving research drafts")
    files = [("images", (path.name, path.read_bytes())) for path in pair]
    response = httpx.post(f"http://127.0.0.1:{port}/v1/reports", files=files, timeout=120, trust_env=False).json()
    assert response["model"] == read_json(run / "model/model.json")["name"]
    assert response["findings"]


def test_job_with_wheel_as_working_directory_imports_it_on_nodes(
    small_run, start_command, s3, cluster, code_directory, tmp_path
):
    start_command(
        "pip", "wheel", "--no-deps", "--no-build-isolation", "--no-index", "--wheel-dir", tmp_path, code_directory
    ).assert_exit_status(0)
    archive = next(tmp_path.glob("*.whl")).rename(tmp_path / "lrta.zip")
    (s3 / "data").upload(small_run.table.parent)
    cluster.start_head(with_jobs=True)
    cluster.add_node()
    python = ["ray", "job", "submit", "--address", cluster.jobs_url, "--working-dir", archive, "--", "python"]

    script = "import ray; print(ray.get(ray.remote(lambda: repr(__import__('pipelines'))).remote()))"
    assert re.search("<module .*working_dir_files", start_command(*python, "-c", script).assert_exit_status(0))
    source = s3 / "data" / small_run.table.name
    start_command(*python, "-m", "pipelines", "prepare", source, "--out", s3 / "prepared").assert_exit_status(0)
    assert read_json(s3 / "prepared/summary.json")["studies"] == 100
