"""Detect a source's format, and read its studies.

A source format is a module with `read_studies(source_directory)`. The formats of published data sets also have a
`NAME` and a `MARKER`: a regex for the name of the file that identifies the format.
"""

import re
from collections.abc import Iterator, Sequence
from types import ModuleType

from lrta.data.sources import (
    chexpert_plus,
    dicom_directory,
    imagenome,
    mimic,
    openi_kaggle,
    openi_official,
    r2gen,
    rrg24,
    rrg24_rules,
    user_table,
)
from lrta.data.sources.boxes import BOX_TABLE, RegionBox, read_box_table
from lrta.data.sources.source_directory import SourceDirectory, SourceOptions
from lrta.data.study import Study
from lrta.data.tabular import read_records
from lrta.errors import InputError
from lrta.storage.io import Location

_PUBLISHED_FORMATS = [openi_kaggle, openi_official, r2gen, mimic, rrg24, chexpert_plus, imagenome]
# In these formats, a single source has marker files in several directories.
_MULTI_DIRECTORY_FORMATS = [openi_official, rrg24, imagenome]


def detect_source_format(
    path: Location, options: SourceOptions | None = None
) -> list[tuple[ModuleType, SourceDirectory]]:
    """Return the format of a directory or file, followed by Chest ImaGenome if the directory also contains it."""
    if not path.exists():
        raise InputError(f"{path}: no such file or directory. Check the path.")
    source_directory = SourceDirectory(path, path if path.is_dir() else path.parent, options or SourceOptions())
    if path.is_file():
        return [(_detect_file_format(path), source_directory)]
    markers: dict[tuple[ModuleType, Location | None], Location] = {}
    for source_format in _PUBLISHED_FORMATS:
        for marker in source_directory.find_paths(source_format.MARKER):
            marker_directory = None if source_format in _MULTI_DIRECTORY_FORMATS else marker.parent
            markers.setdefault((source_format, marker_directory), marker)
    conflicting_sources = [
        f"{marker} ({source_format.NAME})"
        for (source_format, _), marker in markers.items()
        if source_format is not imagenome
    ]
    if len(conflicting_sources) > 1:
        raise InputError(f"{path}: holds several sources. Name the one you mean: {', '.join(conflicting_sources[:5])}.")
    if not markers:
        return [(dicom_directory, source_directory)]
    return [(source_format, source_directory.with_marker(marker)) for (source_format, _), marker in markers.items()]


def is_source(path: Location) -> bool:
    """Return whether `path` lists images. A file that contains only reports does not."""
    if path.is_dir() or _detect_file_format(path) is not user_table:
        return True
    for _, first_row in read_records(path, ["study_id"], ["image"]):
        return "image" in first_row
    return False


def read_source(path: Location, options: SourceOptions | None = None) -> list[Study]:
    """Return every study that the source lists, usable or not. No image is decoded."""
    return read_sources([path], options)[0]


def read_sources(paths: Sequence[Location], options: SourceOptions | None = None) -> list[list[Study]]:
    """Return the studies of each source. With several sources, ids begin with `source1/`, `source2/` and so on."""
    detected_sources = [pair for path in dict.fromkeys(paths) for pair in detect_source_format(path, options)]
    study_sources = [
        (source_format, source_directory)
        for source_format, source_directory in detected_sources
        if source_format is not imagenome
    ]
    if len(study_sources) < len(detected_sources) and mimic not in dict(study_sources):
        raise InputError("Chest ImaGenome has only boxes. Name it after MIMIC-CXR-JPG, whose images they are on.")
    # Each format has its own tag vocabulary, so with mixed formats the tags are extracted from the reports.
    keep_tags = len(dict(study_sources)) == 1
    sources = []
    for source_number, (source_format, source_directory) in enumerate(study_sources, start=1):
        studies: list[Study] = source_format.read_studies(source_directory)
        if not studies:
            raise InputError(f"{source_directory.marker}: lists no study. Check that it is the right file.")
        if source_format in _PUBLISHED_FORMATS and source_format is not rrg24 and rrg24 in dict(study_sources):
            rrg24_rules.exclude_forbidden_studies(studies)
            if source_format is mimic:
                rrg24_rules.assign_mimic_splits(studies, mimic.list_training_ids(source_directory))
        prefix = f"source{source_number}/" if len(study_sources) > 1 else ""
        source = str(source_directory.marker)
        for study in studies:
            study.split_key = study.patient_id or study.study_id
            if source_format not in _PUBLISHED_FORMATS:
                study.split_rule = "hash"
            study.study_id = prefix + study.study_id
            study.source = source
            study.patient_id = study.patient_id or f"study {study.study_id}"
            study.findings = _remove_placeholder(study.findings)
            study.impression = _remove_placeholder(study.impression)
            study.tags = study.tags if keep_tags else None
        sources.append(studies)
    return sources


def read_boxes(paths: Sequence[Location], studies: list[Study]) -> Iterator[RegionBox]:
    """Yield the boxes for the images of `studies`, from Chest ImaGenome and from a boxes.csv next to a user's table."""
    detected_sources = dict(pair for path in paths for pair in detect_source_format(path))
    if tables := _find_user_box_tables(paths):
        image_paths = {image.path for study in studies for image in study.images}
        yield from (box for table in tables for box in read_box_table(table) if box.image in image_paths)
    if imagenome in detected_sources:
        yield from imagenome.read_boxes(
            detected_sources[imagenome], mimic.read_image_sizes(detected_sources[mimic]), studies
        )


def list_box_files(paths: Sequence[Location]) -> list[Location]:
    """Every file that `read_boxes` reads: users' box tables, Chest ImaGenome's files and MIMIC-CXR's image sizes."""
    detected_sources = dict(pair for path in paths for pair in detect_source_format(path))
    files = _find_user_box_tables(paths)
    if imagenome in detected_sources and mimic in detected_sources:
        files += [*imagenome.list_files(detected_sources[imagenome]), detected_sources[mimic].marker]
    return files


def _find_user_box_tables(paths: Sequence[Location]) -> list[Location]:
    tables = (path for path in paths if path.is_file() and _detect_file_format(path) is user_table)
    return [boxes for table in tables if (boxes := table.with_name(BOX_TABLE)).is_file()]


def _detect_file_format(file: Location) -> ModuleType:
    # RRG24 is excluded, because any table that Hugging Face exports is named like its shards.
    name = file.stem + file.suffix.lower()
    matching_formats = (
        source_format
        for source_format in _PUBLISHED_FORMATS
        if source_format is not rrg24 and re.fullmatch(source_format.MARKER, name)
    )
    return next(matching_formats, user_table)


def _remove_placeholder(section: str) -> str:
    return "" if section == rrg24.PLACEHOLDER else section
