"""Text similarity of two reports. It is used for selection and rewards, and is never reported as a score."""

from functools import lru_cache

from rapidfuzz.distance import Indel

from lrta.text.sections import ReportSections, count_ngrams, split_words

_NGRAM_ORDERS = (2, 3, 4)


@lru_cache(maxsize=4096)
def _tokenize_report(report: ReportSections) -> tuple[list[str], frozenset[tuple[tuple[str, ...], int]]]:
    words = split_words(report.text)
    ngram_counts = count_ngrams(words, _NGRAM_ORDERS)
    return words, frozenset((ngram, occurrence) for ngram, count in ngram_counts.items() for occurrence in range(count))


def compute_similarity(report: ReportSections, other: ReportSections) -> float:
    """Return a value from 0 to 1: the mean of the word-level Indel similarity and the n-gram overlap."""
    words, ngrams = _tokenize_report(report)
    other_words, other_ngrams = _tokenize_report(other)
    ngram_overlap = len(ngrams & other_ngrams) / max(len(ngrams), len(other_ngrams), 1)
    return (Indel.normalized_similarity(words, other_words) + ngram_overlap) / 2
