"""Chest ImaGenome's 29 regions: a fixed atlas of boxes, and a regex for the mentions of each region."""

import re
from typing import NamedTuple


class RegionDefinition(NamedTuple):
    name: str
    box: tuple[float, float, float, float]  # Left, top, right, bottom, as fractions of a frontal image.
    pattern: str
    side: str | None = None


def _mirror_region(region: RegionDefinition) -> RegionDefinition:
    left, top, right, bottom = region.box
    return RegionDefinition(
        region.name.replace("right", "left"),
        (round(1 - right, 2), top, round(1 - left, 2), bottom),
        region.pattern,
        "left",
    )


# The patient's right is on the image's left.
_RIGHT_REGIONS = [
    RegionDefinition("right lung", (0.10, 0.12, 0.47, 0.78), "lung|pulmonary|pneumo|consolidat|opacit|nodul", "right"),
    RegionDefinition("right upper lung zone", (0.17, 0.12, 0.47, 0.35), "upper (lobe|lung|zone)", "right"),
    RegionDefinition("right mid lung zone", (0.12, 0.35, 0.45, 0.53), "mid(dle)? ?(lobe|lung|zone)|lingula", "right"),
    RegionDefinition(
        "right lower lung zone", (0.09, 0.53, 0.44, 0.78), "lower (lobe|lung|zone)|bas(e|al|ilar)", "right"
    ),
    RegionDefinition("right hilar structures", (0.32, 0.32, 0.47, 0.54), "hil(ar|um|a)|vascula|edema", "right"),
    RegionDefinition("right apical zone", (0.22, 0.09, 0.47, 0.23), "apex|apic", "right"),
    RegionDefinition("right costophrenic angle", (0.05, 0.68, 0.20, 0.86), "costophrenic|effusion", "right"),
    RegionDefinition("right hemidiaphragm", (0.09, 0.64, 0.47, 0.84), "diaphragm", "right"),
]
REGIONS = [
    *_RIGHT_REGIONS,
    *map(_mirror_region, _RIGHT_REGIONS),
    RegionDefinition("trachea", (0.45, 0.05, 0.55, 0.36), "trache"),
    RegionDefinition("spine", (0.43, 0.02, 0.57, 0.98), "spin(e|al)|vertebra|scoliosis|spondyl"),
    RegionDefinition("right clavicle", (0.12, 0.11, 0.47, 0.25), "clavic", "right"),
    RegionDefinition("left clavicle", (0.53, 0.11, 0.88, 0.25), "clavic", "left"),
    RegionDefinition("aortic arch", (0.50, 0.24, 0.63, 0.37), "aort"),
    RegionDefinition("mediastinum", (0.38, 0.17, 0.74, 0.74), "mediastin"),
    RegionDefinition("upper mediastinum", (0.40, 0.17, 0.63, 0.43), "(upper|superior) mediastin|paratrache"),
    RegionDefinition("svc", (0.40, 0.26, 0.49, 0.47), "svc|vena cava"),
    RegionDefinition("cardiac silhouette", (0.36, 0.44, 0.76, 0.75), "heart|cardiac|cardiome"),
    RegionDefinition("cavoatrial junction", (0.39, 0.45, 0.49, 0.54), "cavoatrial"),
    RegionDefinition("right atrium", (0.36, 0.53, 0.50, 0.74), "right atri"),
    RegionDefinition("carina", (0.46, 0.32, 0.54, 0.39), "carina"),
    RegionDefinition("abdomen", (0.10, 0.74, 0.90, 1.00), "abdom|quadrant|stomach|hernia"),
]
ATLAS = [region.box for region in REGIONS]
_REGION_PATTERNS = [re.compile(region.pattern) for region in REGIONS]


def find_described_regions(sentences: list[str]) -> list[bool]:
    """Return whether any of `sentences` mentions each region. These are the region selector's training targets."""
    described = [False] * len(REGIONS)
    for sentence in map(str.lower, sentences):
        mentioned_sides = [side for side in ("left", "right") if re.search(rf"\b{side}(?:ward)?\b", sentence)]
        sides = mentioned_sides or ["left", "right"]
        for index, region in enumerate(REGIONS):
            if region.side in (None, *sides) and _REGION_PATTERNS[index].search(sentence):
                described[index] = True
    return described
