"""A user's own CSV, JSON Lines or Parquet table, with one row per image."""

import os
import re

from lrta.data.csv_io import Row
from lrta.data.sources.field_parsers import parse_split, parse_tags, parse_view
from lrta.data.sources.merging import merge_images
from lrta.data.sources.path_resolver import ImagePathResolver
from lrta.data.sources.source_directory import SourceDirectory
from lrta.data.study import Study, StudyImage
from lrta.data.tabular import parse_report_columns, read_records
from lrta.errors import InputError
from lrta.storage.io import Location
from lrta.text.section_parser import describe_omitted_readings

_TEXT_COLUMNS = ["patient_id", "findings", "impression", "indication", "time"]
_WINDOWS_ROOT = re.compile(r"[A-Za-z]:/|//")
_SCIENTIFIC_NOTATION = re.compile(r"\d(?:[.,]\d+)?[eE]\+\d\d")


def read_studies(source_directory: SourceDirectory) -> list[Study]:
    table = source_directory.marker
    rows = list(read_records(table, ["study_id", "image"], [*_TEXT_COLUMNS, "report", "view", "tags", "split"]))
    tag_cells = "".join(row.get("tags", "") for _, row in rows)
    # If tags are separated by ; or |, a comma is part of a tag, as in "Aorta, Thoracic".
    separators = ";|" if re.search("[;|]", tag_cells) else ","
    resolver = _TablePathResolver(table.parent)
    studies: dict[str, Study] = {}
    for row_location, row in rows:
        if not row["study_id"]:
            raise InputError(f"{row_location}: study_id is empty. Fill it in on every row.")
        _check_ids(row, row_location)
        study = studies.setdefault(row["study_id"], Study(row["study_id"], "", tags=[] if tag_cells else None))
        parsed_fields = {
            "tags": parse_tags(row.get("tags", ""), separators),
            "split": parse_split(row.get("split", ""), row_location),
        }
        # A study's values may appear on one of its rows or on all of them.
        for name, value in (_parse_text_fields(row) | parsed_fields).items():
            if value and getattr(study, name) and getattr(study, name) != value:
                raise InputError(
                    f"{row_location}: {name} differs from an earlier row of the same study. Make them agree."
                )
            if value:
                setattr(study, name, value)
        if row.get("report"):
            study.notes |= describe_omitted_readings(row["report"])
        if row["image"]:
            study.images.append(
                StudyImage(resolver.resolve(row["image"], row_location), parse_view(row.get("view", ""), row_location))
            )
    for study in studies.values():
        merge_images(study)
    _check_splits(list(studies.values()), table)
    return list(studies.values())


def _check_ids(row: Row, row_location: str) -> None:
    """Reject ids that a spreadsheet rounded, as in 1.23457E+11: that merges different ids and changes their hashes."""
    for name in ("study_id", "patient_id"):
        if _SCIENTIFIC_NOTATION.fullmatch(row.get(name, "")):
            raise InputError(
                f"{row_location}: {name} is in scientific notation, so digits may be lost. "
                "Export the table again, with that column formatted as text."
            )


def _parse_text_fields(row: Row) -> dict[str, str]:
    return {name: " ".join(row.get(name, "").split()) for name in _TEXT_COLUMNS} | parse_report_columns(row)._asdict()


class _TablePathResolver:
    def __init__(self, directory: Location) -> None:
        self._directory = directory
        self._resolver = ImagePathResolver([directory])
        self._windows_paths_by_file: dict[str, str] = {}

    def resolve(self, cell: str, row_location: str) -> str:
        """Resolve an image path. A Windows path resolves to its longest suffix that exists in the table's directory."""
        path = os.path.expanduser(cell.strip('"').replace("\\", "/"))
        if not _WINDOWS_ROOT.match(path) or os.path.isfile(path):
            return self._resolver.resolve(path)
        components = [component for component in path.split("/") if component]
        suffixes = ("/".join(components[start:]) for start in range(1, len(components)))
        matches = (self._resolver.find_file(suffix) for suffix in suffixes)
        resolved_path = next((match for match in matches if match), path)
        if self._windows_paths_by_file.setdefault(resolved_path, path.lower()) != path.lower():
            raise InputError(
                f"{row_location}: two Windows paths lead to one file here. Make them relative to {self._directory}."
            )
        return resolved_path


def _check_splits(studies: list[Study], table: Location) -> None:
    missing_count = sum(study.split is None for study in studies)
    if 0 < missing_count < len(studies):
        raise InputError(f"{table}: {missing_count} studies have no split. Give every study one, or none.")
    identified_studies = [study for study in studies if study.patient_id]
    patient_split_pairs = {(study.patient_id, study.split) for study in identified_studies}
    if len(patient_split_pairs) > len({study.patient_id for study in identified_studies}):
        raise InputError(
            f"{table}: a patient has studies in two splits, which would inflate the scores. "
            "Move them into one, or remove the split column."
        )
