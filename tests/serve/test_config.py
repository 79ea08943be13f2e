"""The shipped config on a real head: deploying, rolling out and losing a replica."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

import serve

pytestmark = pytest.mark.slow


@pytest.fixture
def deploy(head, free_port, tmp_path):
    config = yaml.safe_load(Path(serve.__file__).with_name("config.yaml").read_text())
    port = config["http_options"]["port"] = free_port()

    def deploy(model, **http_options):
        config["applications"][0]["args"]["model"] = str(model)
        config["http_options"].update(http_options)
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
        assert head.run("serve", "deploy", "--address", head.address, tmp_path / "config.yaml").returncode == 0
        return port

    yield deploy
    head.run("serve", "shutdown", "--yes", "--address", head.address)


@contextmanager
def generate_load(service, pair):
    responses = []
    stop = threading.Event()

    def post_until_stopped():
        while not stop.wait(0.1):
            responses.append(service.post(pair))

    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(post_until_stopped) for _ in range(3)]
        try:
            yield responses
        finally:
            stop.set()
        for client in clients:
            client.result()  # Raises the timeout error of a request that hung.


def test_deployment_with_rollout_and_killed_replica_keeps_serving(
    head, deploy, demo, connect, pair, wait_until, listening_addresses, tmp_path
):
    newer_model = shutil.copytree(demo.directory / "model", tmp_path / "newer")
    manifest = json.loads((newer_model / "model.json").read_text())
    (newer_model / "model.json").write_text(json.dumps(manifest | {"name": "newer"}))

    def find_replicas():
        return [child for child in head.process.children(recursive=True) if "ServeReplica" in " ".join(child.cmdline())]

    with connect(deploy(demo.directory)) as service:
        wait_until(lambda: service.client.get("/healthz").status_code == 200)
        assert listening_addresses(head.process) == {"127.0.0.1"}
        (old_replica,) = find_replicas()
        with generate_load(service, pair) as responses:
            deploy(newer_model)
            wait_until(lambda: not old_replica.is_running() and responses[-1].json().get("model") == "newer")
        assert {response.status_code for response in responses} == {200}
        assert {response.json()["model"] for response in responses} == {manifest["name"], "newer"}

        with generate_load(service, pair) as responses:
            wait_until(lambda: len(responses) > 5)
            (killed_replica,) = find_replicas()
            killed_replica.kill()
            count_before_kill = len(responses)
            wait_until(lambda: len(responses) > count_before_kill + 10 and responses[-1].status_code == 200)
        assert sum(response.status_code != 200 for response in responses) <= 3


def test_deployment_on_public_address_without_key_fails_to_start(head, deploy, demo, wait_until):
    deploy(demo.directory, host="0.0.0.0")
    wait_until(lambda: "LRTA_API_KEY" in head.run("serve", "status", "--address", head.address).stdout)
