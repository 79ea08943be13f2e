"""Random augmentations of a training image that preserve its findings."""

import numpy as np
from PIL import Image

from lrta.images.io import Radiograph, read_image
from lrta.settings import Fit, Settings
from lrta.storage.fingerprint import compute_fingerprint

# The range of a crop's area, as a fraction of the image. RAD-DINO's crops are larger than DINOv2's, since
# findings are small.
_GLOBAL_AREA_RANGE = (0.5, 1.0)
_LOCAL_AREA_RANGE = (0.2, 0.5)
GLOBAL_CROPS = 2


def load_pixels(size: int, fit: Fit, seed: str | None, path: str) -> np.ndarray:
    """Return (size, size) pixels, augmented unless `seed` is None."""
    radiograph = read_image(path, size)
    pixels = radiograph.pixels(size, fit)
    return pixels if seed is None else augment_pixels(pixels, _create_rng(seed, radiograph))


def load_crops(settings: Settings, seed: str | None, path: str) -> list[np.ndarray]:
    """Return the global crops, then the local crops. If `seed` is None, return only the unaugmented encoder input."""
    dino = settings.dino
    encoders = settings.encoders
    if seed is None:
        return [load_pixels(encoders.clip_size or encoders.image_size, encoders.fit, None, path)]
    size = round(dino.global_size / _GLOBAL_AREA_RANGE[0] ** 0.5)
    radiograph = read_image(path, size)
    image = Image.fromarray(radiograph.pixels(size, encoders.fit))
    rng = _create_rng(seed, radiograph)
    crop_specs = [(dino.global_size, _GLOBAL_AREA_RANGE)] * GLOBAL_CROPS
    crop_specs += [(dino.local_size, _LOCAL_AREA_RANGE)] * dino.local_crops
    return [_sample_crop(image, crop_size, rng.uniform(*area_range), rng) for crop_size, area_range in crop_specs]


def augment_pixels(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a small random rotation, crop and gamma. There is no flip, because laterality is part of a finding."""
    size = len(pixels)
    left, top, right, bottom = rng.uniform(0, 0.06 * size, 4)
    image = Image.fromarray(pixels).rotate(rng.uniform(-6, 6), Image.Resampling.BILINEAR)
    image = image.resize((size, size), Image.Resampling.BILINEAR, (left, top, size - right, size - bottom))
    return np.asarray(image).clip(0, 1) ** np.float32(rng.uniform(0.8, 1.25))


def _sample_crop(image: Image.Image, crop_size: int, area_fraction: float, rng: np.random.Generator) -> np.ndarray:
    aspect_ratio = rng.uniform(3 / 4, 4 / 3)
    extent = image.width * np.minimum(np.sqrt(area_fraction * aspect_ratio ** np.array([1, -1])), 1)  # (width, height)
    corner = rng.uniform(0, image.width - extent)
    crop = image.resize((crop_size, crop_size), Image.Resampling.BILINEAR, (*corner, *(corner + extent)))
    gamma = np.float32(rng.uniform(0.6, 1.6))
    brightness = np.float32(rng.uniform(0.7, 1))
    return np.asarray(crop).clip(0, 1) ** gamma * brightness


def _create_rng(seed: str, radiograph: Radiograph) -> np.random.Generator:
    return np.random.default_rng(int(compute_fingerprint(seed, radiograph.digest), 16))
