"""The image encoders: from pixels to features."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, Self

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, interpolate
from torchvision.ops import roi_align

from lrta.hardware import has_fast_bf16, has_slow_fused_attention
from lrta.images.regions import ATLAS, REGIONS
from lrta.models.pretrained import load_from_directory, load_pretrained, save_pretrained
from lrta.models.vision import rgrg
from lrta.models.vision.backbones import (
    IMAGENET_NORMALIZATION,
    Backbone,
    VitBackbone,
    load_backbone,
    load_published_normalization,
)
from lrta.models.vision.detector import RegionDetector
from lrta.models.vision.features import FeatureDims, ImageFeatures
from lrta.settings import Fit, PretrainedModelSettings, Settings
from lrta.storage.io import Location, ensure_local_path, read_json, resolve_path, write_json

_CONFIG_FILE = "preprocessing.json"
_MAX_GPU_BATCH_SIZE = 32
_MAX_GPU_BATCH_PIXELS = 32 * 224**2
DETECTOR_FILE = "detector.safetensors"
RGRG_FILE = "rgrg.safetensors"


class ImageEncoderConfig(BaseModel):
    """The input preprocessing, and which optional features the encoders compute."""

    fit: Fit
    image_size: int
    clip_size: int
    resnet_size: int
    mean: list[float]
    std: list[float]
    token_side: int | None  # Patches are pooled to token_side x token_side tokens. None keeps them all.
    last_blocks: int
    allows_bf16: bool

    @classmethod
    def from_settings(cls, settings: Settings, normalisation: dict[str, list[float]]) -> Self:
        fields: dict[str, Any] = settings.encoders.model_dump(exclude_none=True)
        fields = {"clip_size": settings.encoders.image_size, **normalisation, **fields}
        return cls(**fields, **cls.get_optional_features(settings), allows_bf16=settings.compute.precision != "fp32")

    @staticmethod
    def get_optional_features(settings: Settings) -> dict[str, Any]:
        return {
            "token_side": settings.maira.token_side if settings.family == "maira" else 0,
            "last_blocks": settings.tagger.trainable_blocks if settings.has_tagger else 0,
        }


class ImageEncoders(nn.Module):
    """A backbone for the embedding, the tokens and the regions; optionally a ResNet and a region detector."""

    def __init__(
        self,
        backbone: Backbone,
        resnet: Any,
        detector: RegionDetector | rgrg.RgrgDetector | None,
        config: ImageEncoderConfig,
    ) -> None:
        super().__init__()
        self.clip = backbone
        self.resnet = resnet and resnet.to(memory_format=torch.channels_last)
        self.detector = detector
        self.layout = config
        backbone.last_blocks(config.last_blocks)  # Raises InputError if the backbone has too few blocks.
        resnet_dim = resnet.config.hidden_sizes[-1] if resnet else 0
        region_dim = rgrg.FEATURE_DIM if isinstance(detector, rgrg.RgrgDetector) else backbone.hidden_size
        self.dims = FeatureDims(backbone.embedding_dim, resnet_dim, region_dim, backbone.hidden_size)
        self.requires_grad_(False).eval()

    @classmethod
    def build(cls, settings: Settings) -> Self:
        encoder_settings = settings.encoders
        backbone = load_backbone(encoder_settings.clip)
        resnet = load_pretrained(encoder_settings.resnet) if encoder_settings.resnet else None
        detector = None
        if encoder_settings.rgrg:
            detector = rgrg.load_published_checkpoint(ensure_local_path(resolve_path(encoder_settings.rgrg)))
        config = ImageEncoderConfig.from_settings(settings, load_published_normalization(encoder_settings.clip))
        return cls(backbone, resnet, detector, config)

    @classmethod
    def load(cls, directory: Path) -> Self:
        detector: RegionDetector | rgrg.RgrgDetector | None = None
        if (directory / DETECTOR_FILE).exists():
            detector = RegionDetector.load(directory / DETECTOR_FILE)
        elif (directory / RGRG_FILE).exists():
            detector = rgrg.RgrgDetector.load(directory / RGRG_FILE)
        resnet = load_from_directory(directory / "resnet") if (directory / "resnet").exists() else None
        return cls(
            load_backbone(PretrainedModelSettings(source=str(directory / "clip"))),
            resnet,
            detector,
            read_encoder_config(directory),
        )

    def save(self, directory: Path) -> None:
        write_json(directory / _CONFIG_FILE, self.layout.model_dump())
        self.clip.save(directory / "clip")
        if self.resnet:
            save_pretrained(self.resnet, directory / "resnet")
        if self.detector:
            self.detector.save(directory / (DETECTOR_FILE if isinstance(self.detector, RegionDetector) else RGRG_FILE))

    def configure_attention(self, device: torch.device) -> None:
        if isinstance(self.clip, VitBackbone) and self.layout.allows_bf16 and has_slow_fused_attention(device.type):
            self.clip.network.set_attn_implementation("eager")

    def build_inference_function(self, device: torch.device) -> Callable[[Sequence[Tensor]], list[ImageFeatures]]:
        """Build the encoding function for both feature caching and serving, so that evaluation matches serving.

        It takes groups of images, each (images, size, size), and no group's features depend on another group.
        This may cast the weights to bf16 in place, so save them first.
        """
        self.to(device).configure_attention(device)
        uses_bf16 = self.layout.allows_bf16 and has_fast_bf16(device.type)
        for module in self.modules():
            if uses_bf16 and isinstance(module, nn.Linear | nn.Conv2d):
                module.bfloat16()  # Autocast would repeat the cast at every call.

        def encode(pixels: Tensor) -> ImageFeatures:
            with torch.inference_mode(), torch.autocast(device.type, torch.bfloat16, enabled=uses_bf16):
                features: ImageFeatures = self(pixels.to(device))
            return features

        def encode_in_fixed_batches(groups: Sequence[Tensor]) -> list[ImageFeatures]:
            """Merge groups to utilise the GPU. Batches are padded to one size, since rounding depends on the size."""
            pixels = torch.cat(list(groups)).to(device)
            batch_size = self._gpu_batch_size
            batches = (
                chunk[torch.arange(batch_size, device=device) % len(chunk)] for chunk in pixels.split(batch_size)
            )
            features = ImageFeatures.join(encode(batch) for batch in batches)
            offsets = accumulate((len(group) for group in groups), initial=0)
            return [features.select_rows(slice(start, end)) for start, end in pairwise(offsets)]

        def encode_groups(groups: Sequence[Tensor]) -> list[ImageFeatures]:
            if groups and device.type == "cuda":
                return encode_in_fixed_batches(groups)
            return [encode(group) for group in groups]

        return encode_groups

    @property
    def _gpu_batch_size(self) -> int:
        return min(max(_MAX_GPU_BATCH_PIXELS // self.layout.image_size**2, 1), _MAX_GPU_BATCH_SIZE)

    def train(self, mode: bool = True) -> Self:
        # Batch statistics would make an image's features depend on the other images in its batch.
        return super().train(False)

    def forward(self, pixels: Tensor) -> ImageFeatures:
        """pixels: (images, size, size) in 0 to 1."""
        config = self.layout
        backbone_output = self.clip(
            to_normalized_rgb(pixels, config.clip_size, config.mean, config.std), config.last_blocks
        )
        resnet_features = pixels.new_zeros(len(pixels), 0)
        if self.resnet:
            resnet_input = to_normalized_rgb(pixels, config.resnet_size, **IMAGENET_NORMALIZATION)
            resnet_input = resnet_input.contiguous(memory_format=torch.channels_last)
            resnet_features = self.resnet(pixel_values=resnet_input).pooler_output.flatten(1).float()
        tokens = pool_tokens(backbone_output.feature_map, config.token_side)
        regions, boxes = self._extract_regions(pixels, backbone_output.feature_map)
        # The token features are cached in fp16, so uncached ones are rounded to it too.
        tokens, hidden = (field if field.requires_grad else field.half() for field in (tokens, backbone_output.hidden))
        return ImageFeatures(backbone_output.embedding, resnet_features, regions, boxes, tokens, hidden)

    def _extract_regions(self, pixels: Tensor, feature_map: Tensor) -> tuple[Tensor, Tensor]:
        """Return (images, 29, region_dim) features and (images, 29, 4) boxes."""
        if isinstance(self.detector, rgrg.RgrgDetector):
            regions, boxes = self.detector(pixels)
            return regions.float(), boxes.float()
        if self.detector:
            boxes = self.detector.predict_boxes(pool_tokens(feature_map, RegionDetector.SIDE))
        else:
            boxes = pixels.new_tensor(ATLAS).expand(len(pixels), -1, -1)
        regions = roi_align(feature_map, list(boxes * feature_map.shape[-1]), output_size=1, aligned=True)
        return regions.reshape(len(pixels), len(REGIONS), -1).float(), boxes


def read_encoder_config(directory: Location) -> ImageEncoderConfig:
    return ImageEncoderConfig(**read_json(directory / _CONFIG_FILE))


def pool_tokens(feature_map: Tensor, grid_size: int | None) -> Tensor:
    """Pool (images, dim, rows, columns) to (images, grid_size ** 2, dim). None keeps every patch."""
    if grid_size == 0:
        return feature_map.new_zeros(len(feature_map), 0, feature_map.shape[1])
    return (adaptive_avg_pool2d(feature_map, grid_size) if grid_size else feature_map).flatten(2).transpose(1, 2)


def to_normalized_rgb(pixels: Tensor, size: int, mean: list[float], std: list[float]) -> Tensor:
    """pixels: (images, height, width) in 0 to 1. Returns (images, 3, size, size)."""
    grey = pixels[:, None]
    if size != pixels.shape[-1]:
        grey = interpolate(grey, size=size, mode="bilinear", antialias=True)
    return (grey - grey.new_tensor(mean)[:, None, None]) / grey.new_tensor(std)[:, None, None]
