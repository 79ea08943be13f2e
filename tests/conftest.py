"""Fixtures shared by all tests. Whatever starts Ray runs in a subprocess, as it does for users."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import threading
import time
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import boto3
import httpx
import numpy as np
import psutil
import pytest
from hypothesis import settings

from lrta.data.phantoms import write_phantoms
from lrta.data.sources import read_source
from lrta.storage.s3 import S3Path

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
os.environ.pop("RAY_ADDRESS", None)

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--repeat", type=int, default=1, help="Run each test this many times.")


def pytest_generate_tests(metafunc):
    if (times := metafunc.config.getoption("repeat")) > 1:
        metafunc.fixturenames.append("repetition")
        metafunc.parametrize("repetition", range(times))


@pytest.fixture(scope="session")
def lrta():
    """Run the command, and require its exit status."""

    def run(*arguments, status=0, **options):
        done = subprocess.run(["lrta", *map(str, arguments)], capture_output=True, text=True, timeout=900, **options)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def demo(lrta, tmp_path_factory):
    """What `make demo` runs. Tests that change the run copy it first."""
    folder = tmp_path_factory.mktemp("demo") / "run"
    # Ray's workers import from the working directory, so in the checkout they would not use the installed package.
    done = lrta("demo", "--out", folder, cwd=folder.parent)
    return SimpleNamespace(directory=folder, stdout=done.stdout, stderr=done.stderr)


@pytest.fixture(scope="session")
def version_1(tmp_path_factory):
    """What commit 3e5395a stored, unpacked elsewhere than it was made. Tests that change something copy it first."""
    directory = tmp_path_factory.mktemp("version-1")
    with tarfile.open(Path(__file__).parent / "releases/version-1.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(scope="session")
def phantom_table(tmp_path_factory):
    """Phantoms that the demo model has not seen."""
    return write_phantoms(tmp_path_factory.mktemp("phantoms"), 40, seed=7)


@pytest.fixture(scope="session")
def phantoms(phantom_table):
    return read_source(phantom_table)


@pytest.fixture(scope="session")
def pair(phantoms):
    """The frontal and the lateral file of one phantom."""
    return next([Path(image.path) for image in study.images] for study in phantoms if len(study.images) == 2)


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real development data in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def free_port():
    def find():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return probe.getsockname()[1]

    return find


@pytest.fixture(scope="session")
def wait_until():
    """Call until the result is true, and return it. A server that is not up yet counts as false."""

    def wait(condition, seconds=120):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with suppress(OSError, httpx.TransportError):
                if result := condition():
                    return result
            time.sleep(0.2)
        pytest.fail(f"still false after {seconds} s")

    return wait


@pytest.fixture(scope="session")
def program():
    """The path of a program that the tests need. CI installs them all, so there none may be missing."""

    def find(name):
        if not shutil.which(name):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name} on PATH")
        return shutil.which(name)

    return find


@pytest.fixture(scope="session")
def s3_server(program, free_port, wait_until, tmp_path_factory):
    """SeaweedFS on loopback. Its S3 gateway is a process of its own, which a test can stop and start."""
    folder, weed = tmp_path_factory.mktemp("s3"), program("weed")
    keys = {"accessKey": "test-key", "secretKey": "test-secret"}
    identity = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer") for kind in ("", ".grpc")}
    store = [weed, "server", "-filer", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}", "-volume.max=1000"]
    store += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", *(f"-{k}={v}" for k, v in ports.items())]
    port, filer = free_port(), f"127.0.0.1:{ports['filer.port']}.{ports['filer.port.grpc']}"
    gateway = [weed, "s3", "-ip.bind=127.0.0.1", f"-port={port}", f"-port.grpc={free_port()}", "-port.iceberg=0"]
    gateway += [f"-filer={filer}", f"-config={folder / 's3.json'}"]
    quiet = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    processes = [subprocess.Popen(store, **quiet)]

    def start_gateway():
        processes.append(subprocess.Popen(gateway, **quiet))
        wait_until(lambda: httpx.get(server.endpoint, trust_env=False))

    server = SimpleNamespace(
        endpoint=f"http://127.0.0.1:{port}", start=start_gateway, stop=lambda: processes[-1].kill()
    )
    try:
        start_gateway()
        yield server
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture
def s3(s3_server, monkeypatch, tmp_path):
    """An empty bucket. Its keys are only in the credentials file of a home directory made for the test."""
    (tmp_path / "home/.aws").mkdir(parents=True)
    keys = "[default]\naws_access_key_id = test-key\naws_secret_access_key = test-secret\n"
    (tmp_path / "home/.aws/credentials").write_text(keys)
    for name in [name for name in os.environ if name.startswith("AWS_") and "METADATA" not in name]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server.endpoint)
    bucket = f"test-{uuid.uuid4().hex[:8]}"
    boto3.Session().client("s3").create_bucket(Bucket=bucket)
    return S3Path(bucket, "")


@pytest.fixture(scope="module")
def browser(program):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture(scope="module")
def head(lrta, free_port, tmp_path_factory):
    """A head from `lrta cluster up`, with a home of its own, and a way to run Ray's commands against it."""
    home = tmp_path_factory.mktemp("home")
    environment = os.environ | {"HOME": str(home), "RAY_AUTH_MODE": "token"}

    def run(*command):
        return subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, timeout=300)

    port = free_port()
    printed = lrta("cluster", "up", "--port", port, env=environment).stdout
    process = psutil.Process(json.loads((home / ".lrta/cluster/head.json").read_text())["pid"])
    yield SimpleNamespace(address=f"http://127.0.0.1:{port}", printed=printed, process=process, run=run)
    family = process.children(recursive=True)
    lrta("cluster", "down", env=environment)
    assert not [child for child in family if child.is_running() and child.status() != psutil.STATUS_ZOMBIE]


