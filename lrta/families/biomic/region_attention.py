"""What LRTA adds to BioMIC-BART: the region selector, CA1 and CA2."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from lrta.images.regions import REGIONS
from lrta.models.vision.features import FeatureDims, ViewPairFeatures
from lrta.models.vision.rgrg import build_region_selector

# RGRG's operating point, which favours recall over precision.
SELECTION_LOGIT = -1.0
SELECTION_POSITIVE_WEIGHT = 2.2


def build_projection(input_dim: int, hidden_size: int) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(input_dim), nn.Linear(input_dim, hidden_size))


class CrossAttention(nn.Module):
    def __init__(self, hidden_size: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.query = build_projection(hidden_size, hidden_size)
        self.key_value = build_projection(hidden_size, 2 * hidden_size)
        self.output = nn.Linear(hidden_size, hidden_size)

    def forward(self, queries: Tensor, memory: Tensor, memory_mask: Tensor) -> Tensor:
        """Return the residual update of each query.

        queries: (batch, queries, hidden_size)
        memory: (batch, memory, hidden_size)
        memory_mask: (batch, memory), False where a token is absent
        Returns (batch, queries, hidden_size).
        """
        query, key, value = (
            tokens.unflatten(2, (self.head_count, -1)).transpose(1, 2)
            for tokens in (self.query(queries), *self.key_value(memory).chunk(2, dim=2))
        )
        attended = scaled_dot_product_attention(query, key, value, attn_mask=memory_mask[:, None, None])
        update: Tensor = self.output(attended.transpose(1, 2).flatten(2))
        return update


class AdditiveFusion(nn.Module):
    """The paper's ablation of CA2: every query gets the same mean of the memory."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.output = nn.Linear(hidden_size, hidden_size)

    def forward(self, queries: Tensor, memory: Tensor, memory_mask: Tensor) -> Tensor:
        mean = (memory * memory_mask[..., None]).sum(dim=1) / memory_mask.sum(dim=1, keepdim=True)
        update: Tensor = self.output(mean)[:, None]
        return update


class RegionAttentionOutput(NamedTuple):
    tokens: Tensor  # (batch, 30, hidden_size): CA1's token for each region, then the ResNet sum.
    mask: Tensor  # (batch, 30), False for a region that was not selected.
    selection_logits: Tensor | None  # (batch, 29)


class RegionAttention(nn.Module):
    def __init__(
        self, dims: FeatureDims, hidden_size: int, head_count: int, layer_count: int, regions: bool, fusion: str
    ) -> None:
        """Without `regions`, as in the paper's ablation, the view embeddings replace CA1's output."""
        super().__init__()
        self.options = {"regions": regions, "fusion": fusion}
        self.has_regions = regions
        if regions:
            self.selector = build_region_selector(dims.region)
            # Some regions are described in nearly every report, and some in none.
            self.selector_offsets = nn.Parameter(torch.zeros(len(REGIONS)))
            self.region_mlp = nn.Sequential(
                build_projection(dims.region, hidden_size), nn.GELU(), nn.Linear(hidden_size, hidden_size)
            )
            self.region_identity = nn.Embedding(len(REGIONS), hidden_size)
            nn.init.normal_(self.region_identity.weight, std=0.1)
            self.ca1 = CrossAttention(hidden_size, head_count)
        self.clip_projection = build_projection(dims.clip, hidden_size)
        self.resnet_projection = build_projection(dims.resnet, hidden_size)
        ca2 = [
            CrossAttention(hidden_size, head_count) if fusion == "attention" else AdditiveFusion(hidden_size)
            for _ in range(layer_count)
        ]
        # With zero output layers, fine-tuning starts from exactly the pretrained model's function.
        for attention in ca2:
            nn.init.zeros_(attention.output.weight)
            nn.init.zeros_(attention.output.bias)
        self.ca2 = nn.ModuleList(ca2)

    @torch.no_grad()
    def initialize_from_data(self, frequencies: Tensor) -> None:
        """Set the selector's offsets from `frequencies`: (29,), the fraction of reports that describe each region."""
        if self.has_regions:
            self.selector_offsets.copy_(torch.logit(frequencies, eps=1e-3) + math.log(SELECTION_POSITIVE_WEIGHT))

    def select_regions(self, features: ViewPairFeatures) -> tuple[Tensor, Tensor]:
        """Return the (batch, 29) logits, and a (batch, 29) mask of the regions that are both detected and selected."""
        logits = self.selector(features.regions).squeeze(2).float() + self.selector_offsets
        return logits, (logits > SELECTION_LOGIT) & features.boxes.any(dim=2)

    def forward(self, features: ViewPairFeatures) -> RegionAttentionOutput:
        tokens = self.clip_projection(features.clip)
        mask = features.view_mask
        logits = None
        if self.has_regions:
            identity = self.region_identity(torch.arange(len(REGIONS), device=tokens.device))
            regions = self.region_mlp(features.regions) + identity
            tokens = regions + self.ca1(regions, tokens, mask)
            logits, mask = self.select_regions(features)
        tokens = torch.cat([tokens, self.resnet_projection(features.resnet)[:, None]], dim=1)
        return RegionAttentionOutput(tokens, nn.functional.pad(mask, (0, 1), value=True), logits)
