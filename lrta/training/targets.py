"""A study's training targets: its tags and its cleaned report."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np

from lrta.data.study import Study
from lrta.errors import InputError
from lrta.settings import TaggerSettings
from lrta.text.cleaning import clean_report
from lrta.text.labeller import extract_findings
from lrta.text.labeller_fit import is_labeller_applicable
from lrta.text.privacy import find_shared_items
from lrta.text.rewriting import rewrite_sentence
from lrta.text.sections import ReportSections, split_sentences

LabelSource = Literal["source", "report"]
# Below this, one finding would be split between two tags: the source's name and the labeller's.
_MIN_TAGGED_FRACTION = 0.9


def select_label_source(settings: TaggerSettings, training: Sequence[Study]) -> LabelSource:
    if settings.labels == "auto":
        tagged = [study.tags for study in training if study.tags is not None]
        return "source" if any(tagged) and len(tagged) >= _MIN_TAGGED_FRACTION * len(training) else "report"
    return settings.labels


def get_reference_tags(study: Study, label_source: LabelSource) -> list[str]:
    if label_source == "source" and study.tags is not None:
        return study.tags
    return sorted(extract_findings(study.report.text))


def find_frequent_tags(settings: TaggerSettings, training: Sequence[Study]) -> list[str]:
    label_source = select_label_source(settings, training)
    if label_source == "report" and not is_labeller_applicable([study.report for study in training]):
        raise InputError(
            "Tags cannot be read from these reports: the labeller knows only English chest X-ray reports. "
            "Give the studies a tags column, and set tagger.labels=source."
        )
    counts = Counter(tag for study in training for tag in get_reference_tags(study, label_source))
    shared_tags = find_shared_items((study.patient_id, get_reference_tags(study, label_source)) for study in training)
    tags = sorted(tag for tag in shared_tags if counts[tag] >= settings.min_studies)
    if not tags:
        raise InputError(
            f"No tag occurs in {settings.min_studies} training studies of several patients. "
            "Add studies with findings, or lower tagger.min_studies."
        )
    return tags


def build_tag_matrix(tags: list[str], studies: Sequence[Study], label_source: LabelSource) -> np.ndarray:
    return np.array([np.isin(tags, get_reference_tags(study, label_source)) for study in studies])


def build_target_report(study: Study, clean: bool) -> ReportSections:
    """Remove list numbers and, if `clean`, content that no image can verify. Scoring uses the original report."""
    sections = []
    for text in (study.findings, study.impression):
        sentences = [rewrite_sentence(sentence) if clean else sentence for sentence in split_sentences(text)]
        sections.append(" ".join(ReportSections(sentence).text for sentence in sentences))
    report = ReportSections(*sections)
    return clean_report(report) if clean else report


def find_required_sections(training: Sequence[Study]) -> tuple[str, ...]:
    """Return the sections that more than half of the training studies have."""
    sections = ("findings", "impression")
    return tuple(name for name in sections if sum(bool(getattr(study, name)) for study in training) > len(training) / 2)
