"""Prepare a causal language model for training: layer pruning, full-context attention and LoRA."""

from typing import Any

from torch import Tensor, nn
from transformers import AutoModelForCausalLM, Conv1D, GenerationConfig

from lrta.errors import InputError
from lrta.models.pretrained import load_config, load_pretrained, select_layer_indices
from lrta.settings import MairaSettings, PretrainedModelSettings

_LORA_SCALE = 2


def load_llm(model_settings: PretrainedModelSettings, settings: MairaSettings) -> Any:
    # Phi-3's sliding window of 2,047 tokens is shorter than two images, so the response could not attend to the first.
    window_config = {"sliding_window": None} if load_config(model_settings).model_type == "phi3" else {}
    llm = load_pretrained(
        model_settings.model_copy(update={"config": window_config | model_settings.config}), AutoModelForCausalLM
    )
    # Vicuna's sampling defaults cannot be saved, and each call passes its own options.
    llm.generation_config = GenerationConfig()
    if settings.layers:
        _prune_layers(llm, settings.layers)
    if settings.lora_rank:
        from peft import LoraConfig, inject_adapter_in_model

        if any(isinstance(module, Conv1D) for module in llm.modules()):
            raise InputError("maira.lora_rank needs an LLM with plain linear layers, unlike GPT-2. Set it to 0.")
        rank = settings.lora_rank
        inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=_LORA_SCALE * rank, target_modules="all-linear"), llm)
    return llm


def merge_lora_weights(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    merged = {name.replace(".base_layer.", "."): weight for name, weight in weights.items() if ".lora_" not in name}
    for layer in (name.removesuffix(".lora_A.default.weight") for name in weights if ".lora_A." in name):
        update = _LORA_SCALE * weights[f"{layer}.lora_B.default.weight"] @ weights[f"{layer}.lora_A.default.weight"]
        merged[f"{layer}.weight"] = merged[f"{layer}.weight"] + update
    return merged


def _prune_layers(llm: Any, count: int) -> None:
    name, layers = next(child for child in llm.base_model.named_children() if isinstance(child[1], nn.ModuleList))
    kept_indices = select_layer_indices(len(layers), count, "maira.layers")
    setattr(llm.base_model, name, nn.ModuleList(layers[index] for index in kept_indices))
    for new_index, index in enumerate(kept_indices):
        for module in layers[index].modules():
            if hasattr(module, "layer_idx"):
                module.layer_idx = new_index
    llm.config.num_hidden_layers = count
    if layer_types := vars(llm.config).get("layer_types"):
        llm.config.layer_types = [layer_types[index] for index in kept_indices]
