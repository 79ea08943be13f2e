"""Agreement between predicted and reference findings, and the predictions' rates of quality rule violations.

`predicted_labels` and `reference_labels` are boolean arrays of shape (studies, labels).
"""

from collections.abc import Collection, Sequence

import numpy as np

from lrta.evaluation.metric import CorpusMetric, Metrics, build_mean_metric, build_ratio_metric, divide_safely
from lrta.text.denials import IMPORTANT
from lrta.text.labeller import FINDINGS, collect_tag_findings, extract_findings
from lrta.text.quality_rules import QUALITY_RULES, find_omitted_findings
from lrta.text.sections import ReportSections


def build_findings_matrix(reports: Sequence[ReportSections]) -> np.ndarray:
    """Return (reports, findings): True where a finding is present or uncertain."""
    return _encode_multi_hot([extract_findings(report.text) for report in reports])


def compute_micro_f1(predicted_labels: np.ndarray, reference_labels: np.ndarray) -> float:
    true_positive_count = (predicted_labels & reference_labels).sum()
    return float(2 * true_positive_count / max(predicted_labels.sum() + reference_labels.sum(), 1))


def compute_micro_metrics(predicted_labels: np.ndarray, reference_labels: np.ndarray) -> dict[str, CorpusMetric]:
    true_positive_counts = (predicted_labels & reference_labels).sum(axis=1)
    predicted_counts = predicted_labels.sum(axis=1)
    reference_counts = reference_labels.sum(axis=1)
    return {
        "f1": build_ratio_metric(2 * true_positive_counts, predicted_counts + reference_counts),
        "precision": build_ratio_metric(true_positive_counts, predicted_counts),
        "recall": build_ratio_metric(true_positive_counts, reference_counts),
    }


def compute_macro_f1(predicted_labels: np.ndarray, reference_labels: np.ndarray) -> CorpusMetric:
    """Return the mean F1 of the labels that occur in the references or in the predictions."""

    def compute_mean(sums: np.ndarray) -> np.ndarray:
        numerators, denominators = np.split(sums, 2, axis=-1)
        per_label_f1 = divide_safely(numerators, denominators)
        return divide_safely(per_label_f1.sum(axis=-1), (denominators > 0).sum(axis=-1))

    doubled_true_positives = 2.0 * (predicted_labels & reference_labels)
    occurrences = predicted_labels.astype(float) + reference_labels
    return CorpusMetric(np.hstack([doubled_true_positives, occurrences]), compute_mean)


def compute_findings_metrics(predictions: Sequence[ReportSections], references: Sequence[ReportSections]) -> Metrics:
    predicted_labels = build_findings_matrix(predictions)
    reference_labels = build_findings_matrix(references)
    micro_metrics = compute_micro_metrics(predicted_labels, reference_labels)
    # The expected value if the same predictions were randomly permuted among the studies.
    expected_true_positives = (predicted_labels.sum(axis=0) @ reference_labels.sum(axis=0)) / len(reference_labels)
    occurrence_count = predicted_labels.sum() + reference_labels.sum()
    return {
        **{f"findings_{name}": metric for name, metric in micro_metrics.items()},
        "findings_macro_f1": compute_macro_f1(predicted_labels, reference_labels),
        "findings_f1_by_chance": float(2 * expected_true_positives / max(occurrence_count, 1)),
    }


def compute_source_tag_metrics(predictions: Sequence[ReportSections], tags: Sequence[Collection[str]]) -> Metrics:
    """Compute F1 against the source's own tags, such as MeSH, over the findings that occur in `tags`."""
    reference_labels = _encode_multi_hot(list(map(collect_tag_findings, tags)))
    is_tagged = reference_labels.any(axis=0)
    if not is_tagged.any():
        return {}
    predicted_labels = build_findings_matrix(predictions)
    metrics = compute_micro_metrics(predicted_labels[:, is_tagged], reference_labels[:, is_tagged])
    return {"findings_f1_against_source_tags": metrics["f1"]}


def compute_violation_rates(predictions: Sequence[ReportSections]) -> Metrics:
    metrics: Metrics = {
        f"{name}_rate": build_mean_metric([bool(is_violated(report)) for report in predictions])
        for name, is_violated in QUALITY_RULES.items()
    }
    important_findings = [extract_findings(report.findings) & IMPORTANT for report in predictions]
    important_counts = np.array([len(findings) for findings in important_findings])
    if important_counts.any() and any(report.impression for report in predictions):
        omitted_counts = [
            len(find_omitted_findings(findings, extract_findings(report.impression)))
            for findings, report in zip(important_findings, predictions, strict=True)
        ]
        included_counts = important_counts - omitted_counts
        metrics["important_findings_in_impression"] = build_ratio_metric(included_counts, important_counts)
    return metrics


def compute_per_finding_scores(
    predictions: Sequence[ReportSections], references: Sequence[ReportSections]
) -> dict[str, dict[str, float]]:
    predicted_labels = build_findings_matrix(predictions)
    reference_labels = build_findings_matrix(references)
    scores: dict[str, dict[str, float]] = {}
    for index, finding in enumerate(FINDINGS):
        predicted_column = predicted_labels[:, [index]]
        reference_column = reference_labels[:, [index]]
        scores[finding] = {"cases": int(reference_column.sum()), "claims": int(predicted_column.sum())}
        for name, metric in compute_micro_metrics(predicted_column, reference_column).items():
            scores[finding][name] = metric.value
    return scores


def _encode_multi_hot(finding_sets: Sequence[Collection[str]]) -> np.ndarray:
    return np.array([[name in findings for name in FINDINGS] for findings in finding_sets])
