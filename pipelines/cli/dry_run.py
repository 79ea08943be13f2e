"""Report a recipe's stages and resource requirements, without writing files or downloading weights."""

import math
import os
from dataclasses import dataclass
from typing import Any

import psutil

from lrta.data.dataset import read_studies
from lrta.hardware import get_gpu_memory_sizes
from lrta.settings import ComputeSettings, Settings
from lrta.storage.io import Location
from lrta.training.memory_estimate import (
    MemoryEstimate,
    count_parameters,
    estimate_cached_bytes,
    estimate_training_memory,
)
from lrta.training.meta_models import MetaModels, build_meta_models
from pipelines.cluster.connection import connect_to_ray, get_local_cpu_count
from pipelines.reporting.text import format_table

_DEFAULT_IMAGE_COUNT = 100_000


@dataclass(frozen=True)
class NodeResources:
    cpu_count: int
    memory_bytes: float
    gpu_memory_sizes: list[int]  # In bytes, one per GPU.


def format_dry_run(settings: Settings, sources: list[Location]) -> str:
    meta_models = build_meta_models(settings)
    compute = settings.compute
    nodes = _get_node_resources()
    stages = {}
    estimates = []
    for name in settings.training_stages:
        stage_settings = getattr(settings, name)
        model = meta_models.tagger if name == "tagger" and meta_models.tagger else meta_models.report_model.model
        unused_count = count_parameters(model.guide) if name == "pretrain" else 0  # type: ignore[arg-type]
        stages[name] = {
            "trials": len(set(stage_settings.learning_rate)) * len(set(stage_settings.batch_size)),
            "length": f"{stage_settings.steps:,} steps"
            if stage_settings.steps
            else f"{stage_settings.epochs:g} epochs",
            "parameters": _format_parameter_count(count_parameters(model) - unused_count),
            "trained": _format_parameter_count(count_parameters(model, stage_settings) - unused_count),
        }
        if name != "tagger":
            estimates.append(estimate_training_memory(meta_models, stage_settings, compute))
            stages[name]["memory per worker"] = _format_gigabytes(estimates[-1].device)
    estimate = max(estimates, key=lambda memory: memory.device)
    on_gpus = compute.device == "cuda" or (compute.device == "auto" and any(node.gpu_memory_sizes for node in nodes))
    offload_note = f", and offloads {_format_gigabytes(estimate.host)} to each one's host" if estimate.host else ""
    return "\n".join(
        [
            f"Stages: prepare, features, {', '.join(stages)}, export, evaluate",
            f"Networks: {', '.join(model_settings.name for model_settings in settings.parts)}",
            f"Frozen encoders: {_format_parameter_count(count_parameters(meta_models.encoders))} parameters\n",
            format_table(stages),
            f"\nEach trial takes {compute.workers} {'GPU' if on_gpus else 'CPU'} worker(s) "
            f"with ZeRO stage {compute.effective_zero_stage}{offload_note}. Memory is an estimate.",
            _format_cache_size(settings, meta_models, sources),
            _format_capacity(compute, estimate, nodes, on_gpus),
        ]
    )


def _format_cache_size(settings: Settings, meta_models: MetaModels, sources: list[Location]) -> str:
    held_out_count = _DEFAULT_IMAGE_COUNT // 5
    training_count = _DEFAULT_IMAGE_COUNT * 4 // 5
    if sources:
        studies = [study for source in sources for study in read_studies([source])]
        held_out_count = sum(len(study.images) for study in studies if study.split != "train")
        training_count = sum(len(study.images) for study in studies) - held_out_count
    is_streaming = settings.features.mode == "stream"
    size = held_out_count * estimate_cached_bytes(meta_models, True)
    size += training_count * estimate_cached_bytes(meta_models, not is_streaming)
    assumption_note = "" if sources else ", a fifth of them held out (add --data for your own figure)"
    image_count = held_out_count + training_count
    return f"Feature cache on disk: {_format_gigabytes(size)} for {image_count:,} images{assumption_note}."


def _format_capacity(
    compute: ComputeSettings, estimate: MemoryEstimate, nodes: list[NodeResources], on_gpus: bool
) -> str:
    def count_workers_that_fit(node: NodeResources) -> int:
        if on_gpus:
            slot_count = sum(size >= estimate.device for size in node.gpu_memory_sizes)
            host_bytes = estimate.host
        else:
            slot_count = node.cpu_count
            host_bytes = estimate.host + estimate.device
        return min(slot_count, math.floor(node.memory_bytes / host_bytes)) if host_bytes else slot_count

    worker_capacity = sum(count_workers_that_fit(node) for node in nodes)
    cpu_count = sum(node.cpu_count for node in nodes)
    memory_bytes = sum(node.memory_bytes for node in nodes)
    gpu_sizes = [size for node in nodes for size in node.gpu_memory_sizes]
    resources = f"{cpu_count} CPUs, {_format_gigabytes(memory_bytes)} of memory and "
    resources += f"{len(gpu_sizes)} GPU(s) of {_format_gigabytes(min(gpu_sizes))} or more" if gpu_sizes else "no GPU"
    if worker_capacity >= compute.workers:
        return f"The cluster can hold it: it has {resources}."
    return (
        f"The cluster cannot hold it: it has {resources}, "
        f"which is room for {worker_capacity} of the {compute.workers} workers.\n"
        "Add GPUs, or see the settings that save memory in docs/training.md."
    )


def _get_node_resources() -> list[NodeResources]:
    if not os.environ.get("RAY_ADDRESS"):
        return [NodeResources(get_local_cpu_count(), psutil.virtual_memory().total, get_gpu_memory_sizes())]
    with connect_to_ray():
        import ray

        from pipelines.cluster.nodes import call_on_node, get_live_nodes

        def read_node_resources(node: dict[str, Any]) -> NodeResources:
            resources = node["Resources"]
            gpu_sizes = []
            if "GPU" in resources:
                gpu_sizes = ray.get(call_on_node(node, get_gpu_memory_sizes))[: int(resources["GPU"])]
            return NodeResources(int(resources.get("CPU", 0)), resources.get("memory", 0), gpu_sizes)

        return list(map(read_node_resources, get_live_nodes()))


def _format_parameter_count(count: int) -> str:
    return f"{count / 1e9:.2f}B" if count >= 10**8 else f"{count / 1e6:.1f}M"


def _format_gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"
