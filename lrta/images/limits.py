"""Size limits for an image file. The maximums are well above the sizes of clinical radiographs."""

from lrta.errors import InputError

MAX_FILE_BYTES = 128 * 2**20
MAX_PIXELS = 64_000_000
MIN_SIZE_PIXELS = 32


def build_pixel_limit_error(name: str) -> InputError:
    return InputError(f"{name}: more than {MAX_PIXELS:,} pixels. Scale it down.", "image too large")


def check_size(name: str, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise build_pixel_limit_error(name)
    if min(width, height) < MIN_SIZE_PIXELS:
        raise InputError(
            f"{name}: a side is under {MIN_SIZE_PIXELS} pixels. Use the full-size image.", "image too small"
        )
