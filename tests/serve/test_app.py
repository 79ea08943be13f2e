import json
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from lrta import Reporter


def test_service_after_startup_is_ready_on_loopback_only(service, listening_addresses):
    assert service.client.get("/healthz").status_code == 200
    assert listening_addresses(service.process) == {"127.0.0.1"}


def test_service_report_equals_cli_and_python_reports(service, demo, lrta, pair):
    response = service.post(pair).json()
    assert response == json.loads(lrta("generate", demo.directory, *pair, "--json").stdout)
    assert response == Reporter.load(demo.directory).generate(pair).model_dump()
    assert response.keys() >= {"findings", "impression", "tags", "views", "candidates", "selected", "selector"}
    assert "research" in response["notice"]


def test_service_with_concurrent_requests_isolates_reports_and_errors(service, demo, phantoms, tmp_path):
    (tmp_path / "empty.png").touch()
    studies = [[image.path for image in study.images] for study in phantoms[:24]]
    with ThreadPoolExecutor(16) as pool:
        requests = [paths for study in studies for paths in (study, [tmp_path / "empty.png"])]
        responses = list(pool.map(lambda paths: service.post(paths), requests))

    reporter = Reporter.load(demo.directory)
    expected = [reporter.generate(study).findings for study in studies]
    assert [response.json()["findings"] for response in responses[::2]] == expected
    assert len(set(expected)) > 3
    errors = {(response.status_code, response.json()["detail"]) for response in responses[1::2]}
    assert errors == {(422, "empty.png: the file is empty. Export the image again.")}


def test_service_without_images_responds_422(service):
    response = service.client.post("/v1/reports", json={"images": "frontal.png"})
    assert response.status_code == 422
    assert "curl -F images=" in response.json()["detail"]


def test_service_with_oversized_upload_responds_413_before_the_body(service):
    with socket.create_connection(("127.0.0.1", service.port), timeout=30) as connection:
        connection.sendall(b"POST /v1/reports HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 999999999\r\n\r\n")
        assert connection.recv(64).startswith(b"HTTP/1.1 413")


def test_serve_with_port_in_use_exits_with_hint(service, demo, lrta):
    assert "Choose another with --port" in lrta("serve", demo.directory, "--port", service.port, status=2).stderr


def test_service_with_options_applies_and_validates_them(service, pair):
    response = service.post(pair, candidates=3, section="findings", seed=5).json()
    assert (len(response["candidates"]), response["impression"]) == (3, "")
    assert response["model"] == service.client.get("/healthz").json()["model"]
    assert service.post(pair, candidates=17).json()["detail"].startswith("candidates: ")
    assert service.post(pair, sead=1).json()["detail"].startswith("sead: ")
    assert "1 to 8 images" in service.post(pair * 5).json()["detail"]


@pytest.mark.parametrize("headers", [{"Host": "rebound.example"}, {"Origin": "https://other.example"}])
def test_service_with_foreign_host_or_origin_responds_403(service, headers):
    assert service.client.get("/v1/models", headers=headers).status_code == 403


def test_metrics_after_requests_include_latency_batch_size_and_labels(service, pair, wait_until):
    service.post(pair)
    service.post(pair[1:])
    expected = ["lrta_report_seconds_bucket", "lrta_batch_size_sum", 'reason="no frontal image"', 'selector="local"']

    def has_expected_metrics():
        text = service.client.get("/metrics").text
        return all(fragment in text for fragment in expected)

    wait_until(has_expected_metrics)


def test_service_under_schemathesis_has_no_server_error(service, tmp_path):
    options = ["--checks", "not_a_server_error", "--max-examples", "25", "--seed", "1"]
    subprocess.run(["schemathesis", "run", f"{service.address}/openapi.json", *options], cwd=tmp_path, check=True)
