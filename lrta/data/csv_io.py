"""Read and write CSV tables, including the dialects that spreadsheets and manual editing produce."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from lrta.errors import InputError
from lrta.storage.io import Location, create_text, open_text

_SEPARATORS = ",;\t|"
_MAX_TITLE_ROWS = 20
# A spreadsheet evaluates a cell with this prefix as a formula. A leading apostrophe escapes it.
_FORMULA_PATTERN = re.compile(r"'*[=+\-@\t\r]")

Row = dict[str, str]


def normalize_column_name(column_name: str) -> str:
    return re.sub(r"[\s_-]+", "_", column_name.strip("\ufeff").strip().lower())


def read_table(path: Location, required_columns: Sequence[str]) -> Iterator[tuple[str, Row]]:
    """Yield each row's location (file and line, for error messages) and its cells by column name."""
    with open_text(path) as file:
        separator, title_row_count, header = _find_header(path, file.read(csv.field_size_limit()), required_columns)
        file.seek(0)
        reader = csv.reader(file, delimiter=separator, strict=True, skipinitialspace=True)
        try:
            for cells in islice(reader, title_row_count + 1, None):
                row_location = f"{path} line {reader.line_num}"
                cells = [_unescape_formula(cell.strip()) for cell in cells]
                if any(cells[len(header) :]):
                    raise InputError(
                        f"{row_location}: more cells than the header has. Quote text that holds {separator!r}."
                    )
                # Concatenated files repeat their header.
                is_header = all(map(str.__eq__, map(normalize_column_name, cells), header))
                if any(cells) and not is_header:
                    yield row_location, dict(zip(header, cells + [""] * len(header), strict=False))
        except csv.Error as error:
            raise InputError(f"{path} line {reader.line_num}: {error}. Check the quotation marks above.") from None


def write_table(path: Location, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with create_text(path) as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(map(_escape_formula, row) for row in rows)


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_PATTERN.match(cell) else cell


def _unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA_PATTERN.match(cell) else cell


def _find_header(path: Location, prefix_text: str, required_columns: Sequence[str]) -> tuple[str, int, list[str]]:
    for separator in _SEPARATORS:
        rows = csv.reader(io.StringIO(prefix_text), delimiter=separator, skipinitialspace=True)
        for title_row_count, cells in enumerate(islice(rows, _MAX_TITLE_ROWS + 1)):
            header = list(map(normalize_column_name, cells))
            if set(required_columns) <= set(header):
                if duplicates := [name for name, count in Counter(header).items() if name and count > 1]:
                    raise InputError(f"{path}: two columns are named {duplicates[0]}. Remove or rename one.")
                return separator, title_row_count, header
    raise InputError(f"{path}: no header row with the columns {', '.join(required_columns)}. Add or rename them.")
