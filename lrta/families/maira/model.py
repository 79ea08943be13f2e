"""MAIRA-RRG24: an MLP adapter projects image tokens into an LLM's input, and the LLM generates a section."""

from collections.abc import Collection, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoTokenizer

from lrta.errors import InputError
from lrta.families.maira.llm import merge_lora_weights
from lrta.families.maira.prompts import IMAGE, PromptBuilder
from lrta.models.layers import FeatureStandardizer
from lrta.models.pretrained import filter_by_prefix, load_pretrained, suppress_hf_logging
from lrta.models.vision.features import ViewPairFeatures
from lrta.settings import MairaSettings, PretrainedModelSettings
from lrta.storage.io import read_json, write_json

_SETTINGS_FILE = "maira.json"
_ADAPTER_LAYER_COUNT = 4
_NO_LABEL = -100


class TokenizedPrompt(NamedTuple):
    ids: list[int]
    images: Tensor  # (views, tokens, token_dim), for the IMAGE placeholders in `ids`.


class Adapter(nn.Module):
    def __init__(self, token_count: int, token_dim: int, hidden_size: int, llm_hidden_size: int) -> None:
        super().__init__()
        self.scale = FeatureStandardizer(token_count, token_dim)
        layer_sizes = [token_dim, *[hidden_size] * (_ADAPTER_LAYER_COUNT - 1), llm_hidden_size]
        layers = [layer for shape in pairwise(layer_sizes) for layer in (nn.Linear(*shape), nn.GELU())]
        self.mlp = nn.Sequential(*layers[:-1])

    def forward(self, images: Tensor) -> Tensor:
        """images: (views, tokens, token_dim). Returns (views, tokens, llm_hidden_size)."""
        tokens: Tensor = self.mlp(self.scale(images))
        return tokens


class MairaModel(nn.Module):
    def __init__(self, llm: Any, prompt_builder: PromptBuilder, token_count: int, token_dim: int) -> None:
        super().__init__()
        self.llm = llm
        self.chat = prompt_builder
        self.adapter = Adapter(
            token_count, token_dim, prompt_builder.settings.adapter_width, llm.get_input_embeddings().embedding_dim
        )

    @classmethod
    def load(cls, directory: Path, dtype: str = "float32") -> Self:
        weights = load_file(directory / "adapter.safetensors")
        prompt_builder = PromptBuilder(
            AutoTokenizer.from_pretrained(directory / "llm"), MairaSettings(**read_json(directory / _SETTINGS_FILE))
        )
        if prompt_builder.settings.lora_rank:  # A lower precision would round away much of the merged LoRA update.
            dtype = "float32"
        llm = load_pretrained(PretrainedModelSettings(source=str(directory / "llm")), AutoModelForCausalLM, dtype)
        model = cls(llm, prompt_builder, *weights["scale.mean"].shape)
        model.adapter.load_state_dict(weights)
        return model.eval()

    def save(self, directory: Path, weights: dict[str, Tensor] | None = None) -> None:
        """LoRA's weights are merged in, so the directory holds a plain LLM."""
        weights = weights or {name: parameter.detach() for name, parameter in self.named_parameters()}
        write_json(directory / _SETTINGS_FILE, self.chat.settings.model_dump(exclude={"llm", "layers"}))
        save_file(self.adapter.state_dict() | filter_by_prefix("adapter.", weights), directory / "adapter.safetensors")
        with suppress_hf_logging():
            self.llm.save_pretrained(
                directory / "llm", state_dict=merge_lora_weights(filter_by_prefix("llm.", weights))
            )
        self.chat.tokenizer.save_pretrained(directory / "llm")

    def build_prompt(
        self, section: str, pair: ViewPairFeatures, tags: Collection[str], indication: str, max_new_tokens: int
    ) -> TokenizedPrompt:
        """`pair` has one row. Raises InputError unless the context fits the prompt and `max_new_tokens` more."""
        view_count = int(pair.view_mask.sum()) if self.chat.settings.laterals else 1
        ids = self.chat.encode_prompt(section, view_count, pair.tokens.shape[2], tags, indication)
        check_context_length(self.llm.config, len(ids) + max_new_tokens)
        return TokenizedPrompt(ids, pair.tokens[0, :view_count])

    def collate(self, prompts: Sequence[TokenizedPrompt]) -> tuple[Tensor, Tensor, Tensor]:
        """Return left-padded (batch, length) ids, their mask, and all images in order: (views, tokens, token_dim)."""
        # The feature cache holds fp16, which `torch.cat` rejects under bf16 autocast on a CPU.
        images = torch.cat([prompt.images.float() for prompt in prompts])
        rows = [torch.tensor(prompt.ids) for prompt in prompts]
        ids = pad_sequence(rows, batch_first=True, padding_value=_NO_LABEL, padding_side="left").to(images.device)
        return ids, ids != _NO_LABEL, images

    def embed(self, ids: Tensor, images: Tensor) -> Tensor:
        """Return (batch, length, llm_hidden_size) embeddings, with the adapted `images` at the IMAGE placeholders."""
        token_embeddings = self.llm.get_input_embeddings()(ids.clamp(min=0))
        embeddings: Tensor = token_embeddings.masked_scatter(
            (ids == IMAGE)[..., None], self.adapter(images).to(token_embeddings.dtype)
        )
        return embeddings

    def forward(self, ids: Tensor, mask: Tensor, images: Tensor, logit_count: int = 1, **options: Any) -> Any:
        """Return the LLM's output, with logits for the last `logit_count` positions.

        ids: (batch, length)
        mask: (batch, cached + length), False for padding; it also covers the tokens in the KV cache
        images: (views, tokens, token_dim)
        """
        positions = (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        embeddings = self.embed(ids, images)
        return self.llm(
            inputs_embeds=embeddings, attention_mask=mask, position_ids=positions, logits_to_keep=logit_count, **options
        )

    def run_dummy_forward(self) -> None:
        scale = self.adapter.scale.mean
        ids = torch.zeros(1, 1, dtype=torch.long, device=scale.device)
        self(ids, ids == 0, scale[None][:0], use_cache=False)

    def compute_response_loss(self, prompts: Sequence[TokenizedPrompt], responses: Sequence[list[int]]) -> Tensor:
        """Return the cross-entropy, summed over the response tokens only."""
        sequences = [
            prompt._replace(ids=prompt.ids + response[:-1]) for prompt, response in zip(prompts, responses, strict=True)
        ]
        labels = pad_sequence([torch.tensor(response) for response in responses], True, _NO_LABEL, padding_side="left")
        logits = self(*self.collate(sequences), logit_count=labels.shape[1], use_cache=False).logits
        is_response = (labels != _NO_LABEL).to(logits.device)
        return cross_entropy(logits[is_response].float(), labels.to(logits.device)[is_response], reduction="sum")


def check_context_length(config: Any, token_count: int) -> None:
    if token_count > (context_length := getattr(config, "max_position_embeddings", token_count)):
        raise InputError(
            f"The prompt and its answer need {token_count:,} tokens, but the LLM's context holds {context_length:,}. "
            "Shorten the indication, or train with a lower maira.token_side or maira.max_tokens.",
            "too long for the LLM",
        )
