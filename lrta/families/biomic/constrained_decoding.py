"""LRTA's constrained decoding, which states exactly the findings that the tagger predicted.

The model is trained to prefix each abnormal sentence with a cue token for each of its findings. So cue tokens
that the tags do not support are masked, and a section cannot end while a supported finding is pending.
"""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import torch

from lrta.families.biomic.model import BiomicModel
from lrta.families.biomic.speculative_decoding import SpeculativeBartDecoder
from lrta.families.biomic.tokenizer import END, IMPRESSION, ReportTokenizer
from lrta.inference.sampling import Candidate, DecodingConfig, SampleRequest, decode_sequences, postprocess_report
from lrta.models.vision.features import ViewPairFeatures
from lrta.text.cleaning import is_allowed
from lrta.text.labeller import collect_tag_findings, extract_findings
from lrta.text.quality_rules import extract_lateralized_findings, extract_negated_findings, find_omitted_findings
from lrta.text.repetition import has_stutter
from lrta.text.sections import ReportSections
from lrta.utils import split_into_chunks

_MAX_BATCH_SIZE = 128
_MAX_ATTEMPTS_PER_FINDING = 2
# After this many dropped sentences, a section states only its pending findings, and ends.
_MAX_DROPPED_SENTENCES = 3
# At this probability the findings may end before `min_sentences`: a further sentence would be invented text.
_CONFIDENT_END_LOG_PROBABILITY = np.log(0.9)


