"""The networks that `encoders.clip` can name, behind one interface."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import ImageProcessingMixin

from lrta.errors import InputError
from lrta.models.pretrained import load_pretrained, save_pretrained
from lrta.models.vision import medclip
from lrta.settings import PretrainedModelSettings

IMAGENET_NORMALIZATION = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


class BackboneOutput(NamedTuple):
    embedding: Tensor  # (images, embedding_dim)
    feature_map: Tensor  # (images, hidden_size, rows, columns)
    hidden: Tensor  # (images, tokens, hidden_size): the input of the trainable blocks; 0 tokens if there are none.


class VitBackbone(nn.Module):
    """DINOv2, RAD-DINO, or the image tower of CLIP or SigLIP."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = getattr(network, "vision_model", network) if hasattr(network, "text_model") else network
        self.hidden_size: int = self.network.config.hidden_size
        self.embedding_dim = 2 * self.hidden_size

    def last_blocks(self, count: int) -> list[nn.Module]:
        blocks = next(module for module in self.network.modules() if isinstance(module, nn.ModuleList))
        if count > len(blocks):
            raise InputError(f"tagger.trainable_blocks is {count}, but the encoder has {len(blocks)}. Lower it.")
        return list(blocks[len(blocks) - count :])

    def forward(self, rgb_pixels: Tensor, trainable_block_count: int = 0) -> BackboneOutput:
        """rgb_pixels: (images, 3, size, size), normalised."""
        config = self.network.config
        # DINOv2 always interpolates its position embeddings; the others need the option.
        size_options = {} if config.model_type.startswith("dinov2") else {"interpolate_pos_encoding": True}
        output = self.network(pixel_values=rgb_pixels, output_hidden_states=bool(trainable_block_count), **size_options)
        tokens = output.last_hidden_state.float()
        grid_size = rgb_pixels.shape[-1] // config.patch_size
        patches = tokens[:, -grid_size * grid_size :]
        return BackboneOutput(
            torch.cat([output.pooler_output.float(), patches.mean(dim=1)], dim=1),
            patches.unflatten(1, (grid_size, grid_size)).permute(0, 3, 1, 2),
            output.hidden_states[-trainable_block_count - 1] if trainable_block_count else tokens[:, :0],
        )

    def save(self, directory: Path) -> None:
        save_pretrained(self.network, directory)


class MedClipBackbone(nn.Module):
    def __init__(self, tower: medclip.Tower) -> None:
        super().__init__()
        self.tower = tower
        self.hidden_size = tower.hidden_size
        self.embedding_dim = medclip.EMBEDDING_DIM

    def last_blocks(self, count: int) -> list[nn.Module]:
        if count:
            raise InputError("tagger.trainable_blocks needs a plain vision transformer, not MedCLIP. Set it to 0.")
        return []

    def forward(self, rgb_pixels: Tensor, trainable_block_count: int = 0) -> BackboneOutput:
        embedding, feature_map = self.tower(rgb_pixels)
        return BackboneOutput(
            embedding.float(), feature_map.float(), feature_map.new_zeros(len(feature_map), 0, self.hidden_size)
        )

    def save(self, directory: Path) -> None:
        medclip.save_tower(self.tower, directory)


Backbone = VitBackbone | MedClipBackbone


def load_backbone(model_settings: PretrainedModelSettings) -> Backbone:
    if model_settings.config.get("model_type") in medclip.VARIANTS:
        return MedClipBackbone(medclip.load_published_checkpoint(model_settings))
    if model_settings.source and (Path(model_settings.local_source) / medclip.CONFIG_FILE).is_file():
        return MedClipBackbone(medclip.load_tower(Path(model_settings.local_source)))
    network = load_pretrained(model_settings)
    if not hasattr(getattr(network.config, "vision_config", network.config), "patch_size"):
        raise InputError(
            f"{model_settings.source}: is not a vision transformer. Name a DINOv2, CLIP, SigLIP or MedCLIP."
        )
    return VitBackbone(network)


def load_published_normalization(model_settings: PretrainedModelSettings) -> dict[str, list[float]]:
    """Return the mean and standard deviation that a backbone was trained with. The default is ImageNet's."""
    if model_settings.config.get("model_type") in medclip.VARIANTS:
        return medclip.NORMALISATION
    processor_config = {}
    if model_settings.source:
        with suppress(OSError):
            processor_config = ImageProcessingMixin.get_image_processor_dict(model_settings.local_source)[0]
    return {name: processor_config.get(f"image_{name}", default) for name, default in IMAGENET_NORMALIZATION.items()}
