"""Parse the views, splits, tags and patient ids of the source formats."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

from lrta.data.csv_io import normalize_column_name
from lrta.data.study import Split
from lrta.errors import InputError
from lrta.images.views import View
from lrta.text.sections import normalize_section

_VIEW_ALIASES: dict[str, View | None] = {
    **dict.fromkeys(["frontal", "front", "pa", "ap", "posteroanterior", "anteroposterior"], "frontal"),
    **dict.fromkeys(["lateral", "lat", "l", "ll", "rl"], "lateral"),
    **dict.fromkeys(["unknown", "unk", "other", "none"]),
}
_SPLIT_ALIASES: dict[str, Split] = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "validate", "valid", "val", "dev"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_QUALIFIED_TAGS = {("lung", "hyperdistention"): "hyperinflation", ("cardiac shadow", "enlarged"): "cardiomegaly"}
_IGNORED_TAGS = {"", "normal", "none", "no finding", "no indexing"}
_CHEXPERT_TAGS = {
    normalize_column_name(tag): tag
    for tag in (
        *("atelectasis", "cardiomegaly", "consolidation", "edema", "enlarged cardiomediastinum", "fracture"),
        *("lung lesion", "lung opacity", "pleural effusion", "pleural other", "pneumonia", "pneumothorax"),
        "support devices",
    )
}
_PATIENT_ID_PATTERNS = {
    "mimic": re.compile(r"\bp(\d{8})\b"),
    "chexpert": re.compile(r"\bpatient0*(\d+)"),
    "bimcv": re.compile(r"\bsub-(S\d+)"),
    "openi": re.compile(r"\bCXR(\d+)_"),
}


def match_view(cell: str) -> View | None:
    """Return the view for a cell such as `PA`, `AP supine` or `XTABLE LATERAL`. None means: classify from pixels."""
    views = {_VIEW_ALIASES.get(word) for word in _split_words(cell)} - {None}
    return views.pop() if len(views) == 1 else None


def parse_view(cell: str, row_location: str) -> View | None:
    if _split_words(cell) and _VIEW_ALIASES.keys().isdisjoint(_split_words(cell)):
        raise InputError(
            f"{row_location}: the view is not PA, AP, frontal, LL or lateral. Correct it or leave it empty."
        )
    return match_view(cell)


def parse_split(cell: str, row_location: str) -> Split | None:
    if cell and cell.lower() not in _SPLIT_ALIASES:
        raise InputError(f"{row_location}: the split is not train, validation or test. Correct it.")
    return _SPLIT_ALIASES.get(cell.lower())


def parse_tags(cell: str, separators: str = ";|") -> list[str]:
    # pandas writes a list as ['one', 'two'].
    quoted_tags = re.findall(r"""['"]([^'"]*)['"]""", cell) if cell.startswith("[") else None
    tags = re.split(f"[{separators}]", cell) if quoted_tags is None else quoted_tags
    return sorted({tag.strip().lower() for tag in tags} - _IGNORED_TAGS)


def normalize_openi_section(text: str) -> str:
    """A text without line breaks keeps its spacing, on which Open-i's data set keys and published scores depend."""
    return normalize_section(text) if len(text.splitlines()) > 1 else text


def parse_mesh_tags(terms: Iterable[str]) -> list[str]:
    """Convert MeSH terms, such as Cardiomegaly/mild (heading/qualifier), to tags. Some tags come from a qualifier."""
    headings = []
    for term in terms:
        heading, *qualifiers = [component.strip().lower() for component in term.split("/")]
        headings += [heading, *(_QUALIFIED_TAGS.get((heading, qualifier), "") for qualifier in qualifiers)]
    return parse_tags(";".join(headings))


def parse_chexpert_tags(row: Mapping[str, object]) -> list[str]:
    """Return the present (1) and uncertain (-1) findings among a row's CheXpert label columns."""
    return [tag for column, tag in _CHEXPERT_TAGS.items() if str(row.get(column)) in ("1", "1.0", "-1", "-1.0")]


def extract_patient_id(path: str) -> str:
    """Return the patient id in a published image path. It is the same in every format that contains the image."""
    for dataset_name, pattern in _PATIENT_ID_PATTERNS.items():
        if match := pattern.search(path):
            return f"{dataset_name} {match[1]}"
    return ""


def _split_words(cell: str) -> list[str]:
    return re.findall("[a-z0-9]+", unicodedata.normalize("NFKC", cell).lower().replace(".", ""))
