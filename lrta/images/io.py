"""The single image reader. It decodes PNG, JPEG and DICOM files to grey levels in which bone is bright."""

import hashlib
import io
import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from lrta.errors import InputError
from lrta.images.limits import MAX_FILE_BYTES, build_pixel_limit_error, check_size
from lrta.images.pixel_budget import PIXEL_BUDGET
from lrta.storage.io import Location, parse_path, read_prefix_bytes

if TYPE_CHECKING:
    from lrta.settings import Fit

# Views are classified from images decoded at this size, so it is the minimum decoding resolution.
_MIN_DECODE_SIZE = 224
# A larger aspect ratio is reduced to this one before cropping. Otherwise, upscaling would exhaust memory.
_MAX_ASPECT_RATIO = 4.0
# Pillow allocates in 16 MiB blocks by default, which glibc keeps in each thread's arena after they are freed.
# A large image in a single block is returned to the operating system.
Image.core.set_block_size(256 * 2**20)


@dataclass(frozen=True)
class ImageBytes:
    """An image file held in memory."""

    name: str
    content: bytes


ImageInput = str | os.PathLike[str] | ImageBytes
Extent = tuple[float, float, float, float]


@dataclass(frozen=True)
class Radiograph:
    image: Image.Image
    digest: str
    patient: str = field(repr=False)  # The patient id. Empty unless the file is DICOM.
    # The image's box within `picture`: a JPEG decoded at reduced scale covers only part of its last row and column.
    extent: Extent | None

    def pixels(self, size: int, fit: "Fit" = "stretch") -> np.ndarray:
        """Return a (size, size) float32 array with values in [0, 1]."""
        width, height = (max(round(size * scale), 1) for scale in self.get_relative_size(fit))
        padding = [(max(size - length, 0) // 2, max(size - length + 1, 0) // 2) for length in (height, width)]
        top, left = (max(length - size, 0) // 2 for length in (height, width))
        return np.pad(self._resize_and_normalize(width, height)[top : top + size, left : left + size], padding)

    def get_relative_size(self, fit: "Fit") -> tuple[float, float]:
        """Return the image's width and height as multiples of the side length of the centred output square."""
        if fit == "stretch":
            return 1.0, 1.0
        square_size = min(self.image.size) if fit == "crop" else max(self.image.size)
        width, height = (min(length / square_size, _MAX_ASPECT_RATIO) for length in self.image.size)
        return width, height

    def encode_preview(self, max_size: int, image_format: str = "PNG") -> bytes:
        """Encode the image as an 8-bit greyscale PNG or JPEG file, preserving its aspect ratio."""
        width, height = (max(length * max_size // max(self.image.size), 1) for length in self.image.size)
        file = io.BytesIO()
        image = Image.fromarray((255 * self._resize_and_normalize(width, height)).astype(np.uint8))
        image.save(file, image_format, compress_level=1, quality=85)
        return file.getvalue()

    def _resize_and_normalize(self, width: int, height: int) -> np.ndarray:
        resized = np.asarray(self.image.resize((width, height), Image.Resampling.BILINEAR, self.extent))
        return (resized - resized.min()) / max(float(np.ptp(resized)), 1e-12)


def is_dicom(prefix_bytes: bytes) -> bool:
    return prefix_bytes[128:132] == b"DICM"


def read_image(image: ImageInput, size: int = _MIN_DECODE_SIZE) -> Radiograph:
    """Decode a file by its content, not its extension. A JPEG is decoded at reduced scale if `size` allows it.

    The result no longer counts against the process's pixel budget, so concurrent callers use `open_image`.
    """
    with ExitStack() as reservation:
        return _read_within_budget(image, size, reservation)


@contextmanager
def open_image(image: ImageInput, size: int = _MIN_DECODE_SIZE) -> Iterator[Radiograph]:
    """Like `read_image`, but the pixels count against the budget until the block ends, and are freed then.

    Reading another image inside the block can deadlock.
    """
    with ExitStack() as reservation:
        radiograph = _read_within_budget(image, size, reservation)
        with closing(radiograph.image):
            yield radiograph


def _read_within_budget(image: ImageInput, size: int, reservation: ExitStack) -> Radiograph:
    def reserve_pixels(pixel_count: int) -> None:
        reservation.enter_context(PIXEL_BUDGET.reserve(pixel_count))

    file = image if isinstance(image, ImageBytes) else _read_file(parse_path(os.fspath(image)))
    try:
        return _decode_file(file, size, reserve_pixels)
    except InputError as error:
        # Callers keep errors, and the locals in their tracebacks would keep the pixels.
        exception: BaseException | None = error
        while exception:
            traceback.clear_frames(exception.__traceback__)
            exception = exception.__context__
        raise


def _decode_file(file: ImageBytes, size: int, reserve_pixels: Callable[[int], None]) -> Radiograph:
    if not file.content:
        raise InputError(f"{file.name}: the file is empty. Export the image again.", "empty image file")
    if len(file.content) > MAX_FILE_BYTES:
        raise InputError(f"{file.name}: larger than {MAX_FILE_BYTES >> 20} MiB. Export it smaller.", "image too large")
    patient_id = ""
    extent = None
    try:
        if is_dicom(file.content):
            from lrta.images.dicom import decode_dicom  # Slow to import, and most data sets never need it.

            image, patient_id = decode_dicom(file.name, file.content, reserve_pixels)
        else:
            image, extent = _decode_png_or_jpeg(file, max(size, _MIN_DECODE_SIZE), reserve_pixels)
    except InputError:
        raise
    except UnidentifiedImageError:
        raise InputError(f"{file.name}: not a PNG, JPEG or DICOM file. Convert it to one.", "not an image") from None
    except Image.DecompressionBombError:
        raise build_pixel_limit_error(file.name) from None
    except Exception as error:  # Decoders raise many types on damaged input.
        message = f"{file.name}: the image is truncated or damaged. Export it again."
        raise InputError(message, "damaged image") from error
    min_level, max_level = image.getextrema()
    if min_level == max_level:
        raise InputError(f"{file.name}: the image is blank. Export it again.", "blank image")
    return Radiograph(image, hashlib.sha256(file.content).hexdigest()[:32], patient_id, extent)


def _read_file(path: Location) -> ImageBytes:
    try:
        return ImageBytes(str(path), read_prefix_bytes(path, MAX_FILE_BYTES + 1))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.", "image file not found") from None
    except ValueError:
        raise InputError(f"{str(path)!r}: not a valid path. Correct it.", "image file not found") from None


def _decode_png_or_jpeg(
    file: ImageBytes, size: int, reserve_pixels: Callable[[int], None]
) -> tuple[Image.Image, Extent | None]:
    image: Image.Image = Image.open(io.BytesIO(file.content), formats=["PNG", "JPEG"])
    check_size(file.name, *image.size)
    reserve_pixels(image.width * image.height)
    is_upright = image.format == "JPEG" and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
    scaled_decoding = image.draft("L", (size, size)) if is_upright else None
    ImageOps.exif_transpose(image, in_place=True)
    # convert("L") would clip 16-bit images to white.
    if not image.mode.startswith("I"):
        image = image.convert("L")
    return image.convert("F"), scaled_decoding[1] if scaled_decoding else None
