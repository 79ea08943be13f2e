"""Detect the CPU and GPU capabilities of this machine."""

import os

import psutil


def get_usable_core_count() -> int:
    """Return the number of physical cores available to this process. Hyper-threads do not speed up matmul."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # Some SLURM installations do not restrict a job's CPU affinity to its allocation.
    core_count = min(core_count, int(os.environ.get("SLURM_CPUS_PER_TASK", core_count)))
    return min(core_count, psutil.cpu_count(logical=False) or core_count)


def has_fast_bf16(device_type: str) -> bool:
    """Return whether the device has native bf16 instructions. Every processor can emulate bf16, but slowly."""
    import torch

    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def has_slow_fused_attention(device_type: str) -> bool:
    """Return whether unfused attention is faster: in bf16 on a CPU, torch's fused kernel needs AMX."""
    import torch

    return device_type == "cpu" and has_fast_bf16("cpu") and not torch.cpu.get_capabilities().get("amx_bf16")


def uses_bf16(precision: str, device_type: str) -> bool:
    return precision == "bf16" or (precision == "auto" and has_fast_bf16(device_type))


def get_gpu_memory_sizes() -> list[int]:
    """Return the total memory, in bytes, of each visible GPU."""
    import torch

    return [torch.cuda.get_device_properties(index).total_memory for index in range(torch.cuda.device_count())]