class FindingConstraint:
    def __init__(self, tokenizer: ReportTokenizer, expected_findings: frozenset[str], config: DecodingConfig) -> None:
        self._tokenizer = tokenizer
        self._expected_findings = expected_findings
        self._config = config
        self.tokens: list[int] = []
        self._sections: list[list[str]] = [[]]
        self._sentence: list[int] = []  # The current sentence: its cue tokens, then its text tokens.
        self._dropped_first_tokens: list[int] = []  # Of the current section's dropped sentences.
        self._attempt_counts: Counter[int] = Counter()

    @property
    def report(self) -> ReportSections:
        accepted = ReportSections(*map(" ".join, self._sections))
        # If no sentence was accepted, as with a model that never ends one, fall back to the raw tokens.
        report = accepted if accepted.text else self._tokenizer.decode(self.tokens)
        return postprocess_report(report, self._expected_findings, self._config)

    def process_logits(self, scores: np.ndarray) -> None:
        """scores: (vocabulary,) log-probabilities of the next token, modified in place."""
        first_text_id = self._tokenizer.first_text_id
        if self._sentence and self._sentence[-1] >= first_text_id:
            scores[:first_text_id] = -np.inf
            return
        end_token_id = IMPRESSION if len(self._sections) == 1 else END
        allowed_cue_ids = [
            cue for cue in self._get_available_cue_ids(self._expected_findings) if cue not in self._sentence
        ]
        pending_cue_ids = [
            cue for cue in self._get_available_cue_ids(self._get_pending_findings()) if cue in allowed_cue_ids
        ]
        special_scores = scores[:first_text_id].copy()
        scores[:first_text_id] = -np.inf
        scores[allowed_cue_ids] = special_scores[allowed_cue_ids]
        scores[self._tokenizer.continuation_ids] = -np.inf
        if self._sentence:
            return
        scores[self._dropped_first_tokens] = -np.inf
        is_drop_limit_reached = len(self._dropped_first_tokens) >= _MAX_DROPPED_SENTENCES
        if is_drop_limit_reached:
            scores[:] = -np.inf
        if pending_cue_ids:  # Move the end-of-section probability to the most likely pending cue token.
            cue = pending_cue_ids[int(special_scores[pending_cue_ids].argmax())]
            scores[cue] = np.logaddexp(special_scores[cue], special_scores[end_token_id])
        elif is_drop_limit_reached or self._has_enough_sentences(special_scores[end_token_id]):
            scores[end_token_id] = special_scores[end_token_id]

    def add(self, token: int) -> bool:
        self.tokens.append(token)
        if token == IMPRESSION:
            self._sections.append([])
            self._dropped_first_tokens = []
            self._attempt_counts = Counter()
        elif token != END:
            self._sentence.append(token)
            if self._tokenizer.ends_sentence(self._sentence):
                self._finish_sentence()
        return token != END

    def _finish_sentence(self) -> None:
        text = self._tokenizer.decode(self._sentence).findings
        clean = self._config.clean
        previous_sentences = self._sections[-1]
        if lateralized_findings := extract_lateralized_findings(text):
            is_repeated = lateralized_findings <= extract_lateralized_findings(" ".join(previous_sentences))
        else:
            is_repeated = text in previous_sentences
        if (
            not is_repeated
            and not has_stutter(text)
            and is_allowed(text, self._expected_findings, clean)
            and not (clean and extract_negated_findings(text) & self._expected_findings)
        ):
            self._sections[-1].append(text)
        elif self._sentence[0] >= self._tokenizer.first_text_id:
            self._dropped_first_tokens.append(self._sentence[0])
        self._attempt_counts.update(self._sentence)
        self._sentence = []

    def _get_available_cue_ids(self, findings: frozenset[str]) -> list[int]:
        """Return the cue ids of the `findings` that this section has not stated and that have attempts left."""
        cues = self._tokenizer.get_cue_ids(findings - extract_findings(" ".join(self._sections[-1])))
        return [cue for cue in cues if self._attempt_counts[cue] < _MAX_ATTEMPTS_PER_FINDING]

    def _get_pending_findings(self) -> frozenset[str]:
        stated_findings = [extract_findings(" ".join(section)) for section in self._sections]
        if len(stated_findings) == 1:
            return self._expected_findings if self._is_section_active("findings") else frozenset()
        if not self._is_section_active("impression"):
            return frozenset()
        return (self._expected_findings - stated_findings[0]) | find_omitted_findings(*stated_findings)

    def _is_section_active(self, section: str) -> bool:
        return section in self._config.required_sections or bool(self._sections[-1])

    def _has_enough_sentences(self, end_log_probability: float) -> bool:
        sentence_count = len(self._sections[-1])
        if sentence_count and end_log_probability >= _CONFIDENT_END_LOG_PROBABILITY:
            return True
        return sentence_count >= self._get_min_sentence_count()

    def _get_min_sentence_count(self) -> int:
        if len(self._sections) == 1:
            return max(self._config.min_sentences, 1) if "findings" in self._config.required_sections else 0
        return 1 if "impression" in self._config.required_sections else 0


@torch.no_grad()
def generate_sequences(
    model: BiomicModel,
    pairs: ViewPairFeatures,
    tags: Sequence[Collection[str]],
    requests: Sequence[SampleRequest],
    config: DecodingConfig,
) -> list[tuple[FindingConstraint, float]]:
    """Return each request's finished constraint and mean log-probability. `tags` has one entry per pair."""
    encoded = model.encode(pairs, model.encode_tags(tags))
    sequences: list[tuple[FindingConstraint, float]] = []
    for chunk in split_into_chunks(requests, _MAX_BATCH_SIZE):
        constraints = [
            FindingConstraint(model.vocabulary, collect_tag_findings(tags[request.pair]), config) for request in chunk
        ]
        decoder = SpeculativeBartDecoder(model, encoded, [request.pair for request in chunk], config.max_tokens)
        log_probabilities = decode_sequences(decoder, constraints, [request.seed for request in chunk], config)
        sequences += zip(constraints, log_probabilities, strict=True)
    return sequences


def generate_candidates(
    model: BiomicModel,
    pairs: ViewPairFeatures,
    tags: Sequence[Collection[str]],
    requests: Sequence[SampleRequest],
    config: DecodingConfig,
) -> list[Candidate]:
    return [
        Candidate(constraint.report, mean_log_probability)
        for constraint, mean_log_probability in generate_sequences(model, pairs, tags, requests, config)
    ]
