"""CheXpert Plus: one row for each image, with its study's report in sections."""

from posixpath import dirname

from lrta.data.sources.field_parsers import extract_patient_id, match_view, parse_chexpert_tags, parse_split
from lrta.data.sources.merging import merge_images, merge_split, merge_tags, merge_texts, select_longest
from lrta.data.sources.path_resolver import ImagePathResolver, normalize_image_name
from lrta.data.sources.source_directory import SourceDirectory
from lrta.data.study import Study, StudyImage
from lrta.data.tabular import read_json_lines, read_records
from lrta.errors import InputError
from lrta.storage.io import Location
from lrta.text.sections import normalize_section

NAME = "CheXpert Plus"
MARKER = r"df_chexpert_plus_\d+\.csv"
_SECTION_COLUMNS = ["section_findings", "section_impression"]
_REQUIRED_COLUMNS = ["path_to_image", *_SECTION_COLUMNS, "split"]
# In these columns, missing-value markers such as `NA` are read as empty.
_NULLABLE_COLUMNS = [*_SECTION_COLUMNS, "section_clinical_history", "frontal_lateral", "patient_report_date_order"]


def read_studies(source_directory: SourceDirectory) -> list[Study]:
    # The images are PNG or DICOM files, in one directory or in several chunks, but the table always lists .jpg.
    roots = dict.fromkeys(directory.parent for directory in source_directory.find_paths("train|valid"))
    resolver = ImagePathResolver(list(roots) or [source_directory.root])
    studies: dict[str, Study] = {}
    findings_by_image: dict[str, str] = {}
    for row_location, row in read_records(source_directory.marker, _REQUIRED_COLUMNS, _NULLABLE_COLUMNS):
        path = row["path_to_image"].replace("\\", "/")
        study_id = _parse_study_id(path)
        if not study_id:
            raise InputError(
                f"{row_location}: path_to_image is not like train/patient00001/study1/view1.jpg. Correct it."
            )
        study = studies.setdefault(study_id, Study(study_id, extract_patient_id(path)))
        findings = normalize_section(row["section_findings"])
        merge_texts(
            study,
            findings=findings,
            impression=normalize_section(row["section_impression"]),
            indication=" ".join(row.get("section_clinical_history", "").split()),
        )
        merge_split(study, parse_split(row["split"], row_location))
        study.time = select_longest(study.time, row.get("patient_report_date_order", "").partition(".")[0].zfill(4))
        study.images.append(StudyImage(resolver.resolve(path), match_view(row.get("frontal_lateral", ""))))
        image_name = normalize_image_name(path)
        findings_by_image[image_name] = select_longest(findings_by_image.get(image_name, ""), findings)
    for study in studies.values():
        study.images.sort(key=lambda image: image.path)
        merge_images(study)
    for labels_path in source_directory.find_paths(r"findings_fixed\.json")[:1]:
        _read_labels(labels_path, studies, findings_by_image)
    return [studies[study_id] for study_id in sorted(studies)]


def _parse_study_id(image_path: str) -> str:
    return dirname(image_path).partition("/")[2]


def _read_labels(path: Location, studies: dict[str, Study], findings_by_image: dict[str, str]) -> None:
    """An image's labels describe its own row's findings, so they count only if the study kept those findings."""
    for _, record in read_json_lines(path):
        image_path = str(record.get("path_to_image"))
        study = studies.get(_parse_study_id(image_path))
        # The labels mark a study without a findings section as normal, regardless of its impression.
        if (
            study
            and study.findings
            and findings_by_image.get(normalize_image_name(image_path), study.findings) == study.findings
        ):
            merge_tags(study, parse_chexpert_tags(record))
