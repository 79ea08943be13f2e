"""Conditions under which scores would mislead. Each gives a warning that quotes no report."""

from collections import Counter
from collections.abc import Sequence

from lrta.text.labeller_fit import is_labeller_applicable
from lrta.text.quality_rules import has_repetition
from lrta.text.sections import ReportSections, split_words

_MIN_DISTINCT_FRACTION = 0.05


def diagnose_references(references: Sequence[ReportSections]) -> list[str]:
    if is_labeller_applicable(references):
        return []
    return [
        "The labeller does not fit these references: it reads only English chest X-ray reports. "
        "The findings scores and the English fault rates are not valid; read the text scores."
    ]


def diagnose_predictions(predictions: Sequence[ReportSections], references: Sequence[ReportSections]) -> list[str]:
    warnings = []
    if collapse := _describe_collapse(predictions, references):
        warnings.append(f"{collapse}, so they can hardly follow the images.")
    if looping_count := sum(map(has_repetition, predictions)):
        warnings.append(f"{looping_count:,} of {len(predictions):,} reports loop: they repeat a word or a sentence.")
    if is_labeller_applicable(references) and not is_labeller_applicable(predictions):
        warnings.append("The labeller does not fit the predictions: most are not English chest X-ray reports.")
    return warnings


def _describe_collapse(predictions: Sequence[ReportSections], references: Sequence[ReportSections]) -> str | None:
    counts = _count_texts(predictions)
    total = len(predictions)
    largest_count = max(counts.values())
    if total > 1 and largest_count == total:
        return f"All {total:,} reports are the same"
    if len(counts) < _MIN_DISTINCT_FRACTION * total:
        return f"There are only {len(counts)} distinct reports among {total:,}"
    # References can share a template too, and then so may the predictions.
    if largest_count > total / 2 and largest_count > 2 * max(_count_texts(references).values()):
        return f"{largest_count:,} of {total:,} reports are the same"
    return None


def _count_texts(reports: Sequence[ReportSections]) -> Counter[tuple[str, ...]]:
    return Counter(tuple(split_words(report.text)) for report in reports)
