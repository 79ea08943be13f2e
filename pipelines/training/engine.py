"""A task's model under DeepSpeed ZeRO."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from torch import Tensor, nn

from lrta.errors import InputError
from lrta.hardware import uses_bf16
from lrta.models.vision.encoders import ImageEncoders
from lrta.storage.layout import ENCODERS
from lrta.training.optimizer import build_optimizer, enable_gradient_checkpointing
from lrta.training.schedule import compute_learning_rate_factor, get_gradient_accumulation_steps
from lrta.training.task import ShardedTrainingTask, TrainingTask
from pipelines.training.job import TrialSpec
from pipelines.training.loaders import Batch
from pipelines.training.sharding import enable_sharded_init, gather_parameters, synchronize_forward_calls

_MAX_BUCKET_SIZE = 2**26


class LossModule(nn.Module):
    """The model, preceded by the encoders when images are streamed."""

    encoders: ImageEncoders | None

    def __init__(self, model: nn.Module, encoders: ImageEncoders | None) -> None:
        super().__init__()
        self.model = model
        self.trains_encoders = bool(encoders and any(parameter.requires_grad for parameter in encoders.parameters()))
        if self.trains_encoders:
            self.encoders = encoders
        else:
            # Do not register frozen encoders as a child module, so that ZeRO-3 does not shard them.
            object.__setattr__(self, "encoders", encoders)

    def forward(self, task: TrainingTask, batch: Batch, rows: Sequence[int], device: torch.device) -> Tensor:
        return task.loss(self.model, batch.features(self.encoders, device), rows)


def _check_no_layerdrop(model: nn.Module) -> None:
    for name, module in model.named_modules():
        if getattr(module, "layerdrop", 0):
            raise InputError(
                f"{name} has a LayerDrop probability of {module.layerdrop}, so workers would run different layers, "
                "which ZeRO stages 2 and 3 cannot do. Set the layerdrop keys of its config to 0, "
                "or compute.zero_stage=1."
            )


class DeepSpeedEngineWrapper:
    def __init__(
        self,
        trial: TrialSpec,
        task: TrainingTask,
        build_model: Callable[[], nn.Module],
        encoders: ImageEncoders | None,
        total_steps: int,
    ) -> None:
        job = trial.job
        stage_settings = job.grid
        self._trial = trial
        self.task = task
        self._total_steps = total_steps
        self._device = torch.device(job.device)
        self.zero_stage = min(job.compute.effective_zero_stage, task.max_zero_stage)
        self._stays_sharded = self.zero_stage == 3 and isinstance(task, ShardedTrainingTask)
        self._use_bf16 = uses_bf16(job.compute.precision, job.device)
        self._schedule = partial(
            compute_learning_rate_factor,
            steps=total_steps,
            warmup=stage_settings.warmup,
            schedule=stage_settings.schedule,
        )
        self.accumulation_steps = get_gradient_accumulation_steps(
            min(trial.batch_size, len(task.training)), job.compute
        )
        # No optional C++ extension is used, so there is no compiler dependency or compilation at run time.
        deepspeed.ops.__compatible_ops__ = {}

        with enable_sharded_init(self._build_config(_MAX_BUCKET_SIZE)) if self._stays_sharded else nullcontext():
            model = build_model()
        if self.zero_stage >= 2 and job.compute.workers > 1:
            _check_no_layerdrop(model)
        loss_module = LossModule(model.to(self._device), encoders)
        components = dict(model.named_children())
        if encoders:
            components["encoder"] = encoders
        optimizer = build_optimizer(components, stage_settings, trial.learning_rate)
        self.optimizer = optimizer
        if job.compute.gradient_checkpointing:
            enable_gradient_checkpointing(model)
        # ZeRO-3 hangs unless all workers make the same calls, so small models are validated on an unsharded copy.
        self._validation_module = LossModule(
            copy.deepcopy(model) if self.zero_stage == 3 and not self._stays_sharded else model,
            copy.deepcopy(encoders) if self.zero_stage == 3 and loss_module.trains_encoders else encoders,
        )
        parameter_count = sum(
            getattr(parameter, "ds_numel", parameter.numel())
            for group in optimizer.param_groups
            for parameter in group["params"]
        )
        self.deepspeed_engine = deepspeed.initialize(
            model=loss_module.train(),
            optimizer=optimizer,
            config=self._build_config(parameter_count),
            dist_init_required=False,
        )[0]
        self.deepspeed_engine.enable_backward_allreduce = bool(self.zero_stage) or job.compute.workers > 1

    def step(
        self,
        step_index: int,
        micro_batches: Iterable[tuple[Batch, Sequence[int]]],
        loss_term_count: int,
        is_dummy: bool,
    ) -> float:
        """Train on this worker's micro-batches of one global batch, and return the global batch's mean loss.

        `loss_term_count` is that of the global batch. With `is_dummy`, the learning rate is 0.
        """
        for group in self.deepspeed_engine.optimizer.param_groups:
            group["lr"] = 0.0 if is_dummy else group["peak"] * self._schedule(step_index)
        loss = torch.zeros((), device=self._device)
        for batch, rows in micro_batches:
            micro_batch_loss = self.deepspeed_engine(self.task, batch, rows, self._device) / loss_term_count
            # DeepSpeed averages the gradients over workers and accumulation steps, but these losses must be summed.
            self.deepspeed_engine.backward(micro_batch_loss * dist.get_world_size() * self.accumulation_steps)
            self.deepspeed_engine.step()
            loss += micro_batch_loss.detach()
        self.task.on_step_end(self.deepspeed_engine.module.model, (step_index + 1) / self._total_steps)
        dist.all_reduce(loss)
        return float(loss)

    @contextmanager
    def enter_validation(self) -> Iterator[LossModule]:
        """Yield the current weights, for any number of forward calls per worker. Every worker must enter."""
        with torch.no_grad():
            for name in ("model", "encoders"):
                training_module = getattr(self.deepspeed_engine.module, name)
                validation_module = getattr(self._validation_module, name)
                if training_module is not validation_module:
                    for key, weight in gather_parameters(training_module, trained_only=True):
                        validation_module.get_parameter(key).copy_(weight)
            with (
                synchronize_forward_calls(self._validation_module.model, self._device)
                if self._stays_sharded
                else nullcontext()
            ):
                yield self._validation_module.eval()
        self.deepspeed_engine.module.train()

    def build_save_function(self) -> Callable[[Path], None]:
        """Every worker calls this after a validation. Rank 0 then calls the result, to save those weights."""
        save_model = partial(self.task.save, self._validation_module.model)
        if self._stays_sharded:
            # LoRA's update can be smaller than bf16's rounding of the weights that it is merged into.
            has_lora = any(".lora_" in name for name, _ in self._validation_module.model.named_parameters())
            dtype = torch.bfloat16 if self._use_bf16 and not has_lora else torch.float32
            full_weights = gather_parameters(self._validation_module.model, trained_only=False)
            weights = {
                name: weight.to("cpu", dtype, copy=True) for name, weight in full_weights if dist.get_rank() == 0
            }
            save_model = partial(save_model, weights=weights)

        def save(directory: Path) -> None:
            save_model(directory)
            if self._validation_module.encoders and self._validation_module.trains_encoders:
                self._validation_module.encoders.save(directory / ENCODERS)

        return save

    def _build_config(self, parameter_count: int) -> dict[str, Any]:
        compute = self._trial.job.compute
        # DeepSpeed's default buckets take gigabytes, whatever the model's size.
        bucket_size = min(2 ** parameter_count.bit_length(), _MAX_BUCKET_SIZE)
        zero_config: dict[str, Any] = {
            "stage": self.zero_stage,
            "reduce_bucket_size": bucket_size,
            "allgather_bucket_size": bucket_size,
            "stage3_prefetch_bucket_size": bucket_size,
        }
        if compute.offload:
            pin_memory = self._device.type == "cuda"
            zero_config["offload_optimizer"] = {"device": "cpu", "pin_memory": pin_memory}
            if self.zero_stage == 3:
                zero_config["offload_param"] = {"device": "cpu", "pin_memory": pin_memory}
        return {
            # Nominal: the loop partitions the batch and scales the loss itself.
            "train_micro_batch_size_per_gpu": 1,
            "gradient_accumulation_steps": self.accumulation_steps,
            "gradient_clipping": 1.0,
            "steps_per_print": 10**9,
            "torch_autocast": {"enabled": self._use_bf16, "dtype": "bfloat16"},
            "zero_force_ds_cpu_optimizer": False,
            "zero_optimization": zero_config,
        }
