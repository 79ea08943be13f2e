"""Commands that a test can monitor and inject faults into, on a small run whose features are cached."""

import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from safetensors.torch import load_file

from lrta.data.phantoms import write_phantoms
from lrta.storage.io import ensure_local_path, list_directory, read_json
from pipelines.cluster.connection import RAY_START, get_loopback_environment, prepare_offline_environment
from pipelines.training.series import CheckpointManager

# checkpoint_minutes=0 saves checkpoints as often as possible.
TRAINING_SETTINGS = ["tagger.steps=800", "tagger.validations=1", "tagger.learning_rate=1e-4", "tagger.batch_size=7"]
TRAINING_SETTINGS += ["compute.workers=1", "compute.checkpoint_minutes=0"]


def find_marked_processes(marker):
    """Return every process that inherited `marker`, even if it has been reparented."""
    processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("LRTA_TEST_MARK") == marker and process.status() != psutil.STATUS_ZOMBIE:
                processes.append(process)
    return processes


class Command:
    def __init__(self, arguments, log, wait_until, **variables):
        self.marker = uuid.uuid4().hex
        self._log = log
        self._wait_until = wait_until
        # Without SPT_NOENV, Ray's workers overwrite their environment with their process titles.
        environment = os.environ | {"LRTA_TEST_MARK": self.marker, "SPT_NOENV": "1"} | variables
        with log.open("w") as file:
            self.process = subprocess.Popen(
                list(map(str, arguments)), stdout=file, stderr=file, env=environment, start_new_session=True
            )

    @property
    def output(self):
        return self._log.read_text()

    def wait_until(self, condition, timeout_seconds=300):
        """`condition` is a function, or a regular expression to find in the output."""

        def check_condition():
            has_ended = self.process.poll() is not None
            result = re.search(condition, self.output) if isinstance(condition, str) else condition()
            assert result or not has_ended, self.output
            return result

        return self._wait_until(check_condition, timeout_seconds)

    def find_workers(self):
        """Return the processes that run the training loop."""
        titles = {process: " ".join(process.cmdline()) for process in find_marked_processes(self.marker)}
        train_workers = [process for process, title in titles.items() if title.startswith("ray::RayTrainWorker")]
        return train_workers or [process for process, title in titles.items() if title.startswith("ray::TrialRunner")]

    def kill(self):
        for process in find_marked_processes(self.marker):
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def send_sigint(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def assert_exit_status(self, status, timeout_seconds=600):
        assert self.process.wait(timeout_seconds) == status, self.output
        assert "Traceback" not in self.output, self.output
        self._wait_until(lambda: not find_marked_processes(self.marker), 60)
        return self.output


@pytest.fixture
def start_command(wait_until, tmp_path):
    commands = []

    def run(*arguments, **variables):
        commands.append(Command(arguments, tmp_path / f"command-{len(commands)}.log", wait_until, **variables))
        return commands[-1]

    yield run
    for command in commands:
        print(command.output)
        command.kill()


def get_trial_directory(run, learning_rate=1e-4, batch_size=7):
    stages = [name for name in list_directory(run / "stages") if name.startswith("tagger-")]
    return run / "stages" / (stages or ["none"])[0] / f"lr={learning_rate:g},batch={batch_size}"


def load_best_weights(trial):
    best_weights = CheckpointManager(trial, "best").at(read_json(trial / "result.json")["step"])
    return load_file(ensure_local_path(best_weights) / "tagger/tagger.safetensors")


@pytest.fixture(scope="session")
def small_run(lrta, tmp_path_factory):
    """Helpers for a short tagger run, and for comparing its weights with those of an uninterrupted run."""
    directory = tmp_path_factory.mktemp("small")
    table = write_phantoms(directory / "phantoms", 100, seed=3)
    uninterrupted_runs = {}

    def build_command(output_directory, *settings, data=table):
        return ["lrta", "tagger", "demo", "--data", data, "--out", output_directory, *TRAINING_SETTINGS, *settings]

    def get_uninterrupted_run(dropout):
        if dropout not in uninterrupted_runs:
            uninterrupted_runs[dropout] = directory / f"uninterrupted-{dropout}"
            lrta(*build_command(uninterrupted_runs[dropout], f"tagger.dropout={dropout}")[1:])
        return uninterrupted_runs[dropout]

    def create_run(output_directory, dropout=0.0):
        return shutil.copytree(
            get_uninterrupted_run(dropout),
            output_directory,
            ignore=shutil.ignore_patterns("tagger-*"),
            dirs_exist_ok=True,
        )

    def assert_matches_uninterrupted(trial, dropout=0.0):
        weights = load_best_weights(get_trial_directory(get_uninterrupted_run(dropout)))
        torch.testing.assert_close(load_best_weights(trial), weights, atol=1e-4, rtol=1e-3)

    def get_saved_step(run, learning_rate=1e-4, batch_size=7):
        newest = CheckpointManager(get_trial_directory(run, learning_rate, batch_size), "checkpoint").find_newest()
        return int(newest.name.partition("-")[2]) if newest else 0

    return SimpleNamespace(
        table=table,
        build_command=build_command,
        create_run=create_run,
        get_trial_directory=get_trial_directory,
        get_saved_step=get_saved_step,
        assert_matches_uninterrupted=assert_matches_uninterrupted,
    )


@pytest.fixture
def private_network():
    if len(socket.if_nameindex()) > 1:
        pytest.skip("its daemons listen on every address, so it needs a network that has only loopback")


@pytest.fixture
def cluster(private_network, program, start_command, free_port, tmp_path, monkeypatch):
    """A head without CPUs, and nodes to add. Each has an address and, at `disk`, a directory of its own."""
    if subprocess.run([program("unshare"), "--mount", "true"], capture_output=True).returncode:
        pytest.skip("needs the right to mount, to give each node its own disk")
    # Ray's sockets are there too, and need a short path.
    disk = Path(tempfile.mkdtemp(dir="/tmp"))
    port = free_port()
    dashboard_port = free_port()
    nodes = []
    (disk / "tmp").mkdir(parents=True)
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", uuid.uuid4().hex)
    variables = prepare_offline_environment(tmp_path) | get_loopback_environment()
    variables |= {"TMPDIR": str(disk / "tmp"), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}

    def start_node(*options, prefix=()):
        common_options = [f"--node-ip-address=127.0.0.{len(nodes) + 2}", f"--object-store-memory={2**28}"]
        common_options += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
        nodes.append(start_command(*prefix, *RAY_START, *common_options, *options, PYTHONUNBUFFERED="1", **variables))
        nodes[-1].wait_until("Ray runtime started")
        return nodes[-1]

    def add_node():
        node_disk = tmp_path / f"disk-{len(nodes)}"
        (node_disk / "tmp").mkdir(parents=True)
        mount = ["unshare", "--mount", "sh", "-c", f'mount --bind {node_disk} {disk} && exec "$@"', "node"]
        node = start_node(f"--address=127.0.0.2:{port}", "--num-cpus=1", prefix=mount)
        node.disk = node_disk
        return node

    def start_head(with_jobs=False):
        options = [
            "--dashboard-host=127.0.0.1",
            f"--dashboard-port={dashboard_port}",
            f"--include-dashboard={with_jobs}",
        ]
        return start_node("--head", f"--port={port}", "--num-cpus=0", *options)

    address = f"127.0.0.2:{port}"
    jobs_url = f"http://127.0.0.1:{dashboard_port}"
    yield SimpleNamespace(start_head=start_head, add_node=add_node, address=address, jobs_url=jobs_url, disk=disk)
    for node in nodes:
        node.kill()
    shutil.rmtree(disk, ignore_errors=True)
