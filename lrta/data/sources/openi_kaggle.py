"""Open-i (IU X-ray) in the Kaggle format."""

from lrta.data.csv_io import read_table
from lrta.data.sources.field_parsers import normalize_openi_section, parse_mesh_tags, parse_view
from lrta.data.sources.merging import merge_images
from lrta.data.sources.path_resolver import ImagePathResolver
from lrta.data.sources.source_directory import SourceDirectory
from lrta.data.study import Study, StudyImage
from lrta.errors import InputError

NAME = "Open-i from Kaggle"
MARKER = r"indiana_reports\.csv"


def read_studies(source_directory: SourceDirectory) -> list[Study]:
    directory = source_directory.marker.parent
    studies: dict[str, Study] = {}
    for row_location, row in read_table(source_directory.marker, ["uid", "findings", "impression"]):
        if row["uid"] in studies:
            raise InputError(f"{row_location}: this uid has a report already. Remove one of the two.")
        terms = row.get("mesh", row.get("problems"))
        studies[row["uid"]] = Study(
            study_id=row["uid"],
            patient_id=f"openi {row['uid']}",  # Open-i has one study for each patient.
            findings=normalize_openi_section(row["findings"]),
            impression=normalize_openi_section(row["impression"]),
            indication=row.get("indication", ""),
            tags=None if terms is None else parse_mesh_tags(terms.split(";")),
        )
    resolver = ImagePathResolver(
        [*source_directory.find_paths("images_normalized"), *source_directory.find_paths("images"), directory]
    )
    for row_location, row in read_table(directory / "indiana_projections.csv", ["uid", "filename"]):
        study = studies.setdefault(row["uid"], Study(row["uid"], f"openi {row['uid']}"))
        study.images.append(
            StudyImage(resolver.resolve(row["filename"]), parse_view(row.get("projection", ""), row_location))
        )
    for study in studies.values():
        merge_images(study)
    return list(studies.values())
