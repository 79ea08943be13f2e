"""Start a trial's Ray Train workers, and join them into one process group."""

import os
import socket
import tempfile
import uuid
from collections.abc import Callable
from typing import Any

import ray
import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import barrier, broadcast_from_rank_zero
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from lrta.storage.local_cache import get_local_cache_directory
from pipelines.cluster.resources import WORKER_CPUS, set_thread_count

_BACKENDS = {"cuda": "nccl", "cpu": "gloo"}


class _SharedGpuBackend(Backend):
    share_cuda_visible_devices = True  # NCCL uses peer-to-peer transfers only between visible GPUs.


class _SharedGpuBackendConfig(BackendConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedGpuBackend


def run_in_process(train_function: Callable[[], None], device: str) -> None:
    """Run as the only worker, in this process. A new process would repeat the imports for each trial."""
    import torch.distributed as dist

    set_thread_count()
    if not dist.is_initialized():
        os.environ.update(RANK="0", WORLD_SIZE="1", LOCAL_RANK="0", DS_ACCELERATOR=device)
        dist.init_process_group(_BACKENDS[device], store=dist.HashStore(), rank=0, world_size=1)
    train_function()


def run_on_workers(train_function: Callable[[], None], worker_count: int, device: str, name: str) -> None:
    def train_loop_per_worker() -> None:
        with tempfile.TemporaryDirectory(dir=get_local_cache_directory()) as rendezvous_directory:
            _join_process_group(device, rendezvous_directory)
            train_function()
            # Rank 0's directory holds the store, which the other workers may still need.
            barrier()

    on_gpu = device == "cuda"
    DataParallelTrainer(
        train_loop_per_worker,
        backend_config=_SharedGpuBackendConfig(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=worker_count,
            use_gpu=on_gpu,
            resources_per_worker={"CPU": WORKER_CPUS} | ({"GPU": 1} if on_gpu else {}),
            placement_strategy="PACK" if on_gpu else "SPREAD",
        ),
        run_config=ray.train.RunConfig(
            name=name, storage_path=str(get_local_cache_directory() / "train" / uuid.uuid4().hex)
        ),
    ).fit()


def run_on_rank_zero(function: Callable[[], Any]) -> Any:
    """Broadcast rank 0's result. Workers that computed it separately could disagree, and then deadlock."""
    import torch.distributed as dist

    if dist.get_world_size() == 1:
        return function()
    result = [function() if dist.get_rank() == 0 else None]
    dist.broadcast_object_list(result)
    return result[0]


def _join_process_group(device: str, rendezvous_directory: str) -> None:
    """TorchTrainer would do this too, but its rendezvous listens on every interface, with no token."""
    import torch
    import torch.distributed as dist

    context = ray.train.get_context()
    rank = context.get_world_rank()
    world_size = context.get_world_size()
    local_rank = context.get_local_rank()
    if device == "cuda":
        from ray.train.torch import get_device

        local_rank = get_device().index
        torch.cuda.set_device(local_rank)
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(world_size), LOCAL_RANK=str(local_rank), DS_ACCELERATOR=device)
    set_thread_count(process_count=context.get_local_world_size())

    store: dist.Store
    if context.get_local_world_size() == world_size:
        # Even on loopback, a TCP store makes a DNS query for its address.
        store = dist.FileStore(broadcast_from_rank_zero(f"{rendezvous_directory}/store"), world_size)
    else:
        listener = socket.create_server((ray.util.get_node_ip_address(), 0)) if rank == 0 else None
        host, port = broadcast_from_rank_zero(listener.getsockname() if listener else None)
        store = dist.TCPStore(
            host, port, world_size, rank == 0, master_listen_fd=listener.detach() if listener else None
        )
    dist.init_process_group(_BACKENDS[device], store=store, rank=rank, world_size=world_size)
