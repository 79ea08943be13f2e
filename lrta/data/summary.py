"""Aggregate statistics of a data set, which identify no study."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from lrta.data.study import SPLITS, Study
from lrta.data.validation import StudyFilterResult
from lrta.errors import format_counts
from lrta.text.labeller import extract_findings

_MAX_DISPLAYED_TAGS = 8


def build_summary(filter_result: StudyFilterResult) -> dict[str, Any]:
    studies = filter_result.valid_studies
    source_tag_counts = Counter(tag for study in studies for tag in study.tags or ())
    tag_counts = source_tag_counts or Counter(
        tag for study in studies for tag in sorted(extract_findings(study.report.text))
    )
    return {
        "studies": len(studies),
        "dropped": dict(Counter(filter_result.dropped.values()).most_common()),
        "skipped_images": filter_result.skipped_images,
        "splits": {split: sum(study.split == split for study in studies) for split in SPLITS},
        "views": dict(Counter(image.view for study in studies for image in study.images)),
        "tags": dict(tag_counts.most_common()),
        "tags_from": "the source" if source_tag_counts else "the reports, by rule",
        "notes": dict(sorted(Counter(note for study in studies for note in study.notes).items())),
        "patients_across_splits": _count_patients_across_splits(studies),
        "duplicates_across_splits": {
            "reports": _count_cross_split_duplicates(
                studies, lambda study: [" ".join(study.report.text.lower().split())]
            ),
            "images": _count_cross_split_duplicates(studies, lambda study: [image.digest for image in study.images]),
        },
    }


def _count_patients_across_splits(studies: list[Study]) -> int:
    pairs = {(study.patient_id, study.split) for study in studies}
    return sum(split_count > 1 for split_count in Counter(patient_id for patient_id, _ in pairs).values())


def _count_cross_split_duplicates(studies: list[Study], get_keys: Callable[[Study], Iterable[str]]) -> int:
    """Count the held-out studies that share a value of `get_keys` with a study of another split."""
    held_out_studies = [study for study in studies if study.split != "train"]
    held_out_keys = {key for study in held_out_studies for key in get_keys(study)}
    splits_by_key = defaultdict(set)
    for study in studies:
        for key in held_out_keys.intersection(get_keys(study)):
            splits_by_key[key].add(study.split)
    return sum(any(len(splits_by_key[key]) > 1 for key in get_keys(study)) for study in held_out_studies)


def format_summary(summary: dict[str, Any]) -> str:
    tags = summary["tags"]
    duplicates = summary["duplicates_across_splits"]
    more_tags = f", and {len(tags) - _MAX_DISPLAYED_TAGS} more" if len(tags) > _MAX_DISPLAYED_TAGS else ""
    leakage_warning = " Shared images inflate scores: check the patient ids." if duplicates["images"] else ""
    # Summaries from earlier releases have neither key.
    extra_lines = [f"\n  studies {note}: {count:,}" for note, count in summary.get("notes", {}).items()]
    if patient_count := summary.get("patients_across_splits"):
        extra_lines.append(f"\n  patients in more than one split, as in RRG24's own splits: {patient_count:,}")
    displayed_tags = dict(islice(tags.items(), _MAX_DISPLAYED_TAGS))
    return (
        f"{summary['studies']:,} studies: {format_counts(summary['splits'])}\n"
        f"  dropped: {format_counts(summary['dropped'])}\n"
        f"  images: {format_counts(summary['views'])}; {summary['skipped_images']:,} unreadable and skipped\n"
        f"  tags, from {summary['tags_from']}: {format_counts(displayed_tags)}{more_tags}\n"
        f"  held-out studies that another split repeats: {duplicates['reports']:,} by report, "
        f"{duplicates['images']:,} by image.{leakage_warning}{''.join(extra_lines)}"
    )
