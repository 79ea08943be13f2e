import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest


@pytest.fixture(scope="session")
def connect():
    @contextmanager
    def connect(port):
        address = f"http://127.0.0.1:{port}"
        with httpx.Client(base_url=address, timeout=120, trust_env=False) as client:

            def post(paths, **options):
                files = [("images", (Path(path).name, Path(path).read_bytes())) for path in paths]
                return client.post("/v1/reports", files=files, data=options)

            yield SimpleNamespace(address=address, port=port, client=client, post=post)

    return connect


@pytest.fixture(scope="session")
def start_service(demo, free_port, connect):
    @contextmanager
    def start(*arguments, **environment):
        port = free_port()
        command = ["lrta", "serve", demo.directory, "--port", str(port), *arguments]
        options = {"env": os.environ | environment, "cwd": demo.directory.parent}
        with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as server:
            try:
                assert b"Serving" in server.stdout.readline()
                with connect(port) as service:
                    service.process = psutil.Process(server.pid)
                    yield service
            finally:
                server.send_signal(signal.SIGTERM)
            assert server.wait(60) == 0

    return start


@pytest.fixture(scope="session")
def service(start_service):
    with start_service() as running_service:
        yield running_service
