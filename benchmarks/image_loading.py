"""Time a full-size JPEG from file to model input, against plain Pillow. Usage: image_loading.py [JPEG ...]"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from lrta.data.phantoms import write_phantoms
from lrta.images.io import read_image

SIZE = 224
ROUNDS = 7


def load_with_pillow(path, mode):
    return np.asarray(Image.open(path).convert(mode).resize((SIZE, SIZE), Image.Resampling.BILINEAR), np.float32) / 255


LOADERS = {
    "lrta": lambda path: read_image(path, SIZE).pixels(SIZE),
    "Pillow, to RGB": lambda path: load_with_pillow(path, "RGB"),
    "Pillow, to grey": lambda path: load_with_pillow(path, "L"),
}


def write_full_size_phantoms(directory):
    """Add enough noise to match the file size of MIMIC-CXR-JPG, which is saved at quality 95."""
    write_phantoms(directory, 4)
    rng = np.random.default_rng(0)
    for phantom_path in sorted(directory.glob("images/*.png")):
        levels = np.asarray(Image.open(phantom_path).resize((2500, 3000), Image.Resampling.BICUBIC))
        noisy = (levels + rng.normal(0, 2, levels.shape)).clip(0, 255).astype(np.uint8)
        Image.fromarray(noisy).save(phantom_path.with_suffix(".jpg"), quality=95)
        yield phantom_path.with_suffix(".jpg")


def measure_seconds_per_image(load, paths):
    started = time.perf_counter()
    for path in paths:
        load(path)
    return (time.perf_counter() - started) / len(paths)


with tempfile.TemporaryDirectory() as temporary_directory:
    paths = list(map(Path, sys.argv[1:])) or list(write_full_size_phantoms(Path(temporary_directory)))
    print(f"{len(paths)} files of {statistics.mean(path.stat().st_size for path in paths) / 1e6:.1f} MB")
    rounds = [{name: measure_seconds_per_image(load, paths) for name, load in LOADERS.items()} for _ in range(ROUNDS)]
for name in LOADERS:
    ratios = sorted(timings[name] / timings["lrta"] for timings in rounds)
    milliseconds = 1000 * statistics.median(timings[name] for timings in rounds)
    print(
        f"{name:16} {milliseconds:5.1f} ms, {ratios[ROUNDS // 2]:.2f} times ours ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    )
