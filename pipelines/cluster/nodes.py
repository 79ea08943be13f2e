"""Check that a cluster's other nodes can access the run's files, and clear their local caches."""

import os
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lrta.errors import InputError
from lrta.storage.io import Location, parse_path
from lrta.storage.local_cache import clear_local_cache, get_local_cache_directory
from lrta.storage.s3 import S3Path

_SAMPLED_IMAGE_COUNT = 16
_CLEANUP_TIMEOUT_SECONDS = 15


def get_live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def get_current_node() -> dict[str, Any]:
    current_node_id = ray.get_runtime_context().get_node_id()
    return next(node for node in get_live_nodes() if node["NodeID"] == current_node_id)


def call_on_node(node: dict[str, Any], function: Callable[..., Any], *arguments: Any) -> Any:
    strategy = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    return ray.remote(function).options(num_cpus=0, scheduling_strategy=strategy).remote(*arguments)


def check_shared_locations(locations: Iterable[Location]) -> None:
    """Raise InputError unless every node that has CPUs can access `locations`."""
    paths = list(locations)
    nodes = [node for node in _get_other_nodes() if node["Resources"].get("CPU")] if paths else []
    errors = ray.get([call_on_node(node, _find_access_error, paths) for node in nodes])
    for node, error in zip(nodes, errors, strict=True):
        if error:
            raise InputError(f"On the node at {node['NodeManagerAddress']}, {error}")


def check_shared_output(directory: Location) -> None:
    """Use a probe file, since another node can have a directory of the same name on its own disk."""
    if isinstance(directory, S3Path):
        check_shared_locations([directory])
        return
    probe = directory / f".probe-{uuid.uuid4().hex}"
    probe.touch()
    try:
        check_shared_locations([probe])
    finally:
        probe.unlink()


def check_shared_images(paths: Sequence[str]) -> None:
    """Check a sample of `paths`. A node without access would report the images of its studies as missing."""
    stride = len(paths) // _SAMPLED_IMAGE_COUNT + 1
    sample = map(parse_path, paths[::stride])
    check_shared_locations(path for path in sample if isinstance(path, S3Path) or os.path.isfile(path))


def clear_remote_caches() -> None:
    with suppress(RayError, OSError):
        marker = get_local_cache_directory() / f"driver-{uuid.uuid4().hex}"
        marker.touch()
        if calls := [call_on_node(node, _clear_cache_unless_marked, marker.name) for node in _get_other_nodes()]:
            ray.wait(calls, num_returns=len(calls), timeout=_CLEANUP_TIMEOUT_SECONDS)


def _clear_cache_unless_marked(marker_name: str) -> None:
    """Nodes can share their temporary directory with the driver, which still needs it."""
    if not (get_local_cache_directory() / marker_name).exists():
        clear_local_cache()


def _get_other_nodes() -> list[dict[str, Any]]:
    current_node_id = get_current_node()["NodeID"]
    return [node for node in get_live_nodes() if node["NodeID"] != current_node_id]


def _find_access_error(locations: list[Location]) -> str | None:
    for location in locations:
        if isinstance(location, S3Path):
            try:
                location.check_access()
            except InputError as error:
                return str(error)
        elif not location.exists():
            advice = "Use shared storage: s3://, or a directory that every node mounts."
            return f"{location.parent} lacks files that it has on the driver's machine. {advice}"
    return None
