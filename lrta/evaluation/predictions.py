"""Files of predictions and references: CSV or JSON Lines, by study id."""

import json
from collections.abc import Iterable
from contextlib import suppress

from lrta.data.csv_io import write_table
from lrta.data.tabular import is_json, parse_report_columns, read_records
from lrta.errors import InputError
from lrta.storage.io import Location, create_text
from lrta.text.sections import ReportSections

_COLUMNS = ["study_id", "findings", "impression"]
# Names of the study id column in published predictions. The first one that a file contains is used.
_ID_COLUMNS = ("study_id", "dicom_id", "id")


def write_predictions(path: Location, predictions: Iterable[tuple[str, ReportSections]]) -> None:
    rows = ([study_id, report.findings, report.impression] for study_id, report in predictions)
    if is_json(path):
        with create_text(path) as file:
            file.writelines(json.dumps(dict(zip(_COLUMNS, row, strict=True))) + "\n" for row in rows)
    else:
        write_table(path, _COLUMNS, rows)


def read_predictions(path: Location) -> dict[str, ReportSections]:
    reports: dict[str, ReportSections] = {}
    has_sections = False
    id_column = _detect_id_column(path)
    for row_location, row in read_records(path, [id_column], [*_COLUMNS[1:], "report"]):
        if not (study_id := row[id_column]):
            raise InputError(f"{row_location}: {id_column} is empty. Fill it in.")
        if study_id in reports:
            raise InputError(f"{row_location}: study {study_id[:60]!r} has a report already. Keep one for each study.")
        has_sections |= len(row) > 1
        reports[study_id] = ReportSections(*parse_report_columns(row)[:2])
    if not has_sections:
        raise InputError(f"{path}: no reports. It needs rows with a findings, an impression or a report column.")
    return reports


def _detect_id_column(path: Location) -> str:
    for name in _ID_COLUMNS:
        with suppress(InputError):
            next(read_records(path, [name], []), None)
            return name
    return _ID_COLUMNS[0]
