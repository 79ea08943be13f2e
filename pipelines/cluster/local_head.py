"""A long-lived local Ray head to submit jobs to: `lrta cluster up` and `down`."""

import os
import secrets
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from lrta.errors import InputError
from lrta.storage.io import read_json, write_json
from pipelines.cluster.connection import (
    LOOPBACK,
    OBJECT_STORE_BYTES,
    RAY_START,
    check_port_available,
    find_free_port,
    get_local_cpu_count,
    get_loopback_environment,
    prepare_offline_environment,
)

_START_TIMEOUT_SECONDS = 120


def _get_state_directory() -> Path:
    return Path.home() / ".lrta" / "cluster"


def _find_running_head() -> psutil.Process | None:
    with suppress(FileNotFoundError, psutil.NoSuchProcess):
        record = read_json(_get_state_directory() / "head.json")
        head = psutil.Process(record["pid"])
        # Process ids are reused, so the start time must match too.
        if abs(head.create_time() - record["started"]) < 2 and head.status() != psutil.STATUS_ZOMBIE:
            return head
    return None


def _ensure_token_file() -> Path:
    """Use Ray's default token path, so that `ray job submit` finds the token."""
    path = Path.home() / ".ray" / "auth_token"
    if not path.exists():
        path.parent.mkdir(mode=0o700, exist_ok=True)
        path.touch(mode=0o600)
        path.write_text(secrets.token_hex(32))
    return path


def start_head(dashboard_port: int) -> None:
    state_directory = _get_state_directory()
    if not _find_running_head():
        check_port_available(LOOPBACK, dashboard_port)
        state_directory.mkdir(parents=True, exist_ok=True)
        _launch_head_process(state_directory, dashboard_port)
    record = read_json(state_directory / "head.json")
    address = f"http://{LOOPBACK}:{record['port']}"
    print(
        f"Ray is up, on this machine only. Dashboard: {address} (its token is in {_ensure_token_file()})\n\n"
        f"Submit a job, with absolute paths:\n  RAY_AUTH_MODE=token ray job submit --address {address} "
        '--working-dir . -- python -m pipelines run demo --out "$PWD/runs/demo"\n\n'
        f"Deploy a model:\n  RAY_AUTH_MODE=token serve deploy --address {address} serve/config.yaml\n\n"
        f"Ray's own address, for `serve run`: {LOOPBACK}:{record['gcs_port']}\n\n"
        "Stop it:\n  lrta cluster down"
    )


def _launch_head_process(state_directory: Path, dashboard_port: int) -> None:
    environment = os.environ | prepare_offline_environment(state_directory) | get_loopback_environment()
    environment["RAY_AUTH_TOKEN_PATH"] = str(_ensure_token_file())
    # A job's `python` must be the interpreter that has lrta installed.
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    gcs_port = find_free_port()
    command = [
        *RAY_START,
        "--head",
        f"--node-ip-address={LOOPBACK}",
        f"--port={gcs_port}",
        f"--num-cpus={get_local_cpu_count()}",
        f"--dashboard-host={LOOPBACK}",
        f"--dashboard-port={dashboard_port}",
        f"--object-store-memory={OBJECT_STORE_BYTES}",
    ]
    log_path = state_directory / "head.log"
    with log_path.open("w") as log_file:
        head = subprocess.Popen(
            command,
            env=environment | {"PYTHONUNBUFFERED": "1"},
            cwd=state_directory,
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            start_new_session=True,
        )
    start_time = psutil.Process(head.pid).create_time()
    write_json(
        state_directory / "head.json",
        {"pid": head.pid, "started": start_time, "port": dashboard_port, "gcs_port": gcs_port},
    )
    deadline = time.monotonic() + _START_TIMEOUT_SECONDS
    while "Ray runtime started" not in log_path.read_text():
        if head.poll() is not None or time.monotonic() > deadline:
            stop_head()
            raise InputError(f"Ray did not start. Its log is {log_path}.")
        time.sleep(0.2)


def stop_head() -> bool:
    """Stop the head from `start_head` and its descendants, but no other Ray. Return whether it was running."""
    head = _find_running_head()
    if head is None:
        return False
    process_tree = [head, *head.children(recursive=True)]
    head.terminate()
    _, remaining_processes = psutil.wait_procs(process_tree, timeout=5)
    for process in remaining_processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(remaining_processes, timeout=5)
    return True
