"""A metric as a function of sums over studies, from which its per-study values and its bootstrap are derived."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lrta.utils import split_into_chunks

RESAMPLE_COUNT = 1000
_RESAMPLE_BATCH_SIZE = 100

Scores = dict[str, float]


@dataclass(frozen=True)
class CorpusMetric:
    counts: np.ndarray  # (studies, terms)
    formula: Callable[[np.ndarray], np.ndarray]  # Maps (..., terms) to (...).

    @property
    def value(self) -> float:
        return float(self.formula(self.counts.sum(axis=0)))

    @property
    def per_study_values(self) -> np.ndarray:
        """(studies,): NaN for a study whose counts are all zero."""
        return np.where(self.counts.any(axis=1), self.formula(self.counts), np.nan)

    def expand_to_studies(self, study_indices: Sequence[int], study_count: int) -> "CorpusMetric":
        """Return this metric over `study_count` studies, with zero counts outside `study_indices`."""
        counts = np.zeros((study_count, self.counts.shape[1]))
        counts[list(study_indices)] = self.counts
        return replace(self, counts=counts)


# A float is a score that is not a function of sums over studies, so it has no confidence interval.
Metrics = dict[str, CorpusMetric | float]


def divide_safely(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.maximum(denominator, 1e-12)


def build_ratio_metric(
    numerator: Sequence[float] | np.ndarray, denominator: Sequence[float] | np.ndarray
) -> CorpusMetric:
    return CorpusMetric(
        np.column_stack([numerator, denominator]).astype(float), lambda sums: divide_safely(sums[..., 0], sums[..., 1])
    )


def build_mean_metric(values: Sequence[float] | np.ndarray) -> CorpusMetric:
    return build_ratio_metric(values, np.ones(len(values)))


def compute_values(metrics: Mapping[str, CorpusMetric | float]) -> Scores:
    return {name: metric.value if isinstance(metric, CorpusMetric) else metric for name, metric in metrics.items()}


def bootstrap_metrics(metrics: Mapping[str, CorpusMetric | float]) -> dict[str, np.ndarray]:
    """Return (RESAMPLE_COUNT,) values for each CorpusMetric. The shared resamples depend only on the study count."""
    corpus_metrics = {name: metric for name, metric in metrics.items() if isinstance(metric, CorpusMetric)}
    samples: dict[str, list[np.ndarray]] = {name: [] for name in corpus_metrics}
    study_count = len(next(iter(corpus_metrics.values())).counts)
    for weights in _sample_bootstrap_weights(study_count):
        for name, metric in corpus_metrics.items():
            samples[name].append(metric.formula(weights @ metric.counts))
    return {name: np.concatenate(batches) for name, batches in samples.items()}


def compute_interval(samples: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(samples, [2.5, 97.5])
    return float(low), float(high)


def compute_confidence_intervals(metrics: Mapping[str, CorpusMetric | float]) -> Scores:
    """Return each score, then the bounds of its 95% confidence interval as `NAME_low` and `NAME_high`."""
    scores = compute_values(metrics)
    for name, samples in bootstrap_metrics(metrics).items():
        scores[f"{name}_low"], scores[f"{name}_high"] = compute_interval(samples)
    return scores


def _sample_bootstrap_weights(study_count: int) -> Iterator[np.ndarray]:
    """Yield batches of shape (resamples, studies): how often each resample contains each study."""
    rng = np.random.default_rng(0)
    for batch in split_into_chunks(range(RESAMPLE_COUNT), _RESAMPLE_BATCH_SIZE):
        weights = [np.bincount(rng.integers(study_count, size=study_count), minlength=study_count) for _ in batch]
        yield np.array(weights, float)
