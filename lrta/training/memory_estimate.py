"""Estimates of the memory and disk space that a recipe needs. They are calculated, not measured."""

import math
from dataclasses import dataclass

from torch import nn

from lrta.images.regions import REGIONS
from lrta.settings import ComputeSettings, TrainingStageSettings
from lrta.training.meta_models import MetaModels
from lrta.training.schedule import get_gradient_accumulation_steps

# The activations that a transformer layer saves for the backward pass, per token and hidden unit.
_ACTIVATIONS_PER_LAYER = 20
_FRAMEWORK_BYTES = 1.5e9


@dataclass(frozen=True)
class MemoryEstimate:
    device: float  # Bytes on each worker's GPU.
    host: float  # Bytes that each worker offloads.


def count_parameters(model: nn.Module, stage_settings: TrainingStageSettings | None = None) -> int:
    """With `stage_settings`, count only the parameters that the stage trains."""
    if stage_settings is None:
        return sum(parameter.numel() for parameter in model.parameters())
    components = (component for name, component in model.named_children() if stage_settings.rates.get(name, 1))
    return sum(
        parameter.numel() for component in components for parameter in component.parameters() if parameter.requires_grad
    )


def estimate_training_memory(
    meta_models: MetaModels, stage_settings: TrainingStageSettings, compute: ComputeSettings
) -> MemoryEstimate:
    """Estimate for the report model.

    Weights, gradients and Adam's moments are fp32. ZeRO-1 shards the optimiser state, ZeRO-2 also the gradients,
    and ZeRO-3 also the weights.
    """
    model, layer_count, hidden_size, sequence_length = meta_models.report_model
    zero_stage = compute.effective_zero_stage
    total_count = count_parameters(model)
    trainable_count = count_parameters(model, stage_settings)
    optimizer_shards, gradient_shards, weight_shards = (
        compute.workers if zero_stage >= stage else 1 for stage in (1, 2, 3)
    )
    # ZeRO also keeps a master copy of its shard of the weights.
    optimizer_bytes = (12 if zero_stage else 8) * trainable_count / optimizer_shards
    gradient_bytes = 4 * trainable_count / gradient_shards
    weight_bytes = 4 * total_count / weight_shards
    host_bytes = 0.0
    if compute.offload:
        host_bytes = optimizer_bytes
        if zero_stage >= 2:
            host_bytes += gradient_bytes
        if zero_stage == 3:
            host_bytes += weight_bytes

    batch_size = max(stage_settings.batch_size)
    micro_batch_size = math.ceil(batch_size / compute.workers / get_gradient_accumulation_steps(batch_size, compute))
    bytes_per_value = 4 if compute.precision == "fp32" else 2
    if compute.gradient_checkpointing:
        activation_count = 2 * layer_count + _ACTIVATIONS_PER_LAYER
    else:
        activation_count = _ACTIVATIONS_PER_LAYER * layer_count
    activation_bytes = micro_batch_size * sequence_length * hidden_size * activation_count * bytes_per_value
    fixed_bytes = _FRAMEWORK_BYTES + 4 * count_parameters(meta_models.encoders)
    device_bytes = optimizer_bytes + gradient_bytes + weight_bytes - host_bytes + activation_bytes + fixed_bytes
    return MemoryEstimate(device_bytes, host_bytes)


def estimate_cached_bytes(meta_models: MetaModels, include_tokens: bool) -> int:
    """Estimate the feature cache's size per image. `include_tokens` adds the image tokens for the LLM."""
    dims = meta_models.encoders.dims
    fp32_value_count = dims.clip + dims.resnet + len(REGIONS) * (dims.region + 4)
    token_count = meta_models.hidden_token_count
    if include_tokens:
        token_count += meta_models.image_token_count
    return 4 * fp32_value_count + 2 * dims.token * token_count
