"""A prepared data set: one Parquet table of studies, and a record of the dropped studies."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lrta.data.csv_io import write_table
from lrta.data.relocation import UNPACKED, build_path_relocator
from lrta.data.sources import SourceOptions, list_box_files, read_sources
from lrta.data.sources.boxes import RegionBox
from lrta.data.splits import assign_splits
from lrta.data.study import Split, Study, StudyImage
from lrta.data.summary import build_summary
from lrta.data.tabular import open_parquet
from lrta.data.validation import StudyFilterResult
from lrta.errors import InputError
from lrta.storage.fingerprint import compute_fingerprint, fingerprint_files
from lrta.storage.io import Location, atomic_write, check_output_directory, ensure_local_path, read_manifest, write_json
from lrta.utils import split_into_chunks

FORMAT_VERSION = 1
SUMMARY = "summary.json"
STUDIES = "studies.parquet"
BOXES = "boxes.parquet"
DROPPED = "dropped.csv"

_IMAGE_TYPE = pa.struct([(name, pa.string()) for name in ("path", "view", "digest")])
_TEXT_COLUMNS = ("study_id", "patient_id", "findings", "impression", "indication", "time", "split", "source")
_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in _TEXT_COLUMNS),
        ("tags", pa.list_(pa.string())),
        ("images", pa.list_(_IMAGE_TYPE)),
    ]
)
_BOX_SCHEMA = pa.schema(
    [(name, pa.string() if name in ("image", "region") else pa.float32()) for name in RegionBox._fields]
)
_BATCH_ROWS = 16384


def write_dataset(
    directory: Location, filter_result: StudyFilterResult, boxes: Iterable[RegionBox], source_key: str
) -> None:
    """Write a data set. A previous one stays intact until every new file is written. Other files are preserved."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    manifest = {
        "format_version": FORMAT_VERSION,
        "source_key": source_key,
        "images_key": fingerprint_images(filter_result.valid_studies),
    }
    # The context managers exit in reverse order, so the files are renamed from the last to the first.
    with (
        atomic_write(directory / SUMMARY) as summary_path,
        atomic_write(directory / DROPPED) as dropped_path,
        atomic_write(directory / BOXES) as boxes_path,
        atomic_write(directory / STUDIES) as studies_path,
    ):
        _write_rows(studies_path, _SCHEMA, map(_convert_study_to_row, filter_result.valid_studies))
        box_count = _write_rows(boxes_path, _BOX_SCHEMA, map(RegionBox._asdict, boxes))
        write_table(dropped_path, ["study_id", "reason"], filter_result.dropped.items())
        write_json(summary_path, manifest | build_summary(filter_result) | {"boxes": box_count})
        (directory / SUMMARY).unlink(missing_ok=True)  # It marks the data set as complete.


def check_dataset_output(directory: Location) -> None:
    """Raise InputError unless `directory` is empty or contains the output of a previous `prepare`."""
    if not (directory / STUDIES).is_file():
        check_output_directory(directory, "data set", UNPACKED)
        is_replaceable = not any((directory / name).exists() for name in (SUMMARY, BOXES, DROPPED))
    else:
        is_replaceable = open_parquet(directory / STUDIES).schema_arrow.names == _SCHEMA.names
    if not is_replaceable:
        raise InputError(f"{directory}: already exists and is not a data set. Choose a new or empty directory.")


def is_dataset(path: Location) -> bool:
    return (path / STUDIES).is_file() and (path / DROPPED).is_file()


def read_summary(directory: Location) -> dict[str, Any]:
    return read_manifest(directory / SUMMARY, "data set", FORMAT_VERSION)


def read_dataset(directory: Location, split: Split | None = None) -> list[Study]:
    read_summary(directory)
    table = pq.read_table(ensure_local_path(directory / STUDIES), filters=[("split", "==", split)] if split else None)
    rows = (row for batch in table.to_batches(_BATCH_ROWS) for row in batch.to_pylist())
    studies = [Study(**row | {"images": [StudyImage(**image) for image in row["images"]]}) for row in rows]
    relocate_path = build_path_relocator(directory)
    for study in studies:
        for image in study.images:
            image.path = relocate_path(image.path)
    return studies


def read_dataset_boxes(directory: Location) -> Iterator[RegionBox]:
    relocate_path = build_path_relocator(directory)
    rows = (
        row
        for batch in pq.ParquetFile(ensure_local_path(directory / BOXES)).iter_batches()
        for row in batch.to_pylist()
    )
    return (RegionBox(**row | {"image": relocate_path(row["image"])}) for row in rows)


def fingerprint_source(studies: list[Study], paths: Sequence[Location]) -> str:
    return compute_fingerprint(fingerprint_studies(studies), fingerprint_files(list_box_files(paths)))


def read_studies(paths: Sequence[Location], options: SourceOptions | None = None) -> list[Study]:
    """Return the studies of a prepared data set or of source data, with splits assigned."""
    if datasets := list(filter(is_dataset, paths)):
        if len(paths) > 1:
            raise InputError(f"{datasets[0]}: is a prepared data set. To combine it with others, name its source.")
        return read_dataset(datasets[0])
    sources = read_sources(paths, options)
    assign_splits(sources)
    return [study for studies in sources for study in studies]


def fingerprint_studies(studies: list[Study]) -> str:
    """Return a fingerprint that changes with any text, split or image file."""
    chunk_fingerprints = [compute_fingerprint(chunk) for chunk in split_into_chunks(studies, _BATCH_ROWS)]
    return compute_fingerprint(chunk_fingerprints, fingerprint_images(studies))


def fingerprint_images(studies: list[Study]) -> str:
    """Return a fingerprint that changes when an image file is edited, touched, moved or removed."""
    return fingerprint_files(image.path for study in studies for image in study.images)


def _convert_study_to_row(study: Study) -> dict[str, Any]:
    images = [(image.path, image.view, image.digest) for image in study.images]
    return {name: getattr(study, name) for name in _SCHEMA.names} | {"images": images}


def _write_rows(path: Path, schema: pa.Schema, rows: Iterator[dict[str, Any]]) -> int:
    row_count = 0
    with pq.ParquetWriter(path, schema) as writer:
        while batch := list(islice(rows, _BATCH_ROWS)):
            writer.write_table(pa.Table.from_pylist(batch, schema))
            row_count += len(batch)
    return row_count
