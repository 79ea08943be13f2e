"""Decode a DICOM radiograph to grey levels, with the display transforms that a viewer applies."""

import io
import struct
import warnings
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import imagecodecs
import numpy as np
import pydicom
from PIL import Image
from pydicom import uid
from pydicom.encaps import get_frame
from pydicom.pixels import apply_modality_lut, apply_voi_lut, convert_color_space, get_decoder

from lrta.errors import InputError
from lrta.images.dicom_parsing import InflatedSizeError, is_deflated, parse_deflated_dicom, parse_dicom
from lrta.images.limits import MAX_FILE_BYTES, MAX_PIXELS, build_pixel_limit_error, check_size

# pydicom's warnings about malformed elements quote their values, which can identify a patient.
warnings.filterwarnings("ignore", module=r"pydicom\.")
pydicom.config.logger.disabled = True

# pydicom's plugins for these transfer syntaxes are GPL-licensed, or abort the process on a damaged file.
_CODECS = {
    uid.JPEGExtended12Bit: "jpeg8_decode",
    uid.JPEGLossless: "jpeg8_decode",
    uid.JPEGLosslessSV1: "jpeg8_decode",
    uid.JPEGLSLossless: "jpegls_decode",
    uid.JPEGLSNearLossless: "jpegls_decode",
    **dict.fromkeys([uid.HTJ2K, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL], "jpeg2k_decode"),
}
_PILLOW_SYNTAXES = (uid.JPEGBaseline8Bit, uid.JPEG2000, uid.JPEG2000Lossless)
_STRIP_PIXELS = 2**19


def is_radiograph(dicom: pydicom.Dataset) -> bool:
    return dicom.get("Modality") in ("CR", "DX", "", None)


def get_patient_id(dicom: pydicom.Dataset) -> str:
    return str(dicom.get("PatientID") or dicom.get("PatientName") or "")


def decode_dicom(name: str, content: bytes, reserve_pixels: Callable[[int], None]) -> tuple[Image.Image, str]:
    """Return the grey levels in mode F, and the patient id from the header.

    `reserve_pixels` is called once, before anything is decompressed.
    """
    if is_deflated(content):
        reserve_pixels(MAX_PIXELS)  # The header, with the real size, is compressed too.
        try:
            dicom = parse_deflated_dicom(content, MAX_FILE_BYTES)
        except InflatedSizeError:
            raise build_pixel_limit_error(name) from None
        _check_header(name, dicom)
    else:
        dicom = parse_dicom(content)
        _check_header(name, dicom)
        reserve_pixels(dicom.Rows * dicom.Columns * dicom.SamplesPerPixel)

    stored_values, is_ybr = _decode_stored_values(dicom)
    height, width = stored_values.shape[:2]
    image = Image.new("F", (width, height))
    # pydicom's transforms make several float64 copies of their input, so they get one strip at a time.
    strip_height = max(_STRIP_PIXELS // width, 1)
    for top in range(0, height, strip_height):
        levels = _compute_levels(stored_values[top : top + strip_height], dicom, is_ybr)
        image.paste(Image.fromarray(levels), (0, top))
    return image, get_patient_id(dicom)


def _check_header(name: str, dicom: pydicom.Dataset) -> None:
    if not is_radiograph(dicom):
        message = f"{name}: the DICOM modality is {dicom.Modality}, not a radiograph (CR or DX). Use a chest X-ray."
        raise InputError(message, "not a radiograph")
    if int(dicom.get("NumberOfFrames") or 1) > 1:
        raise InputError(f"{name}: holds several frames. Export one image per file.", "not a radiograph")
    check_size(name, dicom.Columns, dicom.Rows)


def _decode_stored_values(dicom: pydicom.Dataset) -> tuple[np.ndarray, bool]:
    """Return (rows, columns) or (rows, columns, samples) values, and whether the samples are YCbCr."""
    syntax = dicom.file_meta.TransferSyntaxUID
    if syntax in _CODECS:
        # With a fixed output buffer, a stream larger than the header declares fails instead of exhausting memory.
        output = bytearray(dicom.Rows * dicom.Columns * min(dicom.SamplesPerPixel, 3) * 2)
        return getattr(imagecodecs, _CODECS[syntax])(_get_first_frame(dicom), out=output), False
    _check_stream_size(dicom)
    options: dict[str, Any] = {"raw": True, "view_only": True, "allow_excess_frames": False}
    values, properties = get_decoder(syntax).as_array(dicom, **options)
    return values, properties["photometric_interpretation"] in ("YBR_FULL", "YBR_FULL_422")


def _get_first_frame(dicom: pydicom.Dataset) -> bytes:
    return get_frame(dicom.PixelData, 0, number_of_frames=1)


def _check_stream_size(dicom: pydicom.Dataset) -> None:
    """pydicom compares a stream's size with the header's only after it has decoded the stream."""
    syntax = dicom.file_meta.TransferSyntaxUID
    pixel_count = dicom.Rows * dicom.Columns
    if syntax in _PILLOW_SYNTAXES:
        stream = Image.open(io.BytesIO(_get_first_frame(dicom)), formats=["JPEG", "JPEG2000"])
        if stream.width * stream.height * len(stream.getbands()) > pixel_count * dicom.SamplesPerPixel:
            raise ValueError("the compressed image is larger than Rows and Columns say")
    elif syntax == uid.RLELossless:
        frame = _get_first_frame(dicom)
        segment_count, *offsets = struct.unpack_from("<16L", frame)
        for start, end in pairwise([*offsets[:segment_count], len(frame)]):
            # Raises if the output does not fit. The factor allows for padded segments.
            imagecodecs.packbits_decode(frame[start:end], out=2 * pixel_count)


def _compute_levels(values: np.ndarray, dicom: pydicom.Dataset, is_ybr: bool) -> np.ndarray:
    """Return (rows, columns) float32 grey levels for a strip of stored values."""
    if is_ybr:
        values = convert_color_space(values, "YBR_FULL", "RGB")
    if dicom.file_meta.TransferSyntaxUID in _CODECS and dicom.PixelRepresentation == 1:
        unused_bits = 32 - dicom.BitsStored  # JPEG is unsigned: extend the sign from the highest stored bit.
        values = (values.astype(np.int32) << unused_bits) >> unused_bits
    levels = apply_voi_lut(apply_modality_lut(values, dicom), dicom).astype(np.float32)
    if levels.ndim == 3:
        levels = levels.mean(axis=2)
    if not np.isfinite(levels).all():
        raise ValueError("the grey levels are not finite")
    # MONOCHROME1 together with INVERSE is one inversion, not two.
    lut_shape = dicom.get("PresentationLUTShape")
    is_inverted = lut_shape == "INVERSE" if lut_shape else dicom.PhotometricInterpretation == "MONOCHROME1"
    return -levels if is_inverted else levels
