"""Paired significance tests between two systems on the same studies."""

import numpy as np

from lrta.evaluation.metric import CorpusMetric, Metrics, Scores, bootstrap_metrics, compute_interval, compute_values


def run_paired_bootstrap(first: Metrics, second: Metrics) -> dict[str, Scores]:
    """Return a row for every score of either system. `p` is one-tailed, with the null hypothesis first <= second.

    Only a score that is a CorpusMetric in both systems gets a confidence interval and `p`.
    """
    first_samples = bootstrap_metrics(first)
    second_samples = bootstrap_metrics(second)
    first_values = compute_values(first)
    second_values = compute_values(second)
    rows = {}
    for name in first_values | second_values:
        row = {}
        if name in first_values:
            row["first"] = first_values[name]
        if name in second_values:
            row["second"] = second_values[name]
        if name in first_values and name in second_values:
            row["difference"] = first_values[name] - second_values[name]
        if name in first_samples and name in second_samples:
            differences = first_samples[name] - second_samples[name]
            row["low"], row["high"] = compute_interval(differences)
            row["p"] = float(((differences <= 0).sum() + 1) / (len(differences) + 1))
        rows[name] = row
    return rows


def run_t_test(first: CorpusMetric, second: CorpusMetric) -> Scores:
    """Run the LRTA paper's one-tailed t-test, here on paired per-study values."""
    from scipy.stats import ttest_1samp

    differences = np.nan_to_num(first.per_study_values) - np.nan_to_num(second.per_study_values)
    if len(differences) < 2 or not differences.std():
        return {"t": 0.0, "p": 1.0}
    result = ttest_1samp(differences, 0, alternative="greater")
    return {"t": float(result.statistic), "p": float(result.pvalue)}
