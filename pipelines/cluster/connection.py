"""Connect to an existing Ray cluster, or start a local one that listens on loopback and makes no outbound calls."""

import logging
import os
import secrets
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from lrta.errors import InputError
from lrta.hardware import get_usable_core_count
from lrta.storage.local_cache import CACHE_ID_VARIABLE, get_local_cache_directory
from pipelines.cluster.signals import interrupt_on_signals
from pipelines.cluster.slurm import get_slurm_task_count, join_slurm_tasks
from pipelines.cluster.watchdog import start_watchdog

LOOPBACK = "127.0.0.1"
OBJECT_STORE_BYTES = 2**30
RAY_START = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats"]


def is_in_ray_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def get_local_cpu_count() -> int:
    # At least two, so that a two-worker trial can run on one core.
    return max(get_usable_core_count(), 2)


def prepare_offline_environment(home: Path) -> dict[str, str]:
    """Return the environment in which Ray's daemons make no outbound connections, and require their token."""
    # Without this file Ray queries cloud metadata addresses, even with usage statistics disabled.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        "HOME": str(home),
        "LRTA_REAL_HOME": str(Path.home()),
        "RAY_USAGE_STATS_REPORT_URL": f"http://{LOOPBACK}:9",
        "RAY_AUTH_MODE": "token",
    }


def get_loopback_environment() -> dict[str, str]:
    interface = socket.if_indextoname(1)
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, this binds Ray to loopback everywhere.
        "GLOO_SOCKET_IFNAME": interface,
        "NCCL_SOCKET_IFNAME": interface,
    }


def find_free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


def check_port_available(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}:{port} ({error}). Choose another with --port.") from None


@contextmanager
def _suppress_ray_core_logging() -> Iterator[None]:
    """Ray's C++ core logs a harmless "error" for each Ray Data actor, and logs the change of its log level too."""
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    with open(os.dup(2), "w") as stderr, open(os.devnull, "w") as devnull:
        os.dup2(devnull.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), 2)


@contextmanager
def connect_to_ray() -> Iterator[None]:
    """Call this before anything imports Ray, which reads its variables on import."""
    os.environ.update(RAY_AIR_NEW_OUTPUT="0", RAY_DISABLE_IMPORT_WARNING="1", RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO="0")
    get_local_cache_directory()
    starts_ray = not os.environ.get("RAY_ADDRESS")
    is_multi_node = get_slurm_task_count() > 1
    with ExitStack() as cleanup:
        cleanup.enter_context(start_watchdog())
        if starts_ray:
            home = Path(tempfile.mkdtemp(dir=get_local_cache_directory()))
            os.environ.update(prepare_offline_environment(home), RAY_AUTH_TOKEN=secrets.token_hex(32))
            if not is_multi_node:
                os.environ.update(get_loopback_environment())
        import ray

        from pipelines.cluster.nodes import clear_remote_caches

        options: dict[str, Any] = {"runtime_env": {"env_vars": _get_worker_environment()}}
        if starts_ray:
            options = {
                "address": "local",
                "num_cpus": get_usable_core_count() if is_multi_node else get_local_cpu_count(),
                "include_dashboard": False,
                "object_store_memory": OBJECT_STORE_BYTES,
                "_node_ip_address": ray.util.get_node_ip_address() if is_multi_node else LOOPBACK,
            }
        cleanup.callback(ray.shutdown)
        try:
            with _suppress_ray_core_logging():
                context = ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)
        finally:
            if starts_ray:
                os.environ["HOME"] = os.environ["LRTA_REAL_HOME"]
        if starts_ray and is_multi_node:
            cleanup.enter_context(join_slurm_tasks(context["gcs_address"]))  # type: ignore[index]
        cleanup.callback(clear_remote_caches)
        with interrupt_on_signals():
            yield


def _get_worker_environment() -> dict[str, str]:
    """Exclude credentials, which Ray's dashboard would show. A Ray job's workers inherit its variables anyway."""
    names = [CACHE_ID_VARIABLE]
    if not is_in_ray_job():
        names += ["AWS_ENDPOINT_URL", "AWS_DEFAULT_REGION"]
    return {name: os.environ[name] for name in names if name in os.environ}
