"""Synthetic chest phantoms whose findings appear in both the pixels and the reports. They are not X-rays."""

from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from lrta.data.csv_io import write_table
from lrta.data.sources.boxes import BOX_COLUMNS, BOX_TABLE

SIZE = 128
TABLE = "studies.csv"
_COLUMNS = ["study_id", "image", "findings", "impression", "tags"]
_TISSUE_LEVEL = 150
_LUNG_LEVEL = 45
_DENSE_LEVEL = 215


def write_phantoms(directory: Path, count: int, seed: int = 0) -> Path:
    """Generate `count` studies, and return the path of their table, which has the user table format."""
    (directory / "images").mkdir(parents=True)
    rows = []
    boxes = []
    for index in range(count):
        rng = np.random.default_rng([seed, index])
        has_cardiomegaly = bool(rng.random() < 0.25)
        effusion_side, nodule_side = (str(side) for side in rng.choice(["", "left", "right"], 2, p=[0.72, 0.14, 0.14]))
        frontal, region_masks = _draw_frontal(rng, has_cardiomegaly, effusion_side, nodule_side)
        images_by_view = {"frontal": frontal}
        if rng.random() < 0.7:
            images_by_view["lateral"] = _draw_lateral(rng, has_cardiomegaly, effusion_side)
        for view, image in images_by_view.items():
            name = f"images/{index:04}-{view}.png"
            translation = tuple(rng.uniform(-2, 2, 2))
            transform = partial(Image.Image.rotate, translate=translation, angle=rng.uniform(-3, 3))
            _simulate_exposure(transform(image, fillcolor=10), rng).save(directory / name)
            if view == "frontal":
                boxes += [
                    [name, region, *np.array(transform(mask).getbbox()) / SIZE] for region, mask in region_masks.items()
                ]
            rows.append(
                [f"phantom-{index:04}", name, *_build_report_cells(has_cardiomegaly, effusion_side, nodule_side)]
            )
    write_table(directory / BOX_TABLE, BOX_COLUMNS, boxes)
    write_table(directory / TABLE, _COLUMNS, rows)
    return directory / TABLE


def _build_report_cells(has_cardiomegaly: bool, effusion_side: str, nodule_side: str) -> list[str]:
    findings = [
        "The heart is enlarged." if has_cardiomegaly else "The heart is of normal size.",
        f"There is a {effusion_side} pleural effusion." if effusion_side else "There is no pleural effusion.",
        f"A nodule lies in the {nodule_side} upper lung." if nodule_side else "No lung nodule is seen.",
    ]
    tags = ["cardiomegaly"] if has_cardiomegaly else []
    tags += [
        f"{side} {name}" for side, name in [(effusion_side, "pleural effusion"), (nodule_side, "lung nodule")] if side
    ]
    impression = " ".join(f"{tag.capitalize()}." for tag in tags) or "Normal chest."
    return [" ".join(findings), impression, ";".join(tags)]


def _draw_ellipse(
    image: Image.Image, x: float, y: float, half_width: float, half_height: float, level: int
) -> Image.Image:
    """Draw a filled ellipse on `image`, and return its mask. Coordinates are fractions of the image size."""
    box = np.array([x - half_width, y - half_height, x + half_width, y + half_height]) * SIZE
    mask = Image.new("1", image.size)
    ImageDraw.Draw(mask).ellipse(box.tolist(), fill=1)
    image.paste(level, mask=mask)
    return mask


def _draw_frontal(
    rng: np.random.Generator, has_cardiomegaly: bool, effusion_side: str, nodule_side: str
) -> tuple[Image.Image, dict[str, Image.Image]]:
    image = Image.new("L", (SIZE, SIZE), 10)
    region_masks = {}
    _draw_ellipse(image, 0.5, 0.58, 0.50, 0.62, _TISSUE_LEVEL)
    for side, x in [("right", 0.29), ("left", 0.71)]:
        region_masks[f"{side} lung"] = _draw_ellipse(
            image, x, 0.47, rng.uniform(0.15, 0.17), rng.uniform(0.31, 0.34), _LUNG_LEVEL
        )
        if side == effusion_side:
            _draw_ellipse(image, x + (x - 0.5) * 0.25, 0.75, 0.15, rng.uniform(0.11, 0.15), _DENSE_LEVEL - 25)
        if side == nodule_side:
            radius = rng.uniform(0.05, 0.065)
            _draw_ellipse(image, x + rng.uniform(-0.03, 0.03), rng.uniform(0.26, 0.31), radius, radius, _DENSE_LEVEL)
    _draw_ellipse(image, 0.5, 0.5, 0.04, 0.6, _DENSE_LEVEL)
    heart_width = rng.uniform(0.21, 0.24) if has_cardiomegaly else rng.uniform(0.11, 0.14)
    region_masks["cardiac silhouette"] = _draw_ellipse(image, 0.53, 0.6, heart_width, 0.13, _DENSE_LEVEL)
    return image, region_masks


def _draw_lateral(rng: np.random.Generator, has_cardiomegaly: bool, effusion_side: str) -> Image.Image:
    image = Image.new("L", (SIZE, SIZE), 10)
    _draw_ellipse(image, 0.5, 0.58, 0.40, 0.62, _TISSUE_LEVEL)
    _draw_ellipse(image, 0.47, 0.46, rng.uniform(0.27, 0.30), 0.33, _LUNG_LEVEL)
    _draw_ellipse(image, 0.8, 0.5, 0.04, 0.5, _DENSE_LEVEL)
    _draw_ellipse(image, 0.33, 0.65, 0.18 if has_cardiomegaly else 0.11, 0.12, _DENSE_LEVEL)
    if effusion_side:
        _draw_ellipse(image, 0.65, 0.75, 0.13, 0.10, _DENSE_LEVEL - 25)
    return image


def _simulate_exposure(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    blurred = np.asarray(image.filter(ImageFilter.GaussianBlur(1.5)))
    gain = rng.uniform(0.85, 1.1)
    noise = rng.normal(0, 5, (SIZE, SIZE))
    levels = blurred * gain + noise
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8))
