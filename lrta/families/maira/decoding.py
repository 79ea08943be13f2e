"""MAIRA's decoding: one LLM prompt for each section."""

from collections.abc import Collection, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lrta.families.maira.model import MairaModel, TokenizedPrompt
from lrta.inference.sampling import Candidate, DecodingConfig, SampleRequest, decode_sequences, postprocess_report
from lrta.models.vision.features import ViewPairFeatures
from lrta.text.labeller import collect_tag_findings
from lrta.text.sections import ReportSections, split_sentences
from lrta.utils import split_into_chunks

# Bounds the KV cache, which takes 1.6 MB per token in a 13B model.
_MAX_BATCH_TOKENS = 12_000


class _StoppingConstraint:
    def __init__(self, model: MairaModel) -> None:
        self._prompt_builder = model.chat
        self.tokens: list[int] = []

    def process_logits(self, scores: np.ndarray) -> None:
        if not self.tokens:
            scores[self._prompt_builder.stop_token_ids] = -np.inf

    def add(self, token: int) -> bool:
        if token in self._prompt_builder.stop_token_ids:
            return False
        self.tokens.append(token)
        if not self._prompt_builder.decode([token]).endswith("."):
            return True
        # A repeated sentence would start an endless loop.
        sentences = split_sentences(self._prompt_builder.decode(self.tokens))
        return len(set(sentences)) == len(sentences)


class _CausalLmDecoder:
    def __init__(self, model: MairaModel, prompts: list[TokenizedPrompt], prompt_indices: list[int]) -> None:
        """`prompt_indices` holds each row's index into `prompts`. Rows with the same prompt share its prefill."""
        self._model = model
        self._prompt_indices = prompt_indices
        self._ids, self._mask, self._images = model.collate(prompts)
        self._cache: Any = None
        self._active_rows = list(range(len(prompt_indices)))

    def advance(self, selected_tokens: dict[int, int]) -> tuple[list[int], Tensor]:
        if self._cache is None:
            logits = self._compute_next_logits()
            self._select_cache_rows(self._prompt_indices)
            return self._active_rows, logits[self._prompt_indices]
        if not selected_tokens:
            return [], torch.empty(0)
        if len(selected_tokens) < len(self._active_rows):
            self._select_cache_rows(
                [position for position, row in enumerate(self._active_rows) if row in selected_tokens]
            )
        self._active_rows = list(selected_tokens)
        self._images = self._images[:0]
        self._ids = self._ids.new_tensor(list(selected_tokens.values()))[:, None]
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=True)
        return self._active_rows, self._compute_next_logits()

    def _compute_next_logits(self) -> Tensor:
        output = self._model(self._ids, self._mask, self._images, cache=self._cache, use_cache=True)
        self._cache = output.cache
        logits: Tensor = output.logits[:, -1]
        return logits

    def _select_cache_rows(self, positions: list[int]) -> None:
        self._cache.batch_select_indices(self._ids.new_tensor(positions))
        self._mask = self._mask[positions]


@torch.no_grad()
def generate_candidates(
    model: MairaModel,
    pairs: ViewPairFeatures,
    tags: Sequence[Collection[str]],
    indications: Sequence[str],
    requests: Sequence[SampleRequest],
    config: DecodingConfig,
) -> list[Candidate]:
    """`tags` and `indications` have one entry per pair."""
    responses_by_section = {}
    for section in model.chat.sections:
        prompts = [
            model.build_prompt(section, pair, pair_tags, indication, max_new_tokens=config.max_tokens)
            for pair, pair_tags, indication in zip(pairs.unbatch(), tags, indications, strict=True)
        ]
        max_length = max(len(prompt.ids) for prompt in prompts) + config.max_tokens
        responses = []
        for chunk in split_into_chunks(requests, max(_MAX_BATCH_TOKENS // max_length, 1)):
            responses += _generate_responses(model, prompts, chunk, config)
        responses_by_section[section] = responses
    candidates = []
    for index, request in enumerate(requests):
        texts = {section: responses[index][0] for section, responses in responses_by_section.items()}
        supported = collect_tag_findings(tags[request.pair]) if model.chat.settings.tags else None
        mean_log_probability = fmean(responses[index][1] for responses in responses_by_section.values())
        report = postprocess_report(ReportSections(**texts), supported, config)
        candidates.append(Candidate(report, mean_log_probability))
    return candidates


def _generate_responses(
    model: MairaModel, prompts: list[TokenizedPrompt], requests: Sequence[SampleRequest], config: DecodingConfig
) -> list[tuple[str, float]]:
    """Return each request's text and mean log-probability."""
    results = {}
    for request in requests:
        if request.seed is None and config.beams > 1:
            results[request] = _run_beam_search(model, prompts[request.pair], config)
    if remaining := [request for request in requests if request not in results]:
        pairs = sorted({request.pair for request in remaining})
        prompt_indices = [pairs.index(request.pair) for request in remaining]
        decoder = _CausalLmDecoder(model, [prompts[pair] for pair in pairs], prompt_indices)
        constraints = [_StoppingConstraint(model) for _ in remaining]
        log_probabilities = decode_sequences(decoder, constraints, [request.seed for request in remaining], config)
        for request, constraint, log_probability in zip(remaining, constraints, log_probabilities, strict=True):
            results[request] = (constraint.tokens, log_probability)
    return [(model.chat.decode(results[request][0]), results[request][1]) for request in requests]


def _run_beam_search(model: MairaModel, prompt: TokenizedPrompt, config: DecodingConfig) -> tuple[list[int], float]:
    ids, mask, images = model.collate([prompt])
    output = model.llm.generate(
        inputs_embeds=model.embed(ids, images),
        attention_mask=mask.long(),
        num_beams=config.beams,
        max_new_tokens=config.max_tokens,
        min_new_tokens=1,
        eos_token_id=model.chat.stop_token_ids,
        pad_token_id=model.chat.stop_token_ids[0],
        return_dict_in_generate=True,
        output_scores=True,
    )
    return output.sequences[0].tolist(), float(output.sequences_scores[0])
