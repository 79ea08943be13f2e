"""Open-i (IU X-ray) as the National Library of Medicine publishes it: XML reports and PNG images."""

from pathlib import Path
from xml.etree import ElementTree

from lrta.data.sources.archives import read_files
from lrta.data.sources.field_parsers import normalize_openi_section, parse_mesh_tags
from lrta.data.sources.merging import CONFLICT_NOTE, merge_texts
from lrta.data.sources.path_resolver import ImagePathResolver
from lrta.data.sources.source_directory import SourceDirectory
from lrta.data.study import Study, StudyImage
from lrta.images.limits import MAX_FILE_BYTES
from lrta.storage.io import Location

NAME = "Open-i"
MARKER = r"NLMCXR_reports\.(tgz|tar|tar\.gz)|ecgen-radiology"


def read_studies(source_directory: SourceDirectory) -> list[Study]:
    # The archive takes precedence, because an unpacked copy next to it may be incomplete.
    image_directories = [
        source_directory.unpack_archive(archive, _unpack_images)
        for archive in source_directory.find_paths(r"NLMCXR_png\.(tgz|tar|tar\.gz)")[:1]
    ]
    image_directories += dict.fromkeys(
        image.parent for image in source_directory.find_paths(r"CXR\d+_.*\.(png|jpe?g|dcm)")
    )
    resolver = ImagePathResolver(image_directories or [source_directory.root])
    contents_by_id: dict[str, set[bytes]] = {}  # Two directories of an archive can hold the same file name.
    for name, xml in read_files(source_directory.marker, ".xml"):
        contents_by_id.setdefault(name[:-4], set()).add(xml)
    studies = []
    for study_id, contents in contents_by_id.items():
        study = _parse_study(study_id, max(contents, key=lambda xml: (len(xml), xml)), resolver)
        if len(contents) > 1:
            study.notes |= {CONFLICT_NOTE}
        studies.append(study)
    return sorted(studies, key=lambda study: study.study_id.zfill(9))


def _parse_study(study_id: str, xml: bytes, resolver: ImagePathResolver) -> Study:
    study = Study(study_id, f"openi {study_id}")
    try:
        citation = ElementTree.fromstring(xml)
    except ElementTree.ParseError:
        study.fault = "damaged report"
        return study
    for section in citation.iter("AbstractText"):
        name = section.get("Label", "").lower()
        text = (section.text or "").strip()
        if name in ("findings", "impression"):
            merge_texts(study, **{name: normalize_openi_section(text)})
        elif name == "indication":
            merge_texts(study, indication=text)
    study.tags = parse_mesh_tags(term.text or "" for term in citation.iterfind("MeSH/major"))
    names = (Path(image.get("id", "")).name for image in citation.iter("parentImage"))
    study.images = [StudyImage(resolver.resolve(f"{name}.png")) for name in names]
    return study


def _unpack_images(archive: Location, directory: Path) -> None:
    for name, content in read_files(archive, ".png", MAX_FILE_BYTES):
        (directory / name).write_bytes(content)
