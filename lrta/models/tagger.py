"""Predict a study's tags from its image features."""

import copy
from contextlib import nullcontext
from itertools import compress
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from lrta.hardware import has_fast_bf16
from lrta.images.regions import REGIONS
from lrta.models.layers import FeatureStandardizer
from lrta.models.vision.backbones import Backbone
from lrta.models.vision.features import FeatureDims, ViewPairFeatures
from lrta.storage.io import read_json, write_json

_REGION_SUMMARY_DIM = 32
# Training on a random half of the patches halves the compute, and is an augmentation that works on cached features.
_PATCH_FRACTION = 0.5
_BLOCK_SAMPLE_SIZE = 128


class AttentionPoolingHead(nn.Module):
    """Per-tag attention pooling over the patches, since most findings are small, plus a global linear head."""

    def __init__(self, hidden_size: int, tag_count: int) -> None:
        super().__init__()
        # Without standardisation, images differ so little that the blocks degrade while amplifying the differences.
        self.patches = FeatureStandardizer(hidden_size)
        self.whole = FeatureStandardizer(2 * hidden_size)
        self.attention = nn.Linear(hidden_size, tag_count)
        self.local = nn.Linear(hidden_size, tag_count)
        self.overall = nn.Linear(2 * hidden_size, tag_count)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def fit(self, tokens: Tensor) -> None:
        patches, pooled = _split_patches_and_pooled(tokens)
        self.patches.fit(patches.flatten(0, 1))
        self.whole.fit(pooled)

    def forward(self, tokens: Tensor) -> Tensor:
        """tokens: (images, 1 + patches, hidden_size). Returns (images, tags) logits."""
        patches, pooled = _split_patches_and_pooled(tokens)
        patches = self.patches(patches)
        attended_logits = (self.attention(patches).softmax(dim=1) * self.local(patches)).sum(dim=1)
        logits: Tensor = attended_logits + self.overall(self.whole(pooled))
        return logits


