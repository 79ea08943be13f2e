"""R2Gen's annotation.json, for Open-i or MIMIC-CXR, with its split. Its reports contain only findings."""

import json

from lrta.data.sources.field_parsers import extract_patient_id, parse_split
from lrta.data.sources.merging import merge_images, merge_split, merge_texts
from lrta.data.sources.path_resolver import ImagePathResolver
from lrta.data.sources.source_directory import SourceDirectory
from lrta.data.study import Study, StudyImage
from lrta.errors import InputError
from lrta.storage.io import open_text
from lrta.text.sections import normalize_section

NAME = "R2Gen"
MARKER = r"annotation\.json"


def read_studies(source_directory: SourceDirectory) -> list[Study]:
    path = source_directory.marker
    directory = source_directory.marker.parent
    resolver = ImagePathResolver([directory / "images", directory / "files", directory])
    with open_text(path) as file:
        text = file.read()
    studies: dict[str, Study] = {}
    image_lists: dict[str, list[list[str]]] = {}  # By study id, one list of paths for each entry.
    try:
        annotation = json.loads(text)
        for split in ("train", "val", "test"):
            for entry in annotation[split]:
                # MIMIC-CXR has an entry for each image of a study.
                study_id = str(entry.get("study_id", entry["id"]))
                images = entry["image_path"].copy()
                study = studies.setdefault(study_id, Study(study_id, extract_patient_id("/".join(images))))
                merge_texts(study, findings=normalize_section(entry["report"]))
                merge_split(study, parse_split(split, str(path)))
                image_lists.setdefault(study_id, []).append([resolver.resolve(image) for image in images])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError(
            f"{path}: not R2Gen's layout, which has lists train, val and test of id, report and image_path. "
            "For another layout, make a table with the columns study_id and image."
        ) from None
    for study_id, study in studies.items():
        study.images = [StudyImage(image) for images in sorted(image_lists[study_id]) for image in images]
        merge_images(study)
    return list(studies.values())
