"""A trial's full training state in safetensors files, resumable with any worker count and any ZeRO stage.

DeepSpeed's own checkpoints are tied to the number of workers, and need a disk that all of them share.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from deepspeed import utils as deepspeed_utils
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from lrta.storage.io import read_json, write_json
from pipelines.training.engine import DeepSpeedEngineWrapper
from pipelines.training.series import CheckpointManager

_STATE_FILE = "state.json"
_MOMENTS = ("exp_avg", "exp_avg_sq")
# Rank 0 buffers about this many bytes of tensors at a time.
_MAX_FILE_BYTES = 2**30


def save_checkpoint(
    engine: DeepSpeedEngineWrapper, manager: CheckpointManager, step: int, progress: dict[str, Any]
) -> None:
    """Every worker must call this. Only rank 0 writes."""
    rng_states: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(rng_states, _get_rng_states())
    with manager.add_checkpoint(step) if dist.get_rank() == 0 else nullcontext() as directory:
        buffered: dict[str, Tensor] = {}
        buffered_bytes = 0
        for index, (name, tensor) in enumerate(_iterate_full_state(engine)):
            if directory:
                buffered[name] = tensor.detach().to("cpu", copy=True).contiguous()
                buffered_bytes += tensor.nbytes
                if buffered_bytes >= _MAX_FILE_BYTES:
                    save_file(buffered, directory / f"{index}.safetensors")
                    buffered = {}
                    buffered_bytes = 0
        if directory:
            save_file(buffered, directory / "last.safetensors")
            write_json(directory / _STATE_FILE, {"step": step, "generators": rng_states, "progress": progress})


@torch.no_grad()
def _copy_in_place(target: Tensor, value: Tensor) -> None:
    target.copy_(value)


def load_checkpoint(
    engine: DeepSpeedEngineWrapper, directory: Path, run_dummy_step: Callable[[], object]
) -> tuple[int, dict[str, Any]]:
    """Return the step and the progress. `run_dummy_step` takes an optimizer step with a learning rate of 0."""
    files = [safe_open(path, "pt") for path in directory.glob("*.safetensors")]
    files_by_tensor = {name: file for file in files for name in file.keys()}  # noqa: SIM118
    state = read_json(directory / _STATE_FILE)
    optimizer = engine.optimizer

    def read_tensor(name: str) -> Tensor:
        tensor: Tensor = files_by_tensor[name].get_tensor(name)
        return tensor

    for name, parameter in _get_trainable_parameters(engine):
        _set_parameter_state(optimizer, parameter, None, read_tensor(name))
    # The step makes the optimizer allocate its moments, and ZeRO copy its master weights to the model.
    run_dummy_step()
    for name, parameter in _get_trainable_parameters(engine):
        for moment in _MOMENTS:
            _set_parameter_state(optimizer, parameter, moment, read_tensor(f"{name}/{moment}"))
    for parameter_state in optimizer.state.values():
        if "step" in parameter_state:
            parameter_state["step"].fill_(state["step"])
    for name, tensor in _get_non_gradient_state(engine):
        _copy_in_place(tensor, read_tensor(name))
    if dist.get_rank() < len(state["generators"]):
        _set_rng_states(state["generators"][dist.get_rank()])
    return state["step"], state["progress"]


def _get_trainable_parameters(engine: DeepSpeedEngineWrapper) -> list[tuple[str, nn.Parameter]]:
    return [
        (name, weight) for name, weight in engine.deepspeed_engine.module.named_parameters() if weight.requires_grad
    ]


def _get_non_gradient_state(engine: DeepSpeedEngineWrapper) -> list[tuple[str, Tensor]]:
    """Return the tensors that can change without a gradient: buffers, and frozen weights that the task updates."""
    module = engine.deepspeed_engine.module
    frozen = [(name, weight) for name, weight in module.named_parameters() if not weight.requires_grad]
    return [*module.named_buffers(), *(frozen if engine.task.updates_frozen_weights else [])]


def _iterate_full_state(engine: DeepSpeedEngineWrapper) -> Iterator[tuple[str, Tensor]]:
    for name, parameter in _get_trainable_parameters(engine):
        is_sharded = engine.zero_stage > 0
        yield name, deepspeed_utils.safe_get_full_fp32_param(parameter) if is_sharded else parameter
        for moment in _MOMENTS:
            if is_sharded:
                yield f"{name}/{moment}", deepspeed_utils.safe_get_full_optimizer_state(parameter, moment)
            else:
                yield f"{name}/{moment}", engine.optimizer.state[parameter].get(moment, torch.zeros_like(parameter))
    yield from _get_non_gradient_state(engine)


def _set_parameter_state(optimizer: torch.optim.Optimizer, parameter: Any, moment: str | None, value: Tensor) -> None:
    """Set the optimizer state `moment` of `parameter`, or its weights if `moment` is None."""
    if hasattr(parameter, "ds_tensor"):
        # ZeRO-3's setter for full tensors fails if their size is not divisible by the worker count.
        shard_size = parameter.ds_tensor.numel()
        shard = value.flatten()[shard_size * dist.get_rank() :][:shard_size]
        deepspeed_utils.safe_set_local_optimizer_state(
            parameter, nn.functional.pad(shard, (0, shard_size - len(shard))), moment
        )
    elif hasattr(parameter, "_hp_mapping"):
        deepspeed_utils.safe_set_full_optimizer_state(parameter, value, moment)
    elif moment is None:
        _copy_in_place(parameter, value)
    elif moment in optimizer.state[parameter]:
        _copy_in_place(optimizer.state[parameter][moment], value)


def _get_rng_states() -> dict[str, Any]:
    states = {"cpu": torch.get_rng_state()}
    if torch.cuda.is_initialized():
        states["cuda"] = torch.cuda.get_rng_state()
    return {"python": random.getstate()} | {name: state.numpy().tobytes().hex() for name, state in states.items()}


def _set_rng_states(states: dict[str, Any]) -> None:
    version, internal_state, gauss_next = states["python"]
    random.setstate((version, tuple(internal_state), gauss_next))
    torch.set_rng_state(_decode_hex_tensor(states["cpu"]))
    if "cuda" in states and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(_decode_hex_tensor(states["cuda"]))


def _decode_hex_tensor(hex_string: str) -> Tensor:
    return torch.frombuffer(bytearray.fromhex(hex_string), dtype=torch.uint8)
