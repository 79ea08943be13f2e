"""BLEU, ROUGE-L and CIDEr for all studies at once. They equal pycocoevalcap's, which is many times slower."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, count

import numpy as np
from rapidfuzz.distance import LCSseq
from scipy.sparse import csr_array

from lrta.evaluation.metric import CorpusMetric, Metrics, build_mean_metric, divide_safely

TokenizedTexts = Sequence[list[str]]
_MAX_ORDER = 4
_RECALL_WEIGHT = 1.2**2
_LENGTH_SIGMA = 6.0

# For each n-gram order: the counts in the predictions and in the references, each (studies, distinct n-grams).
NgramCounts = list[tuple[csr_array, csr_array]]


def to_coco_format(texts: TokenizedTexts) -> dict[int, list[str]]:
    return {index: [" ".join(words)] for index, words in enumerate(texts)}


def compute_text_metrics(
    predictions: TokenizedTexts, references: TokenizedTexts, credited: TokenizedTexts | None = None
) -> Metrics:
    """`credited` has the words of each prediction that count towards BLEU's matches and length. By default, all."""
    ngrams = list(_count_ngrams(predictions, references))
    credited_ngrams = ngrams if credited in (None, predictions) else list(_count_ngrams(credited or [], references))
    bigrams = ngrams[1][0]
    return {
        **_build_bleu_metrics(ngrams, credited_ngrams),
        "rouge_l": build_mean_metric(_compute_rouge_l(predictions, references)),
        "cider": build_mean_metric(_compute_cider(ngrams)),
        "distinct_2": len(np.unique(bigrams.indices)) / max(float(bigrams.sum()), 1),
        "distinct_reports": len(set(map(tuple, predictions))) / len(predictions),
    }


def compute_bleu_metrics(predictions: TokenizedTexts, references: TokenizedTexts) -> Metrics:
    ngrams = list(_count_ngrams(predictions, references))
    return _build_bleu_metrics(ngrams, ngrams)


def _count_ngrams(predictions: TokenizedTexts, references: TokenizedTexts) -> Iterator[tuple[csr_array, csr_array]]:
    # pycocoevalcap ignores empty tokens, which R2Gen's tokenization can produce.
    texts = [" ".join(words).split() for words in chain(predictions, references)]
    vocabulary: dict[str, int] = defaultdict(count().__next__)  # Assigns the next id to each new word.
    word_ids = np.fromiter(map(vocabulary.__getitem__, chain.from_iterable(texts)), np.int64)
    text_indices = np.repeat(np.arange(len(texts)), list(map(len, texts)))
    ngram_ids = word_ids
    for offset in range(_MAX_ORDER):  # The offset of an n-gram's last word from its first.
        if offset:
            ngram_ids = np.unique(ngram_ids[:-1] * len(vocabulary) + word_ids[offset:], return_inverse=True)[1]
        is_within_text = text_indices[: len(ngram_ids)] == text_indices[offset:]
        rows = text_indices[offset:][is_within_text]
        columns = ngram_ids[is_within_text]
        counts = csr_array((np.ones(len(rows)), (rows, columns)), shape=(len(texts), ngram_ids.max(initial=0) + 1))
        yield counts[: len(predictions)], counts[len(predictions) :]


def _build_bleu_metrics(ngrams: NgramCounts, credited_ngrams: NgramCounts) -> Metrics:
    lengths = [counts.sum(axis=1) for counts in credited_ngrams[0]]
    match_counts = [predictions.minimum(references).sum(axis=1) for predictions, references in credited_ngrams]
    total_counts = [predictions.sum(axis=1) for predictions, _ in ngrams]
    counts = np.column_stack([*lengths, *match_counts, *total_counts])
    return {f"bleu_{order}": CorpusMetric(counts, partial(_compute_bleu, order)) for order in range(1, _MAX_ORDER + 1)}


def _compute_bleu(order: int, sums: np.ndarray) -> np.ndarray:
    """Apply pycocoevalcap's formula, with its two epsilons.

    sums: (..., 2 + 2 * _MAX_ORDER): prediction length, reference length, matches per order, n-grams per order
    Returns (...).
    """
    precisions = (sums[..., 2 : 2 + order] + 1e-15) / (sums[..., 2 + _MAX_ORDER : 2 + _MAX_ORDER + order] + 1e-9)
    brevity_penalty = np.exp(np.minimum(1 - (sums[..., 1] + 1e-9) / (sums[..., 0] + 1e-15), 0))
    scores: np.ndarray = precisions.prod(axis=-1) ** (1 / order) * brevity_penalty
    return scores


def _compute_rouge_l(predictions: TokenizedTexts, references: TokenizedTexts) -> np.ndarray:
    # pycocoevalcap treats an empty text as one empty token.
    pairs = [
        (prediction or [""], reference or [""]) for prediction, reference in zip(predictions, references, strict=True)
    ]
    lcs_lengths = np.array([LCSseq.similarity(*pair) for pair in pairs])
    precision = lcs_lengths / np.array([len(prediction) for prediction, _ in pairs])
    recall = lcs_lengths / np.array([len(reference) for _, reference in pairs])
    return divide_safely((1 + _RECALL_WEIGHT) * precision * recall, recall + _RECALL_WEIGHT * precision)


def _compute_cider(ngrams: NgramCounts) -> np.ndarray:
    cosines = []
    for predicted_counts, reference_counts in ngrams:
        study_count, ngram_count = reference_counts.shape
        document_frequencies = np.bincount(reference_counts.indices, minlength=ngram_count).clip(min=1)
        idf = np.log(study_count) - np.log(document_frequencies)
        predicted_tfidf = (predicted_counts * idf).tocsr()
        reference_tfidf = (reference_counts * idf).tocsr()
        norms = np.sqrt(
            (predicted_tfidf * predicted_tfidf).sum(axis=1) * (reference_tfidf * reference_tfidf).sum(axis=1)
        )
        clipped_products = (predicted_tfidf.minimum(reference_tfidf) * reference_tfidf).sum(axis=1)
        cosines.append(divide_safely(clipped_products, norms))
    # pycocoevalcap measures length in bigrams.
    predicted_bigrams, reference_bigrams = ngrams[1]
    length_differences = predicted_bigrams.sum(axis=1) - reference_bigrams.sum(axis=1)
    length_penalties = np.exp(-(length_differences**2) / (2 * _LENGTH_SIGMA**2))
    scores: np.ndarray = 10 * np.mean(cosines, axis=0) * length_penalties
    return scores
