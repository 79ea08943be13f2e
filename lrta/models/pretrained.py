"""Load the third-party networks that a recipe names."""

import logging
import pickle
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from lrta.environment import disable_weight_conversion
from lrta.errors import InputError
from lrta.settings import PretrainedModelSettings

# transformers has no argument for this, and users of the Python API do not call `prepare_process`.
disable_weight_conversion()

# The weights of a checkpoint's pretraining heads, which an encoder does not use.
_TASK_HEAD = re.compile(r"cls\.|vocab_|classifier\.|(?:\w+\.)?pooler\.|lm_head\.|final_logits_bias")


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR


@contextmanager
def suppress_hf_logging() -> Iterator[None]:
    """Hide transformers' progress bars and load reports; `load_pretrained` checks the weights itself."""
    hf_logging = transformers.logging
    verbosity = hf_logging.get_verbosity()
    had_progress_bars = hf_logging.is_progress_bar_enabled()
    hf_logging.set_verbosity_error()
    # Saving makes accelerate import DeepSpeed, which logs on import.
    logging.getLogger("DeepSpeed").addFilter(_is_error)
    hf_logging.disable_progress_bar()
    try:
        yield
    finally:
        hf_logging.set_verbosity(verbosity)
        if had_progress_bars:
            hf_logging.enable_progress_bar()


def load_pretrained(
    model_settings: PretrainedModelSettings, auto_class: Any = transformers.AutoModel, dtype: str = "float32"
) -> Any:
    if model_settings.source is None:
        return auto_class.from_config(load_config(model_settings)).eval()
    # Sharded loading consumes random numbers and unsharded loading does not, so the RNG state is restored.
    with translate_download_errors(model_settings.source), suppress_hf_logging(), torch.random.fork_rng(devices=[]):
        network, loading_info = auto_class.from_pretrained(
            model_settings.local_source,
            dtype=dtype,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            use_kernels=False,  # On a GPU, it would download compiled code from the Hub, and run it.
            **model_settings.config,
        )
    if mismatched := [name for name, *_ in loading_info["mismatched_keys"]]:
        raise InputError(
            f"{model_settings.source}: {min(mismatched)} has another shape than its config gives. Check the config."
        )
    missing = [name for name in loading_info["missing_keys"] if not name.startswith("pooler.")]
    unexpected = [name for name in loading_info["unexpected_keys"] if not _TASK_HEAD.match(name)]
    check_state_dict_keys(model_settings.source, missing, unexpected)
    return network


def load_config(model_settings: PretrainedModelSettings) -> Any:
    if model_settings.source is None:
        return transformers.AutoConfig.for_model(**model_settings.config)
    with translate_download_errors(model_settings.source):
        return transformers.AutoConfig.from_pretrained(model_settings.local_source, **model_settings.config)


@contextmanager
def translate_download_errors(source: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{source}: could not be loaded. Check the name or directory, "
            "or run `lrta download` on a machine with internet access."
        ) from error


def check_state_dict_keys(source: object, missing: Collection[str], unexpected: Collection[str]) -> None:
    """Raise InputError for missing or unexpected keys: either means that the checkpoint is of another network."""
    for names, problem in [(missing, "lacks {} weights"), (unexpected, "has {} unexpected weights")]:
        if names:
            raise InputError(f"{source}: {problem.format(len(names))}, such as {min(names)}. Check the checkpoint.")


def read_checkpoint(path: Path) -> Any:
    """Read the tensors of a PyTorch file, without executing any pickled code."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Download the checkpoint, and check the path.") from None
    except (pickle.UnpicklingError, RuntimeError, EOFError):
        raise InputError(f"{path}: is damaged, or holds more than tensors. Use the published checkpoint.") from None


def filter_by_prefix(prefix: str, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): weight for name, weight in weights.items() if name.startswith(prefix)}


def load_state_dict_strict(network: nn.Module, weights: Mapping[str, Tensor], source: object) -> None:
    try:
        check_state_dict_keys(source, *network.load_state_dict(weights, strict=False))
    except RuntimeError as error:
        raise InputError(f"{source}: {str(error).splitlines()[1].strip()} Check the checkpoint.") from None


def select_layer_indices(layer_count: int, kept_count: int | None, setting_name: str) -> list[int]:
    """Return `kept_count` evenly spaced layer indices, from the first to the last. None keeps every layer."""
    if kept_count is not None and kept_count > layer_count:
        raise InputError(f"{setting_name} is {kept_count}, but the network has {layer_count} layers. Lower it.")
    return [round(index) for index in np.linspace(0, layer_count - 1, kept_count or layer_count)]


def load_from_directory(directory: Path, auto_class: Any = transformers.AutoModel) -> Any:
    return load_pretrained(PretrainedModelSettings(source=str(directory)), auto_class)


def save_pretrained(network: Any, directory: Path) -> None:
    with suppress_hf_logging():
        network.save_pretrained(directory)
