"""The typed configuration schema. Recipes and command-line overrides set its values."""

import math
from os.path import expanduser
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from lrta.storage.io import ensure_local_path
from lrta.storage.s3 import SCHEME, S3Path
from lrta.utils import check_url

Fit = Literal["stretch", "crop", "pad"]  # How an image is resized to a square.
ImageSize = Annotated[int, Field(ge=16, le=1024)]
# The parameter groups that a stage's `rates` accepts. `finetune` and `reward` use the entry of the model family.
_PARAMETER_GROUPS = {
    "tagger": ("blocks", "patch_head"),
    "pretrain": ("bart",),
    "lrta": ("bart", "guide"),
    "maira": ("encoder", "adapter", "llm"),
    "dino": ("backbone",),
}


class BaseSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class PretrainedModelSettings(BaseSettings):
    """A model: pretrained from `source` (a hub id or a directory), or randomly initialized if `source` is None."""

    source: str | None = None
    config: dict[str, Any] = {}

    @model_validator(mode="after")
    def _check_source_or_model_type(self) -> Self:
        if self.source is None and "model_type" not in self.config:
            raise ValueError("needs a source, or config.model_type for random weights")
        return self

    @property
    def name(self) -> str:
        """The name for a model card, which must not reveal file system paths."""
        if self.source is None:
            return f"random {self.config['model_type']}"
        is_path = self.source.startswith(SCHEME) or Path(self.source).expanduser().exists()
        return Path(self.source).name if is_path else self.source

    @property
    def local_source(self) -> str:
        """The hub id or a local directory. An S3 source is downloaded to the local cache."""
        assert self.source
        if self.source.startswith(SCHEME):
            return str(ensure_local_path(S3Path.parse(self.source)))
        return expanduser(self.source)


class EncoderSettings(BaseSettings):
    clip: PretrainedModelSettings = PretrainedModelSettings(source="facebook/dinov2-small")
    resnet: PretrainedModelSettings | None = PretrainedModelSettings(source="microsoft/resnet-50")
    rgrg: str | None = None
    fit: Fit = "stretch"
    image_size: ImageSize = 224
    clip_size: ImageSize | None = None
    resnet_size: ImageSize = 224
    mean: tuple[float, float, float] | None = None
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None


class FeatureSettings(BaseSettings):
    mode: Literal["cache", "stream"] = "cache"
    augment: bool = False
    cache: str | None = None


class BiomicSettings(BaseSettings):
    bart: PretrainedModelSettings = PretrainedModelSettings(source="facebook/bart-base")
    tag_encoder: PretrainedModelSettings = PretrainedModelSettings(source="distilbert/distilbert-base-uncased")
    encoder_layers: PositiveInt | None = None
    decoder_layers: PositiveInt | None = None
    max_tokens: int = Field(default=256, ge=8)
    regions: bool = True
    fusion: Literal["attention", "addition"] = "attention"


class MairaSettings(BaseSettings):
    llm: PretrainedModelSettings = PretrainedModelSettings(source="HuggingFaceTB/SmolLM2-135M-Instruct")
    layers: PositiveInt | None = None
    adapter_width: PositiveInt = 1024
    token_side: PositiveInt | None = None
    sections: Literal["findings", "both"] = "both"
    laterals: bool = True
    system: str | None = None
    indication: bool = False
    tags: bool = False
    lora_rank: NonNegativeInt = 0
    max_tokens: int = Field(default=256, ge=8)


class TrainingStageSettings(BaseSettings):
    """One training stage. Its search grid is the Cartesian product of `learning_rate` and `batch_size`."""

    learning_rate: list[PositiveFloat] = Field(default=[3e-5], min_length=1)
    batch_size: list[PositiveInt] = Field(default=[16], min_length=1)
    epochs: PositiveFloat = 20
    steps: PositiveInt | None = None
    validations: PositiveInt | None = None
    validation_studies: int | None = Field(default=None, ge=2)
    weight_decay: NonNegativeFloat = 0.001
    warmup: float = Field(default=0.05, ge=0, lt=1)
    schedule: Literal["linear", "cosine"] = "linear"
    early_stopping: bool = True
    # The learning rate multiplier of each parameter group. 0 freezes the group.
    rates: dict[str, NonNegativeFloat] = {}

    @field_validator("learning_rate", "batch_size", mode="before")
    @classmethod
    def _wrap_scalar_in_list(cls, value: object) -> object:
        return value if isinstance(value, list) else [value]

    @property
    def validation_count(self) -> int:
        return self.validations or (1 if self.steps else math.ceil(self.epochs))


