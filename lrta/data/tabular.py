"""Read a user's table as rows of strings, from CSV, JSON Lines or Parquet."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lrta.data.csv_io import Row, normalize_column_name, read_table
from lrta.errors import InputError
from lrta.storage.io import Location, ensure_local_path, open_text
from lrta.text.section_parser import ParsedReport, split_report
from lrta.text.sections import normalize_section

# The missing-value markers of R, pandas, databases and spreadsheets.
_MISSING_VALUES = {"na", "n/a", "#n/a", "nan", "<na>", "null", r"\n"}
MAX_CELL_CHARACTERS = 32_767  # As in a spreadsheet.


def is_json(path: Location) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson", ".json"))


def read_records(path: Location, required: Sequence[str], optional: Sequence[str]) -> Iterator[tuple[str, Row]]:
    """Yield each row's location, and its text in the `required` columns and in the `optional` columns that it has."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path}: a workbook cannot be read. Save the sheet as CSV UTF-8.")
    columns = [*required, *optional]
    rows: Iterator[tuple[str, dict[str, Any]]]
    if path.suffix.lower() in (".parquet", ".pq"):
        rows = _read_parquet_rows(path, columns)
    else:
        rows = read_json_lines(path) if is_json(path) else read_table(path, required)
    for row_location, row in rows:
        if missing_columns := [name for name in required if name not in row]:
            raise InputError(
                f"{row_location}: has no {missing_columns[0]}. Add it, or rename the column that holds it."
            )
        cells = {name: _convert_to_text(row[name], name, row_location) for name in columns if name in row}
        cells.update((name, "") for name in optional if cells.get(name, "").lower() in _MISSING_VALUES)
        if any(cells.values()):
            yield row_location, cells


def parse_report_columns(row: Row) -> ParsedReport:
    """Take each section from its own column, or else parse it from the `report` column."""
    full_report = split_report(row["report"]) if row.get("report") else ParsedReport("", "", "")
    return ParsedReport(
        findings=normalize_section(row.get("findings", "")) or full_report.findings,
        impression=normalize_section(row.get("impression", "")) or full_report.impression,
        indication=" ".join(row.get("indication", "").split()) or full_report.indication,
    )


def read_json_lines(path: Location) -> Iterator[tuple[str, dict[str, Any]]]:
    with open_text(path) as file:
        for line_number, line in enumerate(file, start=1):
            if not line.strip():
                continue
            row_location = f"{path} line {line_number}"
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise InputError(f"{row_location}: not a JSON object. Write JSON Lines: one object on each line.")
            yield row_location, {normalize_column_name(key): value for key, value in record.items()}


def open_parquet(path: Location) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(ensure_local_path(path))
    except (pa.ArrowException, OSError):
        raise InputError(f"{path}: not a complete Parquet file. Check the path, or download it again.") from None


def _read_parquet_rows(path: Location, columns: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    file = open_parquet(path)
    batches = file.iter_batches(
        columns=[name for name in file.schema_arrow.names if normalize_column_name(name) in columns]
    )
    for row_number, row in enumerate((row for batch in batches for row in batch.to_pylist()), start=1):
        yield f"{path} row {row_number}", {normalize_column_name(name): value for name, value in row.items()}


def _convert_to_text(value: object, name: str, row_location: str) -> str:
    if name == "tags" and isinstance(value, list):
        return "".join(f"{tag};" for tag in value)
    if isinstance(value, list | dict | bytes):
        raise InputError(f"{row_location}: {name} must be text, not a list, an object or bytes.")
    if isinstance(value, str) and len(value) > MAX_CELL_CHARACTERS:
        raise InputError(
            f"{row_location}: {name} has over {MAX_CELL_CHARACTERS:,} characters. Check that it is one value."
        )
    if isinstance(value, float):  # pandas turns a column of ids into floats once one is missing.
        return "" if math.isnan(value) else str(value).removesuffix(".0")
    # Fixed-width exports pad with NUL.
    return "" if value is None else str(value).replace("\0", "").strip()
