"""MIMIC-CXR-JPG's tables and images, with the report texts of MIMIC-CXR."""

from collections.abc import Iterator

from lrta.data.csv_io import read_table
from lrta.data.sources.archives import read_files
from lrta.data.sources.field_parsers import match_view, parse_chexpert_tags, parse_split
from lrta.data.sources.merging import merge_images, merge_split, merge_tags, merge_texts, select_longest
from lrta.data.sources.path_resolver import ImagePathResolver
from lrta.data.sources.source_directory import SourceDirectory
from lrta.data.study import Study, StudyImage
from lrta.errors import InputError
from lrta.storage.io import Location
from lrta.text.section_parser import describe_omitted_readings, split_report

NAME = "MIMIC-CXR-JPG"
_TABLE_PATTERN = r"mimic-cxr-[\d.]+-{}\.csv(\.gz)?"
MARKER = _TABLE_PATTERN.format("metadata")


def read_studies(source_directory: SourceDirectory) -> list[Study]:
    table_directory = source_directory.marker.parent
    other_roots = [root for root in source_directory.find_paths("files") if root.parent != table_directory]
    resolver = ImagePathResolver([table_directory / "files", *other_roots])
    studies: dict[str, Study] = {}
    for _, row in read_table(source_directory.marker, ["dicom_id", "subject_id", "study_id"]):
        subject_id = row["subject_id"]
        study_id = row["study_id"]
        study = studies.setdefault(study_id, Study(study_id, f"mimic {subject_id}", fault="not in the official split"))
        # StudyTime has no leading zeros: 80556.875 is 08:05:56.
        time = f"{row.get('studydate', '')}T{row.get('studytime', '').partition('.')[0].zfill(6)}"
        study.time = select_longest(study.time, time)
        path = resolver.resolve(f"p{subject_id[:2]}/p{subject_id}/s{study_id}/{row['dicom_id']}.jpg")
        study.images.append(StudyImage(path, match_view(row.get("viewposition", ""))))
    for study in studies.values():
        study.images.sort(key=lambda image: image.path)
        merge_images(study)

    for row_location, row in read_table(_find_table(source_directory, "split"), ["study_id", "split"]):
        if (matched_study := studies.get(row["study_id"])) and row["split"]:
            merge_split(matched_study, parse_split(row["split"], row_location))
            matched_study.fault = ""
    for labels_path in _find_label_tables(source_directory):
        for _, row in read_table(labels_path, ["study_id", "cardiomegaly"]):
            if matched_study := studies.get(row["study_id"]):
                merge_tags(matched_study, parse_chexpert_tags(row))
    for study_id, content in _read_reports(source_directory):
        if matched_study := studies.get(study_id):
            text = content.decode(errors="replace")
            merge_texts(matched_study, **split_report(text)._asdict())
            matched_study.notes |= describe_omitted_readings(text)
    return sorted(studies.values(), key=lambda study: (study.patient_id, study.study_id))


def list_training_ids(source_directory: SourceDirectory) -> list[str]:
    """Return the ids of the official training studies, in the order of their first rows in the split table."""
    rows = read_table(_find_table(source_directory, "split"), ["study_id", "split"])
    training_ids = (row["study_id"] for row_location, row in rows if parse_split(row["split"], row_location) == "train")
    return list(dict.fromkeys(training_ids))


def read_image_sizes(source_directory: SourceDirectory) -> dict[str, tuple[int, int]]:
    """Return each image's published (width, height) by DICOM id. These apply even if the files were downscaled."""
    return {
        row["dicom_id"]: (int(row["columns"]), int(row["rows"]))
        for _, row in read_table(source_directory.marker, ["dicom_id", "columns", "rows"])
        if row["columns"].isdigit() and row["rows"].isdigit()
    }


def _find_table(source_directory: SourceDirectory, name: str) -> Location:
    if matches := source_directory.find_paths(_TABLE_PATTERN.format(name)):
        return matches[0]
    raise InputError(
        f"{source_directory.root}: mimic-cxr-2.0.0-{name}.csv.gz is missing. Download it with the other tables."
    )


def _find_label_tables(source_directory: SourceDirectory) -> list[Location]:
    if source_directory.options.mimic_tags:
        return [_find_table(source_directory, source_directory.options.mimic_tags)]
    negbio_tables = source_directory.find_paths(_TABLE_PATTERN.format("negbio"))
    chexpert_tables = source_directory.find_paths(_TABLE_PATTERN.format("chexpert"))
    return (negbio_tables + chexpert_tables)[:1]


def _read_reports(source_directory: SourceDirectory) -> Iterator[tuple[str, bytes]]:
    # Search for the pNN directories, because wget creates another `files` directory above the real ones.
    report_roots = dict.fromkeys(patient_group.parent for patient_group in source_directory.find_paths(r"p\d\d"))
    has_reports = False
    for report_source in source_directory.find_paths(r"mimic-cxr-reports\.zip")[:1] or report_roots:
        for name, content in read_files(report_source, ".txt"):
            has_reports = True
            yield name.removeprefix("s").removesuffix(".txt"), content
    if not has_reports:
        raise InputError(
            f"{source_directory.root}: MIMIC-CXR-JPG has no report texts. Put mimic-cxr-reports.zip, from the "
            "MIMIC-CXR project, into this directory, or name a directory that holds both downloads."
        )