class OptionalStageSettings(TrainingStageSettings):
    """A stage that `epochs: 0` disables."""

    epochs: NonNegativeFloat = 20


class RewardSettings(OptionalStageSettings):
    epochs: NonNegativeFloat = 0
    group: int = Field(default=4, ge=2, le=16)


class DetectorSettings(OptionalStageSettings):
    boxes: str | None = None
    learning_rate: list[PositiveFloat] = Field(default=[1e-3], min_length=1)
    validations: PositiveInt | None = 2


class DinoSettings(TrainingStageSettings):
    global_size: ImageSize = 224
    local_size: ImageSize = 98
    local_crops: NonNegativeInt = 8
    head_width: PositiveInt = 2048
    prototypes: PositiveInt = 65536
    teacher_momentum: float = Field(default=0.994, ge=0, le=1)
    probe_studies: PositiveInt = 2000


class TaggerSettings(TrainingStageSettings):
    labels: Literal["auto", "source", "report"] = "auto"
    min_studies: PositiveInt = 5
    dropout: float = Field(default=0.3, ge=0, lt=1)
    trainable_blocks: NonNegativeInt = 0


class DecodingSettings(BaseSettings):
    samples: int = Field(default=4, ge=0, le=16)
    temperature: PositiveFloat = 0.7
    beams: int = Field(default=1, ge=1, le=16)
    min_sentences: NonNegativeInt = 0
    clean: bool = True


class JudgeSettings(BaseSettings):
    url: str | None = None
    model: str | None = None  # None selects the only model that the server lists.

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        return url and check_url(url)


class EvaluationSettings(BaseSettings):
    metrics: str = "auto"
    studies: str | None = None
    candidates: int | None = Field(default=None, ge=1, le=16)

    @field_validator("metrics", mode="before")
    @classmethod
    def _join_metric_names(cls, value: object) -> object:
        return ",".join(map(str, value)) if isinstance(value, list) else value


class ComputeSettings(BaseSettings):
    workers: PositiveInt = 1
    zero_stage: int = Field(default=2, ge=0, le=3)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    micro_batch: PositiveInt | None = None
    gradient_checkpointing: bool = False
    offload: bool = False
    autoscaling: bool = False
    checkpoint_minutes: NonNegativeFloat = 10

    @model_validator(mode="after")
    def _check_offload(self) -> Self:
        if self.offload and not self.zero_stage:
            raise ValueError("offload needs zero_stage 1 or more")
        return self

    @property
    def effective_zero_stage(self) -> int:
        """0 for a single worker without offload: there is nothing to shard, and ZeRO would only add weight copies."""
        return self.zero_stage if self.workers > 1 or self.offload else 0


