"""The replica's class and routes in this process, where a test can pause generation and script the judge."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch
from fastapi.testclient import TestClient

from lrta import InputError, Reporter
from lrta.images.limits import MAX_PIXELS
from lrta.images.pixel_budget import PIXEL_BUDGET
from lrta.settings import JudgeSettings
from serve import app


@pytest.fixture
def start_replica(demo, monkeypatch):
    monkeypatch.setattr(app, "get_proxy_address", lambda: ("127.0.0.1", 8000))
    monkeypatch.setattr(app, "_bind_replica_to_node_address", Mock())
    monkeypatch.setattr(app, "ServiceMetrics", Mock())
    replica_class = app.ReportService.func_or_class.__bases__[0]

    def start(judge_url=None):
        judge = JudgeSettings(url=judge_url)
        replica = replica_class(
            app.ServiceArguments(model=str(demo.directory), threads=torch.get_num_threads(), judge=judge)
        )

        async def generate_batch_of_one(study):  # `serve.batch` works only inside Ray.
            return (await replica_class._generate_batch.__wrapped__(replica, [study]))[0]

        replica._generate_batch = generate_batch_of_one
        client = TestClient(replica.__serve_build_asgi_app__(), base_url="http://localhost")
        return replica, clients.enter_context(client)

    with ExitStack() as clients:
        yield start


def post_study(client, paths, **options):
    return client.post("/v1/reports", files=[("images", path.read_bytes()) for path in paths], data=options)


def test_healthz_during_generation_responds_200(start_replica, pair, monkeypatch):
    started = threading.Event()
    resumed = threading.Event()
    generate_batch = Reporter.generate_batch

    def generate_after_pause(reporter, studies):
        started.set()
        assert resumed.wait(30), "/healthz did not respond during generation"
        return generate_batch(reporter, studies)

    monkeypatch.setattr(Reporter, "generate_batch", generate_after_pause)
    _, client = start_replica()
    with ThreadPoolExecutor(1) as pool:
        report = pool.submit(post_study, client, pair)
        assert started.wait(30)
        assert client.get("/healthz").status_code == 200
        resumed.set()
        assert report.result().status_code == 200


def test_replica_with_exhausted_pixel_budget_serves_other_routes(start_replica, pair, wait_until):
    replica, client = start_replica()
    replica._decode_pool.submit = submit = Mock(wraps=replica._decode_pool.submit)
    preview_count = 40  # More than the event loop's default pool has threads.
    with ThreadPoolExecutor(preview_count + 1) as pool:
        with PIXEL_BUDGET.reserve(MAX_PIXELS):
            files = {"image": pair[0].read_bytes()}
            requests = [pool.submit(client.post, "/v1/previews", files=files) for _ in range(preview_count)]
            requests.append(pool.submit(post_study, client, pair))
            wait_until(lambda: submit.call_count == len(requests))
            assert client.get("/healthz").status_code == 200
            # This route parses its messages in the default pool.
            assert client.post("/v1/chat/completions", json={"messages": []}).status_code == 422
            assert not any(request.done() for request in requests)
        assert {request.result().status_code for request in requests} == {200}


def test_replica_with_rejected_judge_key_fails_to_start(start_replica, chat_server):
    chat_server.replies.append(401)
    with pytest.raises(InputError, match="HTTP 401"):
        start_replica(chat_server.url)


def test_replica_with_revoked_judge_key_responds_502(start_replica, chat_server, pair):
    chat_server.replies += ["0", 401]
    replica, client = start_replica(chat_server.url)
    generator = replica._reporter.generator
    # The judge is called only if the candidates differ.
    generator.config = replace(generator.config, temperature=3.0, clean=False)

    response = post_study(client, pair, candidates=4)

    assert (response.status_code, response.json()["error"]["code"]) == (502, "judge misconfigured")
    assert "HTTP 401" in response.json()["detail"]
    assert chat_server.url not in response.text
