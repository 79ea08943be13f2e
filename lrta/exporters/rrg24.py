"""Predictions in the RRG24 challenge's submission format: a text file for each section, one report on each line."""

from collections.abc import Mapping

from lrta.data.sources import detect_source_format, rrg24
from lrta.errors import InputError
from lrta.storage.io import Location
from lrta.storage.output_files import OutputFiles
from lrta.text.sections import ReportSections

_SECTION_FILES = {"findings": "findings.txt", "impression": "impression.txt"}


def write_submission(
    predictions: Mapping[str, ReportSections], source: Location, output_directory: Location, replace: bool = False
) -> dict[str, int]:
    """Write a line for each test row that has the section, in row order, and return the line counts."""
    source_format, source_directory = detect_source_format(source)[0]
    test_studies = []
    if source_format is rrg24:
        test_studies = [study for study in source_format.read_studies(source_directory) if study.split == "test"]
    if not any(study.study_id in predictions for study in test_studies):
        raise InputError(f"{source}: no RRG24 test row has a prediction. Run `lrta predict` on this same directory.")
    counts: dict[str, int] = {}
    with OutputFiles("submission", output_directory, list(_SECTION_FILES.values()), replace).write() as directory:
        for section, file_name in _SECTION_FILES.items():
            # A study without a prediction gets an empty line, so that later lines stay aligned with their references.
            reports = [
                predictions.get(study.study_id, ReportSections()) for study in test_studies if getattr(study, section)
            ]
            lines = [" ".join(getattr(report, section).split()) for report in reports]
            (directory / file_name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
            counts |= {f"lines in {file_name}": len(lines), f"empty in {file_name}": lines.count("")}
    return counts
