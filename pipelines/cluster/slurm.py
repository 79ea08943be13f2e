"""Form one Ray cluster from a SLURM job's tasks. The command's own process is the head."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from lrta.errors import InputError
from lrta.hardware import get_usable_core_count

_JOIN_TIMEOUT_SECONDS = 180


def get_slurm_task_count() -> int:
    """The count exceeds 1 only under lrta.sbatch, since Ray must then listen on the network."""
    return int(os.environ.get("LRTA_SLURM_TASKS", 1))


@contextmanager
def join_slurm_tasks(address: str) -> Iterator[None]:
    from pipelines.cluster.nodes import get_live_nodes

    task_count = get_slurm_task_count()
    deadline = time.monotonic() + _JOIN_TIMEOUT_SECONDS
    # Without SLURM_NTASKS, srun would choose its own task count.
    command = ["srun", "--wait=0", "--quiet", f"--ntasks={task_count}"]
    if cpus_per_task := os.environ.get("SLURM_CPUS_PER_TASK"):
        command.append(f"--cpus-per-task={cpus_per_task}")
    with subprocess.Popen(
        [*command, sys.executable, "-m", "pipelines.cluster.slurm", address], stdout=subprocess.DEVNULL
    ) as srun_process:
        try:
            while (node_count := len(get_live_nodes())) < task_count:
                if srun_process.poll() is not None or time.monotonic() > deadline:
                    raise InputError(
                        f"Only {node_count} of the job's {task_count} nodes joined {address}. Check the network."
                    )
                time.sleep(0.5)
            yield
        finally:
            srun_process.terminate()


def _start_ray_node(address: str) -> None:
    from pipelines.cluster.connection import OBJECT_STORE_BYTES, RAY_START

    command = [*RAY_START, f"--address={address}", f"--num-cpus={get_usable_core_count()}"]
    command += [f"--object-store-memory={OBJECT_STORE_BYTES}"]
    # The operating system assigns every port, so that two jobs can share a node.
    command += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
    os.execv(command[0], command)


if __name__ == "__main__" and os.environ["SLURM_PROCID"] != "0":
    _start_ray_node(sys.argv[1])