@pytest.fixture(scope="session")
def write_dicom():
    from pydicom import Dataset
    from pydicom.uid import DigitalXRayImageStorageForPresentation, generate_uid

    def write(path, levels, photometric="MONOCHROME2", **elements):
        dicom = Dataset()
        dicom.SOPClassUID, dicom.SOPInstanceUID = DigitalXRayImageStorageForPresentation, generate_uid()
        dicom.set_pixel_data(np.asarray(levels).astype(np.uint16), photometric, bits_stored=16)
        dicom.update({"Modality": "DX"} | elements)
        dicom.save_as(path, enforce_file_format=True)
        return path

    return write


@pytest.fixture(scope="session")
def listening_addresses():
    """The addresses on which a process and its descendants listen."""

    def addresses(parent):
        family = {parent.pid, *(child.pid for child in parent.children(recursive=True))}
        sockets = (s for s in psutil.net_connections("tcp") if s.pid in family and s.status == psutil.CONN_LISTEN)
        return {s.laddr.ip.removeprefix("::ffff:") for s in sockets}

    return addresses


@pytest.fixture
def chat_server():
    """A scripted OpenAI-compatible server. Each reply is text, a status, a whole message, or seconds to stall."""
    state = SimpleNamespace(replies=[], requests=[], models=["scripted"], model_requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            """`state.models` is a list of names, or a status."""
            state.model_requests.append(SimpleNamespace(path=self.path, headers=self.headers))
            status, names = (state.models, []) if isinstance(state.models, int) else (200, state.models)
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("retry-after-ms", "1")
            self.end_headers()
            self.wfile.write(json.dumps({"data": [{"id": name} for name in names]}).encode())

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            state.requests.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
            reply = state.replies.pop(0) if len(state.replies) > 1 else state.replies[0]
            if isinstance(reply, float):
                time.sleep(reply)
                return
            choice = reply if isinstance(reply, dict) else {"message": {"content": reply}, "finish_reason": "stop"}
            self.send_response(reply if isinstance(reply, int) else 200)
            for header in [("content-type", "application/json"), ("retry-after-ms", "1"), ("location", "/elsewhere")]:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [choice]}).encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}/v1"
        yield state
        server.shutdown()
