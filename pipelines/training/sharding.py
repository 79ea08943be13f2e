"""Build, run and save a model whose weights ZeRO-3 has sharded across the workers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from torch import Tensor, nn
from transformers.integrations.deepspeed import HfDeepSpeedConfig, unset_hf_deepspeed_config


@contextmanager
def enable_sharded_init(config: dict[str, Any]) -> Iterator[None]:
    """In this context, transformers gives each worker only its shard of every weight that it loads."""
    hf_config = HfDeepSpeedConfig(config)  # transformers keeps only a weak reference.
    try:
        yield
    finally:
        del hf_config
        unset_hf_deepspeed_config()


@contextmanager
def synchronize_forward_calls(model: Any, device: torch.device) -> Iterator[None]:
    """A forward pass needs every worker's shards, so a finished worker runs dummy passes until all finish."""

    def is_any_worker_busy(is_busy: bool) -> bool:
        busy_count = torch.tensor(int(is_busy), device=device)
        dist.all_reduce(busy_count)
        return bool(busy_count)

    def signal_busy(*_: Any) -> None:
        is_any_worker_busy(True)

    with model.register_forward_pre_hook(signal_busy, prepend=True):
        yield
    while is_any_worker_busy(False):
        model.run_dummy_forward()


def gather_parameters(model: nn.Module, trained_only: bool) -> Iterator[tuple[str, Tensor]]:
    """Yield each full parameter, valid only until the next is requested. Every worker must exhaust the iterator."""
    for name, parameter in model.named_parameters():
        if parameter.requires_grad or not trained_only:
            with deepspeed.zero.GatheredParameters([parameter]):
                yield name, parameter.detach()
