"""Autoregressive decoding for any model family. A row's result is independent of the other rows in its batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from lrta.text.cleaning import clean_report
from lrta.text.labeller import extract_findings
from lrta.text.sections import ReportSections


@dataclass(frozen=True)
class DecodingConfig:
    max_tokens: int
    required_sections: tuple[str, ...] = ()  # The sections that most training reports have; never left empty.
    samples: int = 0
    temperature: float = 1.0
    beams: int = 1
    min_sentences: int = 0  # In the findings.
    clean: bool = True
    names_unworded_findings: bool = True  # Appends, as labels, the tags' findings that the decoder omitted.


class SampleRequest(NamedTuple):
    """One candidate to generate."""

    pair: int  # The index of the view pair.
    seed: int | None  # None decodes greedily.


@dataclass(frozen=True)
class Candidate:
    report: ReportSections
    mean_log_probability: float  # The decoder's mean log-probability of the tokens.


class IncrementalDecoder(Protocol):
    """A model with the decoding state of a batch of rows."""

    def advance(self, chosen: dict[int, int]) -> tuple[list[int], Tensor]:
        """Return the indices of some active rows, and their next-token logits, (rows, vocabulary).

        The list is empty once all rows have ended. `chosen` maps each row that the previous call returned to its
        selected token. A row that is missing from it has ended.
        """


class LogitsConstraint(Protocol):
    """The constraints and state of one sequence during decoding."""

    def process_logits(self, scores: np.ndarray) -> None:
        """Modify `scores`, the next token's log-probabilities of shape (vocabulary,), in place."""

    def add(self, token: int) -> bool:
        """Append `token`, and return whether the sequence continues."""


@torch.no_grad()
def decode_sequences(
    decoder: IncrementalDecoder, rows: Sequence[LogitsConstraint], seeds: Sequence[int | None], config: DecodingConfig
) -> list[float]:
    """Decode into `rows`, and return each row's mean token log-probability."""
    uniform_samples = [_sample_uniform(seed, config.max_tokens) for seed in seeds]
    log_probabilities: list[list[float]] = [[] for _ in rows]
    active_rows, logits = decoder.advance({})
    while active_rows:
        selected_tokens = {}
        for row, scores in zip(active_rows, logits.float().log_softmax(dim=1).cpu().numpy(), strict=True):
            row_log_probabilities = log_probabilities[row]
            constrained_scores = scores.copy()
            rows[row].process_logits(constrained_scores)
            step = len(row_log_probabilities)
            token = _select_token(constrained_scores, uniform_samples[row][step], config.temperature)
            row_log_probabilities.append(float(scores[token]))
            if rows[row].add(token) and len(row_log_probabilities) < config.max_tokens:
                selected_tokens[row] = token
        active_rows, logits = decoder.advance(selected_tokens)
    return list(map(fmean, log_probabilities))


def postprocess_report(
    report: ReportSections, expected_findings: frozenset[str] | None, config: DecodingConfig
) -> ReportSections:
    """Clean `report` and append missing findings. `expected_findings` are the tags', or None without a tagger."""
    apply_cleaning = partial(
        clean_report,
        supported=expected_findings,
        clean=config.clean,
        needs_impression="impression" in config.required_sections,
    )
    report = apply_cleaning(report)
    missing_findings = sorted((expected_findings or set()) - extract_findings(report.text))
    if not (missing_findings and config.names_unworded_findings):
        return report
    section = "findings" if report.findings or not report.impression else "impression"
    labels = [f"{finding.capitalize()}." for finding in missing_findings]
    section_text = " ".join([ReportSections(getattr(report, section)).text, *labels])
    return apply_cleaning(replace(report, **{section: section_text}))


def _sample_uniform(seed: int | None, step_count: int) -> Sequence[float | None]:
    """Return one uniform random number for each step. For a greedy row, whose `seed` is None, each is None."""
    if seed is None:
        return [None] * step_count
    return torch.rand(step_count, generator=torch.Generator().manual_seed(seed)).tolist()


def _select_token(scores: np.ndarray, uniform_sample: float | None, temperature: float) -> int:
    """Sample from `scores`, (vocabulary,), by inverse transform, or take the argmax if `uniform_sample` is None."""
    if uniform_sample is None:
        return int(scores.argmax())
    cumulative = np.exp((scores - scores.max()) / temperature).cumsum(dtype=np.float64)
    return int(cumulative.searchsorted(uniform_sample * cumulative[-1], side="right"))
