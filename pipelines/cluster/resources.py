"""Plan resource use for the cluster, and fail early on a plan that could never be scheduled."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeVar

import ray

from lrta.errors import InputError
from lrta.hardware import get_usable_core_count
from lrta.settings import ComputeSettings
from pipelines.cluster.nodes import get_current_node, get_live_nodes
from pipelines.console import print_status

Result = TypeVar("Result")

# Reservations are fractional, and thread counts come from the actual cores. With one CPU each,
# workers and their image loaders would deadlock on a small machine.
WORKER_CPUS = 0.5
LOADER_CPUS = 0.2
# Each copy of a model costs memory, so a large machine gets more threads instead of more copies.
_MODEL_COPIES_PER_NODE = 4
_WAIT_INTERVAL_SECONDS = 30


@dataclass(frozen=True)
class ResourcePlan:
    device: str
    concurrent_trials: int
    model_copies: int  # For features and predictions.
    cpus_per_copy: int

    @property
    def gpus_per_worker(self) -> int:
        return int(self.device == "cuda")

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call `function(*arguments, device)`, in a GPU task if the plan uses GPUs: the driver may have none."""
        if self.device == "cpu":
            set_thread_count()
            return function(*arguments, self.device)
        result: Result = ray.get(ray.remote(function).options(num_gpus=1).remote(*arguments, self.device))
        return result


def plan_resources(compute: ComputeSettings) -> ResourcePlan:
    device: str = compute.device
    if device == "auto":
        device = "cuda" if "GPU" in ray.cluster_resources() else "cpu"
    if _get_worker_capacity(device) < compute.workers:
        _wait_for_autoscaler(compute, device)
    capacity = max(_get_worker_capacity(device), compute.workers)
    if device == "cuda":
        # Half of the CPUs per GPU load that GPU's images.
        node_resources = [node["Resources"] for node in get_live_nodes()]
        loader_cpus = [
            resources.get("CPU", 0) / resources["GPU"] / 2 for resources in node_resources if "GPU" in resources
        ]
        cpus_per_copy = max(int(min(loader_cpus, default=1)), 1)
        return ResourcePlan(device, capacity // compute.workers, capacity, cpus_per_copy)
    node_cpus = [int(node["Resources"]["CPU"]) for node in get_live_nodes() if "CPU" in node["Resources"]]
    cpus_per_copy = max(min(node_cpus, default=1) // _MODEL_COPIES_PER_NODE, 1)
    if len(get_live_nodes()) == 1:  # A local cluster declares two CPUs even on one core.
        capacity = min(capacity, get_usable_core_count())
    # Concurrent CPU trials would only compete for cores.
    return ResourcePlan(device, 1, max(capacity // cpus_per_copy, 1), cpus_per_copy)


def get_driver_node_resources() -> dict[str, float]:
    """Return a resource request that only the driver's node satisfies."""
    return {f"node:{get_current_node()['NodeManagerAddress']}": 0.001}


class ResourceWaitMonitor:
    """While a trial has no workers, print the reason, or raise InputError if the cluster has shrunk permanently."""

    def __init__(self, compute: ComputeSettings, device: str) -> None:
        self._compute = compute
        self._device = device
        self.end()

    def end(self) -> None:
        self._wait_start_time = time.monotonic()

    def check_timeout(self) -> None:
        if time.monotonic() - self._wait_start_time < _WAIT_INTERVAL_SECONDS:
            return
        self.end()
        unit, amount_per_worker = ("GPU", 1.0) if self._device == "cuda" else ("CPU", WORKER_CPUS)
        required_amount = self._compute.workers * amount_per_worker
        if ray.cluster_resources().get(unit, 0) < required_amount:
            print_status(_check_autoscaling(self._compute, self._device))
        elif (free_amount := ray.available_resources().get(unit, 0)) < required_amount:
            print_status(f"Waiting for {self._compute.workers} worker(s) to start; {free_amount:g} {unit}s are free.")


def _get_worker_capacity(device: str) -> int:
    resources = ray.cluster_resources()
    units = ["CPU", "GPU"] if device == "cuda" else ["CPU"]
    return int(min(resources.get(unit, 0) for unit in units))


def _check_autoscaling(compute: ComputeSettings, device: str) -> str:
    """For a cluster with too few resources: return a status message if it autoscales, else raise InputError."""
    capacity_note = f"the cluster has {_get_worker_capacity(device)} {'GPUs' if device == 'cuda' else 'CPUs'}"
    if not compute.autoscaling:
        raise InputError(
            f"compute.workers is {compute.workers}, but {capacity_note}. "
            "Lower it, add nodes, or set compute.autoscaling=true if the cluster will grow."
        )
    return f"Waiting for nodes: {compute.workers} worker(s) are needed, and {capacity_note}."


def _wait_for_autoscaler(compute: ComputeSettings, device: str) -> None:
    from ray.autoscaler.sdk import request_resources

    print_status(_check_autoscaling(compute, device))
    bundle = {"CPU": 1, "GPU": 1} if device == "cuda" else {"CPU": 1}
    request_resources(bundles=[bundle] * compute.workers)
    try:
        for elapsed_seconds in count(1):
            time.sleep(1)
            if _get_worker_capacity(device) >= compute.workers:
                return
            if elapsed_seconds % _WAIT_INTERVAL_SECONDS == 0:
                print_status(_check_autoscaling(compute, device))
    finally:
        request_resources()  # Cancel the request, which would prevent scaling down.


def set_thread_count(process_count: int = 1, max_threads: int | None = None) -> None:
    """Divide the cores that Ray may use on this node among `process_count` processes, up to `max_threads` each."""
    import torch

    declared_cpus = get_current_node()["Resources"].get("CPU")
    core_count = min(get_usable_core_count(), int(declared_cpus or get_usable_core_count()))
    torch.set_num_threads(max(min(core_count // process_count, max_threads or core_count), 1))
