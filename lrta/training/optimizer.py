"""Parameter groups, their learning rates, and gradient checkpointing."""

from collections.abc import Mapping

import torch
from torch import nn
from transformers import PreTrainedModel

from lrta.settings import TrainingStageSettings


def build_optimizer(
    components: Mapping[str, nn.Module], stage_settings: TrainingStageSettings, learning_rate: float
) -> torch.optim.AdamW:
    """Each group's `peak` is its learning rate before scheduling. A component with 0 in `rates` is frozen."""
    parameters_by_rate: dict[float, list[nn.Parameter]] = {}
    for name, component in components.items():
        multiplier = stage_settings.rates.get(name, 1.0)
        if not multiplier:
            component.requires_grad_(False)
        elif trainable := [parameter for parameter in component.parameters() if parameter.requires_grad]:
            parameters_by_rate.setdefault(multiplier * learning_rate, []).extend(trainable)
    parameter_groups = [
        {"params": parameters, "peak": rate, "lr": rate} for rate, parameters in parameters_by_rate.items()
    ]
    return torch.optim.AdamW(parameter_groups, weight_decay=stage_settings.weight_decay, fused=True)


def enable_gradient_checkpointing(model: nn.Module) -> None:
    for component in model.children():
        if isinstance(component, PreTrainedModel):
            component.activation_checkpointing_enable({"use_reentrant": False})
