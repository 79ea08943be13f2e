"""Bounding boxes of the 29 anatomical regions, and the reader for a user's boxes.csv."""

from collections.abc import Iterator
from typing import NamedTuple

from lrta.data.sources.path_resolver import ImagePathResolver
from lrta.data.tabular import read_records
from lrta.errors import InputError, suggest_closest_match
from lrta.images.regions import REGIONS
from lrta.storage.io import Location

BOX_TABLE = "boxes.csv"
REGION_NAMES = [region.name for region in REGIONS]
BOX_COLUMNS = ["image", "region", "x1", "y1", "x2", "y2"]


class RegionBox(NamedTuple):
    """A bounding box whose coordinates are fractions of the image's width and height."""

    image: str
    region: str
    left: float
    top: float
    right: float
    bottom: float


def read_box_table(path: Location) -> Iterator[RegionBox]:
    resolver = ImagePathResolver([path.parent, path.parent / "images"])
    for row_location, row in read_records(path, BOX_COLUMNS, []):
        region = " ".join(row["region"].lower().replace("_", " ").split())
        if region not in REGION_NAMES:
            raise InputError(
                f"{row_location}: not one of the 29 regions. {suggest_closest_match(region, REGION_NAMES)}"
            )
        try:
            left, top, right, bottom = (float(row[name].replace(",", ".")) for name in BOX_COLUMNS[2:])
        except ValueError:
            raise InputError(f"{row_location}: x1, y1, x2 and y2 must be numbers. Correct them.") from None
        if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
            raise InputError(
                f"{row_location}: not a box in fractions of the image. Give 0 <= x1 < x2 <= 1, and y likewise."
            )
        yield RegionBox(resolver.resolve(row["image"].replace("\\", "/")), region, left, top, right, bottom)
