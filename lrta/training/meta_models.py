"""A recipe's networks at full size on the meta device: the real classes, with no weights and no memory."""

from dataclasses import dataclass
from pathlib import Path

import torch
import yaml

from lrta.models.pretrained import load_config, load_pretrained
from lrta.models.tagger import Tagger
from lrta.models.vision import medclip, rgrg
from lrta.models.vision.backbones import IMAGENET_NORMALIZATION, load_backbone
from lrta.models.vision.encoders import ImageEncoderConfig, ImageEncoders
from lrta.registry import get_family
from lrta.settings import PretrainedModelSettings, Settings
from lrta.text.labeller import FINDINGS
from lrta.training.family import MetaModel

_PUBLISHED_CONFIGS = yaml.safe_load(Path(__file__).with_name("published.yaml").read_text())


@dataclass(frozen=True)
class MetaModels:
    encoders: ImageEncoders
    tagger: Tagger | None
    report_model: MetaModel
    image_token_count: int  # The LLM's input tokens per image.
    hidden_token_count: int  # The input tokens of the tagger's blocks per image.


def build_meta_models(settings: Settings, device: str = "meta") -> MetaModels:
    """On a real device, the weights are random."""
    encoder_settings = settings.encoders
    with torch.device(device):
        backbone = load_backbone(get_architecture(encoder_settings.clip))
        config = ImageEncoderConfig.from_settings(settings, IMAGENET_NORMALIZATION)
        resnet = load_pretrained(get_architecture(encoder_settings.resnet)) if encoder_settings.resnet else None
        encoders = ImageEncoders(backbone, resnet, rgrg.RgrgDetector() if encoder_settings.rgrg else None, config)
        patch_count = backbone(torch.zeros(1, 3, config.clip_size, config.clip_size)).feature_map.shape[-1] ** 2
        image_token_count = patch_count if config.token_side is None else config.token_side**2
        blocks = backbone.last_blocks(config.last_blocks)
        tagger = Tagger(list(FINDINGS), encoders.dims, blocks) if settings.has_tagger else None
        report_model = get_family(settings.family).build_meta_model(settings, encoders.dims, image_token_count)
    hidden_token_count = 1 + patch_count if blocks else 0
    return MetaModels(encoders, tagger, report_model, image_token_count, hidden_token_count)


def get_architecture(model_settings: PretrainedModelSettings) -> PretrainedModelSettings:
    """Settings that build the same network with random weights, without downloading any."""
    if model_settings.source is None or model_settings.config.get("model_type") in medclip.VARIANTS:
        return PretrainedModelSettings(config=model_settings.config)
    if model_settings.source in _PUBLISHED_CONFIGS:
        return PretrainedModelSettings(config=_PUBLISHED_CONFIGS[model_settings.source] | model_settings.config)
    return PretrainedModelSettings(config=load_config(model_settings).to_dict())
