import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import torch

from lrta import Reporter
from lrta.evaluation.predictions import read_predictions


@pytest.fixture(scope="module")
def run(run_on_gpu, tmp_path_factory):
    directory = tmp_path_factory.mktemp("gpu") / "run"
    run_on_gpu("run", "demo", directory)
    return directory


@pytest.fixture(scope="module")
def studies(phantoms):
    return [[image.path for image in study.images] for study in phantoms]


def test_biomic_on_gpu_scores_above_shuffled_images(run, read_scores):
    scores = read_scores(run)
    assert scores["shuffled_images"]["findings_f1"] < 0.5 < 0.8 <= scores["model"]["findings_f1"]


def test_generate_on_cpu_matches_most_gpu_reports(run, studies):
    gpu, cpu = (Reporter.load(run, device) for device in ("cuda", "cpu"))
    assert sum(gpu.generate(paths).sections == cpu.generate(paths).sections for paths in studies) >= 0.9 * len(studies)


def test_encode_in_batch_matches_single_study(run, studies):
    reporter = Reporter.load(run)
    pixels = list(map(reporter.read_study, studies))
    for study, batched_features in zip(pixels, reporter.encode(pixels), strict=True):
        assert all(map(torch.equal, reporter.encode([study])[0], batched_features))


def test_predict_and_serve_on_gpu_match_reporter(
    run, studies, phantoms, phantom_table, lrta, free_port, wait_until, tmp_path
):
    expected = [report.sections for report in map(Reporter.load(run).generate, studies)]
    lrta("predict", run, phantom_table, "--out", tmp_path / "drafts.csv")
    predictions = read_predictions(tmp_path / "drafts.csv")
    assert [predictions[study.study_id] for study in phantoms] == expected

    port = free_port()
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)

    def post_study(paths):
        return client.post(
            "/v1/reports", files=[("images", ("image", Path(path).read_bytes())) for path in paths]
        ).json()

    with subprocess.Popen(["lrta", "serve", run, "--port", str(port)]) as server, ThreadPoolExecutor(8) as thread_pool:
        try:
            wait_until(lambda: client.get("/healthz").is_success)
            served_reports = list(thread_pool.map(post_study, studies))
        finally:
            server.terminate()
    assert [report["findings"] for report in served_reports] == [report.findings for report in expected]
