"""Chest ImaGenome's boxes of the 29 regions, on MIMIC-CXR's frontal images."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from lrta.data.csv_io import read_table
from lrta.data.sources.archives import read_files
from lrta.data.sources.boxes import REGION_NAMES, RegionBox
from lrta.data.sources.path_resolver import normalize_image_name
from lrta.data.sources.source_directory import SourceDirectory
from lrta.data.study import Study
from lrta.errors import InputError
from lrta.storage.io import Location, walk_files

NAME = "Chest ImaGenome"
MARKER = r"scene_graph(\.zip)?"
_SUFFIX = "_scenegraph.json"
_EXCLUSION_TABLE = r"images_to_avoid\.csv"


def list_files(source_directory: SourceDirectory) -> list[Location]:
    """Return the scene graph archive or files, and the tables of excluded images."""
    scene_graphs = [source_directory.marker]
    if source_directory.marker.is_dir():
        scene_graphs = [path for path in walk_files(source_directory.marker) if path.name.lower().endswith(_SUFFIX)]
    return [*scene_graphs, *source_directory.find_paths(_EXCLUSION_TABLE)]


def read_boxes(
    source_directory: SourceDirectory, sizes: Mapping[str, tuple[int, int]], studies: list[Study]
) -> Iterator[RegionBox]:
    paths = {normalize_image_name(Path(image.path).name): image.path for study in studies for image in study.images}
    # Exclude Chest ImaGenome's gold standard images, which are reserved for testing.
    for table in source_directory.find_paths(_EXCLUSION_TABLE):
        for _, row in read_table(table, ["dicom_id"]):
            paths.pop(row["dicom_id"], None)
    for name, content in read_files(source_directory.marker, _SUFFIX):
        dicom_id = name[: -len(_SUFFIX)]
        if dicom_id in paths and dicom_id in sizes:
            try:
                yield from _parse_scene_graph(paths[dicom_id], content, *sizes[dicom_id])
            except (ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError, RecursionError):
                raise InputError(f"{source_directory.marker}: a scene graph is damaged. Download it again.") from None


def _parse_scene_graph(image: str, scene_graph: bytes, width: int, height: int) -> Iterator[RegionBox]:
    for scene_object in json.loads(scene_graph)["objects"]:
        coordinates = [scene_object.get(f"original_{name}") for name in ("x1", "y1", "x2", "y2")]
        if scene_object["bbox_name"] in REGION_NAMES and None not in coordinates:
            edges = (
                min(max(coordinate / size, 0), 1)
                for coordinate, size in zip(coordinates, [width, height] * 2, strict=True)
            )
            box = RegionBox(image, scene_object["bbox_name"], *edges)
            if box.left < box.right and box.top < box.bottom:
                yield box