class Settings(BaseSettings):
    family: Literal["lrta", "maira"] = "lrta"
    init: str | None = None
    seed: NonNegativeInt = 42
    phantoms: int = Field(default=0, ge=0)
    tags: Literal["predicted", "oracle"] = "predicted"
    encoders: EncoderSettings = EncoderSettings()
    features: FeatureSettings = FeatureSettings()
    dino: DinoSettings = DinoSettings()
    detector: DetectorSettings = DetectorSettings()
    tagger: TaggerSettings = TaggerSettings()
    writer: BiomicSettings = BiomicSettings()
    maira: MairaSettings = MairaSettings()
    pretrain_share: float | None = Field(default=None, gt=0, lt=1)
    pretrain: OptionalStageSettings = OptionalStageSettings()
    finetune: TrainingStageSettings = TrainingStageSettings()
    reward: RewardSettings = RewardSettings()
    decoding: DecodingSettings = DecodingSettings()
    judge: JudgeSettings = JudgeSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    compute: ComputeSettings = ComputeSettings()
    mlflow_uri: str | None = None

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        is_maira = self.family == "maira"
        stages = self.training_stages
        if self.detector.epochs and not is_maira:
            stages = [*stages, "detector"]
        batch_sizes = [size for stage in stages for size in getattr(self, stage).batch_size]
        # By default, the encoder is frozen and MAIRA's other parameter groups are trained.
        maira_rates = [self.finetune.rates.get(group, group != "encoder") for group in _PARAMETER_GROUPS["maira"]]

        if self.features.mode == "cache" and (self.features.augment or self.trains_encoder):
            raise ValueError("features.augment and finetune.rates.encoder need features.mode=stream")
        if min(batch_sizes) < self.compute.workers:
            raise ValueError("batch sizes are global, so each must be at least compute.workers")
        if self.trains_encoder and self.has_tagger:
            raise ValueError(
                "finetune.rates.encoder would change what the tagger reads; it is for MAIRA without maira.tags"
            )
        if self.tags == "oracle" and not self.has_tagger:
            raise ValueError("tags=oracle needs a model that reads tags; set maira.tags=true")
        if is_maira and not any(maira_rates):
            raise ValueError("finetune.rates would freeze all of MAIRA")
        if not is_maira and not self.encoders.resnet:
            raise ValueError("family=lrta needs encoders.resnet")
        if is_maira and self.reward.epochs:
            raise ValueError("the reward stage is for family=lrta; set reward.epochs=0")
        if not is_maira and self.decoding.beams > 1:
            raise ValueError("decoding.beams is for family=maira")
        if self.detector.boxes and (self.encoders.rgrg or self.encoders.fit != "stretch"):
            raise ValueError("detector.boxes needs encoders.fit=stretch and no encoders.rgrg")
        self._check_rate_keys()
        return self

    def _check_rate_keys(self) -> None:
        for stage, stage_settings in self:
            if not isinstance(stage_settings, TrainingStageSettings):
                continue
            groups = _PARAMETER_GROUPS.get(self.family if stage in ("finetune", "reward") else stage, ())
            if unknown := sorted(set(stage_settings.rates) - set(groups)):
                raise ValueError(f"{stage}.rates.{unknown[0]} is not one of its parts: {', '.join(groups) or 'none'}")

    @property
    def has_tagger(self) -> bool:
        return self.family == "lrta" or self.maira.tags

    @property
    def training_stages(self) -> list[str]:
        has_pretraining = self.family == "lrta" and self.pretrain.epochs and not self.init
        enabled_by_stage = {
            "tagger": self.has_tagger,
            "pretrain": has_pretraining,
            "finetune": True,
            "reward": self.reward.epochs,
        }
        return [stage for stage, is_enabled in enabled_by_stage.items() if is_enabled]

    @property
    def trains_encoder(self) -> bool:
        return bool(self.finetune.rates.get("encoder"))

    def flatten_values(self, *excluded_names: str) -> dict[str, Any]:
        """Return the values by dotted key, without the keys or sections in `excluded_names`."""
        excluded_prefixes = tuple(f"{name}." for name in excluded_names)
        values = _flatten_dict(self.model_dump(mode="json"))
        return {key: value for key, value in values.items() if not f"{key}.".startswith(excluded_prefixes)}

    def with_first_grid_values(self) -> Self:
        """Return a copy with only the first learning rate and batch size of each stage."""
        stages = {name: value for name, value in self if isinstance(value, TrainingStageSettings)}
        updates = {
            name: stage.model_copy(
                update={"learning_rate": stage.learning_rate[:1], "batch_size": stage.batch_size[:1]}
            )
            for name, stage in stages.items()
        }
        return self.model_copy(update=updates)

    @property
    def parts(self) -> list[PretrainedModelSettings]:
        return [encoder for encoder in (self.encoders.clip, self.encoders.resnet) if encoder] + self.text_models

    @property
    def text_models(self) -> list[PretrainedModelSettings]:
        return [self.maira.llm] if self.family == "maira" else [self.writer.bart, self.writer.tag_encoder]


def _flatten_dict(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flattened = {}
    for key, value in values.items():
        flattened.update(_flatten_dict(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value})
    return flattened
