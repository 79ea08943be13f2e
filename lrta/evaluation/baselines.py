"""Baseline systems that make little or no use of the image. A model must outperform them."""

import math
import random
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from lrta.evaluation.clinical_metrics import build_findings_matrix, compute_micro_f1
from lrta.text.labeller import FINDINGS, extract_findings
from lrta.text.sections import ReportSections, count_ngrams, split_sentences, split_words
from lrta.text.similarity import compute_similarity

_MAX_REFERENCES = 3000
_SENTENCE_POOL_SIZE = 100
_INITIAL_REPORT_COUNT = 200


class ConstantReportBleu:
    """Corpus BLEU-4 of one prediction for all references. A call's cost is independent of the reference count."""

    def __init__(self, references: Sequence[ReportSections]) -> None:
        reference_words = [split_words(report.text) for report in references]
        self._reference_count = len(reference_words)
        self._mean_length = sum(map(len, reference_words)) / len(reference_words)
        # Maps (ngram, occurrence) to the number of references that contain ngram more than `occurrence` times.
        self._document_frequencies = Counter(
            (ngram, occurrence)
            for words in reference_words
            for ngram, count in count_ngrams(words).items()
            for occurrence in range(count)
        )

    def __call__(self, sentences: Sequence[str]) -> float:
        words = split_words(ReportSections(" ".join(sentences)).text)
        if len(words) < 4:
            return 0.0
        match_counts = [0] * 4
        for ngram, count in count_ngrams(words).items():
            match_counts[len(ngram) - 1] += sum(
                self._document_frequencies[ngram, occurrence] for occurrence in range(count)
            )
        precisions = [
            match_count / (self._reference_count * (len(words) - order_index))
            for order_index, match_count in enumerate(match_counts)
        ]
        brevity_penalty = math.exp(min(0, 1 - self._mean_length / len(words)))
        return float(math.prod(precisions) ** 0.25 * brevity_penalty)


def build_constant_report(training_reports: Sequence[ReportSections]) -> ReportSections:
    """Hill-climb on BLEU-4: from the best training report, insert, replace and delete frequent sentences."""
    sample = random.Random(0).sample(list(training_reports), min(len(training_reports), _MAX_REFERENCES))
    compute_bleu = ConstantReportBleu(sample)
    report_counts = Counter(tuple(split_sentences(report.text)) for report in sample)
    sentence_counts = Counter(sentence for report in report_counts.elements() for sentence in report)
    insertions = [(), *((sentence,) for sentence, _ in sentence_counts.most_common(_SENTENCE_POOL_SIZE))]
    best = max((report for report, _ in report_counts.most_common(_INITIAL_REPORT_COUNT)), key=compute_bleu)
    while True:
        neighbors = (
            best[:index] + insertion + best[index + deletion_count :]
            for index in range(len(best) + 1)
            for insertion in insertions
            for deletion_count in (0, 1)
        )
        best_neighbor = max(neighbors, key=compute_bleu)
        if compute_bleu(best_neighbor) <= compute_bleu(best):
            return ReportSections(" ".join(best))
        best = best_neighbor


def build_constant_findings(training_reports: Sequence[ReportSections]) -> ReportSections:
    """Return the list of findings with the highest findings F1 when it is predicted for every study."""
    reference_labels = build_findings_matrix(training_reports)
    indices_by_frequency = np.argsort(-reference_labels.sum(axis=0), kind="stable")
    finding_count = len(indices_by_frequency)
    masks = (np.isin(np.arange(finding_count), indices_by_frequency[:count]) for count in range(1, finding_count + 1))
    best_mask = max(
        masks, key=lambda mask: compute_micro_f1(np.broadcast_to(mask, reference_labels.shape), reference_labels)
    )
    return ReportSections(" ".join(f"{FINDINGS[index].capitalize()}." for index in np.flatnonzero(best_mask)))


def find_nearest_rows(queries: np.ndarray, chunks: Iterable[np.ndarray], but_itself: bool = False) -> np.ndarray:
    """Find each query's nearest neighbour by cosine similarity.

    queries: (queries, dim)
    chunks: each (rows, dim)
    but_itself: the concatenated chunks equal `queries`, and a query must not match its own row
    Returns (queries,): row indices into the concatenated chunks.
    """
    best_similarities = np.full(len(queries), -np.inf)
    nearest_rows = np.zeros(len(queries), dtype=int)
    offset = 0
    for chunk in chunks:
        similarities = queries @ (chunk / np.linalg.norm(chunk, axis=1, keepdims=True)).T
        if but_itself:
            np.fill_diagonal(similarities[offset:], -np.inf)
        chunk_maxima = similarities.max(axis=1)
        nearest_rows = np.where(chunk_maxima > best_similarities, offset + similarities.argmax(axis=1), nearest_rows)
        best_similarities = np.maximum(best_similarities, chunk_maxima)
        offset += len(chunk)
    return nearest_rows


def sample_derangement(count: int, seed: int) -> np.ndarray:
    """Return a random permutation of range(count) without fixed points."""
    cycle = np.random.default_rng(seed).permutation(count)
    permutation = np.empty(count, dtype=int)
    permutation[cycle] = np.roll(cycle, 1)
    return permutation


def compute_agreement(report: ReportSections, reference: ReportSections) -> tuple[int, float]:
    """Return a sort key: true positive findings minus false positives and false negatives, then text similarity."""
    predicted_findings = extract_findings(report.text)
    reference_findings = extract_findings(reference.text)
    findings_score = len(predicted_findings & reference_findings) - len(predicted_findings ^ reference_findings)
    return findings_score, compute_similarity(report, reference)


def select_oracle_candidate(candidates: Sequence[ReportSections], reference: ReportSections) -> int:
    """Return the index of the candidate that agrees best with `reference`: the upper bound for a selector."""
    return max(range(len(candidates)), key=lambda index: compute_agreement(candidates[index], reference))
