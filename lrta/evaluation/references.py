"""Which studies are scored, and the check that every one has exactly one prediction."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from lrta.data.dataset import read_studies
from lrta.data.sources import is_source
from lrta.data.study import Study
from lrta.data.tabular import read_records
from lrta.errors import InputError
from lrta.evaluation.predictions import read_predictions
from lrta.storage.io import Location, resolve_path
from lrta.text.sections import ReportSections, split_words

_MAX_LISTED_IDS = 5


@dataclass(frozen=True)
class ReferenceSet:
    scored_studies: list[Study]
    others: list[Study] = field(default_factory=list)  # Of other splits, or outside the cohort.

    def match(self, predictions: Mapping[str, ReportSections], name: object) -> list[ReportSections]:
        """Return each scored study's prediction. All are required: omitting hard studies would inflate the scores."""
        known_ids = {study.study_id for study in self.scored_studies + self.others}
        if unknown_ids := [study_id for study_id in predictions if study_id not in known_ids]:
            raise InputError(
                f"{name}: {_format_study_ids(unknown_ids)} not among the references. "
                "Check that the two belong together."
            )
        if missing_ids := [study.study_id for study in self.scored_studies if study.study_id not in predictions]:
            raise InputError(
                f"{name}: {_format_study_ids(missing_ids)} without a prediction. Predict them, "
                "name a cohort with --studies, or score against the prepared data set, "
                "which leaves out unusable studies."
            )
        return [predictions[study.study_id] for study in self.scored_studies]


def read_references(path: Location, cohort: str | None = None) -> ReferenceSet:
    """Read every report of a file in the predictions format, or the test split of a source or data set."""
    if is_source(path):
        studies = read_studies([path])
        scored = [study for study in studies if study.split == "test" and not study.fault and study.report.text]
    else:
        reports = read_predictions(path)
        studies = [Study(study_id, "", [], report.findings, report.impression) for study_id, report in reports.items()]
        scored = studies
    scored = filter_by_cohort(scored, cohort)
    if not any(split_words(study.report.text) for study in scored):
        raise InputError(f"{path}: holds no report to score against. Check the file, or the source's test split.")
    scored_ids = {study.study_id for study in scored}
    return ReferenceSet(scored, [study for study in studies if study.study_id not in scored_ids])


def filter_by_cohort(studies: list[Study], cohort: str | None) -> list[Study]:
    if cohort is None:
        return studies
    cohort_ids = {row["study_id"] for _, row in read_records(resolve_path(cohort), ["study_id"], [])}
    if unknown_ids := sorted(cohort_ids - {study.study_id for study in studies}):
        raise InputError(
            f"{cohort}: {_format_study_ids(unknown_ids)} not among the test studies. Remove them, or check the data."
        )
    if len(cohort_ids) < 2:
        raise InputError(f"{cohort}: names fewer than two studies. Add some.")
    return [study for study in studies if study.study_id in cohort_ids]


def get_source_tags(studies: list[Study]) -> list[list[str]] | None:
    tags = [study.tags for study in studies if study.tags is not None]
    return tags if len(tags) == len(studies) else None


def _format_study_ids(study_ids: Collection[str]) -> str:
    listed_ids = ", ".join(ascii(study_id)[1:-1][:60] for study_id in list(study_ids)[:_MAX_LISTED_IDS])
    if len(study_ids) > _MAX_LISTED_IDS:
        listed_ids += ", ..."
    noun = "study" if len(study_ids) == 1 else "studies"
    return f"{len(study_ids):,} {noun} ({listed_ids})"
