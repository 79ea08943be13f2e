"""`lrta serve` with RAY_ADDRESS, on a head from `lrta cluster up` whose environment has no key."""

import re
from pathlib import Path

import httpx
import pytest

API_KEY, JUDGE_KEY = "service-key-0123456789", "judge-key-0123456789"
DASHBOARD_PATHS = [
    "/api/jobs/",
    "/api/serve/applications/",
    "/logical/actors",
    *(f"/api/v0/{name}?detail=1" for name in ("actors", "jobs", "objects", "runtime_envs", "tasks", "workers")),
]


@pytest.fixture
def cluster_variables(head):
    yield {
        "RAY_ADDRESS": re.search(r"for `serve run`: (\S+)", head.printed)[1],
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": head.process.environ()["RAY_AUTH_TOKEN_PATH"],
    }
    head.run("serve", "shutdown", "--yes", "--address", head.address)


def find_replicas(head):
    return [child for child in head.process.children(recursive=True) if "ServeReplica" in " ".join(child.cmdline())]


def read_ray_logs(replica):
    log_path = next(Path(file.path) for file in replica.open_files() if Path(file.path).parent.name == "logs")
    return "".join(path.read_text(errors="replace") for path in log_path.parent.rglob("*") if path.is_file())


@pytest.mark.slow
def test_serve_on_cluster_hides_keys_and_gives_them_to_restarted_replica(
    head, cluster_variables, start_service, chat_server, pair, wait_until
):
    chat_server.replies.append("0")
    keys = {"LRTA_API_KEY": API_KEY, "LRTA_ENDPOINT_KEY": JUDGE_KEY}
    with start_service("--judge", chat_server.url, **cluster_variables, **keys) as service:
        request_count = len(chat_server.requests)
        (replica,) = find_replicas(head)
        replica.kill()
        wait_until(lambda: len(chat_server.requests) > request_count)
        wait_until(lambda: service.client.get("/healthz").status_code == 200)

        assert service.post(pair).status_code == 401
        service.client.headers["Authorization"] = f"Bearer {API_KEY}"
        assert service.post(pair).status_code == 200
        assert {request.headers["authorization"] for request in chat_server.requests} == {f"Bearer {JUDGE_KEY}"}

        headers = {"Authorization": f"Bearer {Path(cluster_variables['RAY_AUTH_TOKEN_PATH']).read_text()}"}
        with httpx.Client(base_url=head.address, headers=headers, timeout=60, trust_env=False) as dashboard:
            texts = {path: dashboard.get(path).raise_for_status().text for path in DASHBOARD_PATHS}
        texts["logs"] = read_ray_logs(*find_replicas(head))
    assert "ReportService" in texts["/api/serve/applications/"]
    assert [name for name, text in texts.items() if API_KEY in text or JUDGE_KEY in text] == []


@pytest.mark.slow
def test_serve_on_cluster_with_rejected_judge_key_exits_with_the_cause(
    cluster_variables, lrta, demo, chat_server, free_port, monkeypatch
):
    chat_server.replies.append(401)
    for name, value in cluster_variables.items():
        monkeypatch.setenv(name, value)
    result = lrta("serve", demo.directory, "--port", free_port(), "--judge", chat_server.url, status=2)
    assert "HTTP 401" in result.stderr
