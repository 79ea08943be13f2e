"""The report model: BioMIC-BART, which becomes LRTA when region attention is added."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForSeq2SeqLM
from transformers.masking_utils import create_bidirectional_mask

from lrta.families.biomic.ngram_proposer import NgramProposer
from lrta.families.biomic.region_attention import RegionAttention, build_projection
from lrta.families.biomic.tokenizer import PAD, START, ReportTokenizer
from lrta.models.pretrained import load_from_directory, save_pretrained
from lrta.models.vision.features import FeatureDims, ViewPairFeatures
from lrta.storage.io import read_json, write_json

NO_FINDING = "no finding"


class EncoderOutput(NamedTuple):
    states: Tensor  # (batch, 2 + tags, hidden_size)
    mask: Tensor  # (batch, 2 + tags), False for a missing lateral and for padding.
    selection_logits: Tensor | None  # (batch, 29), from the region selector.


class BiomicModel(nn.Module):
    tag_vectors: Tensor

    def __init__(
        self, bart: Any, tokenizer: ReportTokenizer, tags: list[str], tag_vectors: Tensor, dims: FeatureDims
    ) -> None:
        """tag_vectors: (tags, tag_dim), the frozen tag encoder's embedding of each tag."""
        super().__init__()
        self.bart = bart
        self.vocabulary = tokenizer
        self.tags = tags
        self.dims = dims
        self.register_buffer("tag_vectors", tag_vectors)
        self.image_projection = build_projection(dims.clip, bart.config.d_model)
        self.tag_projection = build_projection(tag_vectors.shape[1], bart.config.d_model)
        self.ngram_proposer = NgramProposer()
        self.guide: RegionAttention | None = None

    def add_region_attention(self, regions: bool = True, fusion: str = "attention") -> RegionAttention:
        config = self.bart.config
        self.guide = RegionAttention(
            self.dims, config.d_model, config.encoder_attention_heads, config.encoder_layers, regions, fusion
        )
        return self.guide

    @classmethod
    def load(cls, directory: Path) -> Self:
        config = read_json(directory / "writer.json")
        weights = load_file(directory / "writer.safetensors")
        bart = load_from_directory(directory / "bart", AutoModelForSeq2SeqLM)
        model = cls(
            bart, ReportTokenizer.load(directory), config["tags"], weights["tag_vectors"], FeatureDims(**config["dims"])
        )
        model.ngram_proposer = NgramProposer.load(directory)
        if config["region_guide"]:
            model.add_region_attention(**config["region_guide"])
        model.load_state_dict(weights | bart.state_dict(prefix="bart."))
        return model.eval()

    def save(self, directory: Path) -> None:
        region_options = self.guide.options if self.guide else None
        config = {"tags": self.tags, "dims": self.dims._asdict(), "region_guide": region_options}
        write_json(directory / "writer.json", config)
        self.vocabulary.save(directory)
        self.ngram_proposer.save(directory)
        save_pretrained(self.bart, directory / "bart")
        non_bart_weights = {name: weight for name, weight in self.state_dict().items() if not name.startswith("bart.")}
        save_file(non_bart_weights, directory / "writer.safetensors")

    def encode_tags(self, tag_sets: Sequence[Collection[str]]) -> Tensor:
        """Return (batch, max_tags) tag ids, padded with -1. Unknown tags are ignored."""
        rows = ([index for index, tag in enumerate(self.tags) if tag in tags] for tags in tag_sets)
        ids = [torch.tensor(row or [self.tags.index(NO_FINDING)]) for row in rows]
        return pad_sequence(ids, batch_first=True, padding_value=-1).to(self.tag_vectors.device)

    def encode(self, features: ViewPairFeatures, tag_ids: Tensor) -> EncoderOutput:
        """Run BART's encoder over one token for each view and each tag. CA2 is applied before every layer."""
        encoder = self.bart.model.encoder
        tokens = torch.cat([self.image_projection(features.clip), self.tag_projection(self.tag_vectors[tag_ids])], 1)
        mask = torch.cat([features.view_mask, tag_ids >= 0], dim=1)
        is_tag = nn.functional.pad(tag_ids >= 0, (2, 0))[..., None]

        states = encoder.layernorm_embedding(tokens + encoder.embed_positions(mask))
        states = nn.functional.dropout(states, encoder.dropout, self.training)
        attention_mask = create_bidirectional_mask(config=encoder.config, inputs_embeds=states, attention_mask=mask)
        region_output = self.guide(features) if self.guide else None
        for index, layer in enumerate(encoder.layers):
            if self.guide and region_output:
                states = states + is_tag * self.guide.ca2[index](states, region_output.tokens, region_output.mask)
            states = layer(states, attention_mask)
        return EncoderOutput(states, mask, region_output.selection_logits if region_output else None)

    def forward(self, features: ViewPairFeatures, tag_ids: Tensor, report_ids: Tensor) -> tuple[Tensor, Tensor | None]:
        """Compute logits with teacher forcing.

        tag_ids: (batch, max_tags), padded with -1
        report_ids: (batch, length), padded with PAD
        Returns (tokens, vocabulary) logits for the tokens that are not PAD, and the (batch, 29) selection logits.
        """
        encoded = self.encode(features, tag_ids)
        states = self.bart.model.decoder(
            input_ids=nn.functional.pad(report_ids[:, :-1], (1, 0), value=START),
            encoder_hidden_states=encoded.states,
            encoder_attention_mask=encoded.mask,
            use_cache=False,
        ).last_hidden_state
        return self.bart.lm_head(states[report_ids != PAD]).float(), encoded.selection_logits