class Tagger(nn.Module):
    """An ensemble of one or two members.

    The first reads both views' frozen features. The second, if there are `blocks`, fine-tunes them on the frontal view.
    """

    thresholds: Tensor
    calibration: Tensor  # (2,): the Platt scaling slope and offset for the members' mean logit.
    # The findings that the tagger detected on validation data. None in format version 1, which did not measure them.
    detectable_findings: list[str] | None = None
    allows_bf16 = False  # Applies to inference only; training sets its own precision.

    def __init__(self, tags: list[str], dims: FeatureDims, blocks: list[nn.Module], dropout: float = 0.0) -> None:
        super().__init__()
        self.tags = tags
        self.dims = dims
        self.frontal = FeatureStandardizer(dims.clip)
        self.lateral = FeatureStandardizer(dims.clip)
        self.resnet = FeatureStandardizer(dims.resnet)
        self.regions = FeatureStandardizer(len(REGIONS), dims.region)
        self.dropout = nn.Dropout(dropout)
        self.region_summary = nn.Sequential(nn.Linear(dims.region, _REGION_SUMMARY_DIM), nn.GELU(), nn.Flatten())
        self.head = nn.Linear(2 * dims.clip + dims.resnet + len(REGIONS) * _REGION_SUMMARY_DIM, len(tags))
        nn.init.zeros_(self.head.weight)
        self.blocks = nn.ModuleList(copy.deepcopy(blocks)).requires_grad_(True)
        self.patch_head = AttentionPoolingHead(dims.token, len(tags)) if blocks else None
        self.register_buffer("thresholds", torch.full((len(tags),), 0.5))
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))

    @classmethod
    def load(cls, directory: Path, backbone: Backbone) -> Self:
        """`backbone` supplies the architecture of the fine-tuned blocks."""
        config = read_json(directory / "tagger.json")
        tagger = cls(config["tags"], FeatureDims(**config["dims"]), backbone.last_blocks(config["blocks"]))
        tagger.load_state_dict(load_file(directory / "tagger.safetensors"))
        tagger.detectable_findings = config.get("detectable_findings")
        return tagger.eval()

    def save(self, directory: Path) -> None:
        config = {"tags": self.tags, "dims": self.dims._asdict(), "blocks": len(self.blocks)}
        write_json(directory / "tagger.json", config | {"detectable_findings": self.detectable_findings})
        save_file(self.state_dict(), directory / "tagger.safetensors")

    @torch.no_grad()
    def initialize_from_data(self, sample: ViewPairFeatures, frequencies: Tensor) -> None:
        """Fit the standardisers on `sample`, and set the biases to predict `frequencies`: (tags,)."""
        self.frontal.fit(sample.clip[:, 0])
        self.lateral.fit(sample.clip[sample.view_mask[:, 1], 1])
        self.resnet.fit(_compute_resnet_mean(sample))
        self.regions.fit(sample.regions)
        if self.patch_head:
            self.patch_head.fit(self._apply_blocks(sample.hidden[:_BLOCK_SAMPLE_SIZE]))
        for layer in [self.head, *([self.patch_head.overall] if self.patch_head else [])]:
            layer.bias.copy_(torch.logit(frequencies, eps=1e-3))

    @torch.no_grad()
    def load_previous_weights(self, previous: "Tagger") -> None:
        """Copy the weights of `previous`, whose tags must be a prefix of `self.tags`."""
        state_dict = self.state_dict()
        for name, weight in previous.state_dict().items():
            state_dict[name][: len(weight)] = weight

    def forward(self, features: ViewPairFeatures) -> Tensor:
        """Returns (members, pairs, tags) logits."""
        head_inputs = [
            self.frontal(features.clip[:, 0]),
            self.lateral(features.clip[:, 1]) * features.view_mask[:, 1:],
            self.resnet(_compute_resnet_mean(features)),
            self.region_summary(self.regions(features.regions)),
        ]
        member_logits = [self.head(self.dropout(torch.cat(head_inputs, dim=1)))]
        if self.patch_head:
            tokens = _sample_patches(features.hidden) if self.training else features.hidden
            member_logits.append(self.patch_head(self._apply_blocks(tokens)))
        return torch.stack(member_logits).float()

    def predict_probabilities(self, features: ViewPairFeatures) -> Tensor:
        """Return (tags,) probabilities, averaged over the view pairs of one study.

        Studies are not batched, so that no other study can change the result, even through rounding.
        """
        logits: Tensor = self(features).mean(dim=0)
        return (self.calibration[0] * logits + self.calibration[1]).sigmoid().mean(dim=0)

    def select_tags(self, probabilities: Tensor) -> list[str]:
        return list(compress(self.tags, (probabilities >= self.thresholds).tolist()))

    def _apply_blocks(self, hidden: Tensor) -> Tensor:
        tokens = hidden.float()
        device_type = hidden.device.type
        uses_bf16 = self.allows_bf16 and has_fast_bf16(device_type)
        with torch.autocast(device_type, torch.bfloat16) if uses_bf16 else nullcontext():
            for block in self.blocks:
                tokens = block(tokens, None)
        return tokens


def _split_patches_and_pooled(tokens: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (images, patches, dim) patch tokens, and (images, 2 * dim): the class token and the patch mean."""
    tokens = nn.functional.layer_norm(tokens, tokens.shape[-1:])
    return tokens[:, 1:], torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)


def _compute_resnet_mean(features: ViewPairFeatures) -> Tensor:
    return features.resnet / features.view_mask.sum(dim=1, keepdim=True)


def _sample_patches(tokens: Tensor) -> Tensor:
    sort_keys = torch.rand(tokens.shape[:2], device=tokens.device)
    sort_keys[:, 0] = -1  # The class token stays first.
    kept_count = round(_PATCH_FRACTION * tokens.shape[1])
    return tokens.take_along_dim(sort_keys.argsort(dim=1)[:, :kept_count, None], dim=1)
