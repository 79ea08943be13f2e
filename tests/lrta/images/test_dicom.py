from functools import partial

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from lrta import InputError
from lrta.images.io import ImageBytes, read_image

LOSSLESS_JPEG = partial(imagecodecs.jpeg8_encode, lossless=True, predictor=1, bitspersample=12)
COMPRESSIONS = {
    uid.JPEGExtended12Bit: (partial(imagecodecs.jpeg8_encode, level=98, bitspersample=12), 0.02),
    uid.JPEGLossless: (LOSSLESS_JPEG, 1e-5),
    uid.JPEGLosslessSV1: (LOSSLESS_JPEG, 1e-5),
    uid.JPEGLSLossless: (imagecodecs.jpegls_encode, 1e-5),
    uid.JPEGLSNearLossless: (partial(imagecodecs.jpegls_encode, level=2), 0.01),
    uid.JPEG2000Lossless: (partial(imagecodecs.jpeg2k_encode, codecformat="j2k", reversible=True), 1e-5),
    uid.HTJ2KLossless: (partial(imagecodecs.htj2k_encode, reversible=True), 1e-5),
}


@pytest.fixture
def levels(pair):
    return np.asarray(Image.open(pair[0])).astype(np.uint16) * 16


@pytest.fixture
def dicom(levels, write_dicom, tmp_path):
    return pydicom.dcmread(write_dicom(tmp_path / "plain.dcm", levels))


def save_dicom(dicom, syntax=None, frame=None):
    dicom.file_meta.TransferSyntaxUID = syntax or dicom.file_meta.TransferSyntaxUID
    if frame:
        dicom.PixelData = encapsulate([bytes(frame)])
    dicom.save_as(dicom.filename)
    return dicom.filename


def compute_max_difference(path, reference):
    return np.abs(read_image(path).pixels(64) - read_image(reference).pixels(64)).max()


@pytest.mark.parametrize("syntax", COMPRESSIONS, ids=lambda syntax: syntax.keyword)
def test_read_image_each_compression_gives_the_same_pixels(syntax, dicom, levels, pair):
    encode, tolerance = COMPRESSIONS[syntax]
    assert compute_max_difference(save_dicom(dicom, syntax, encode(levels)), pair[0]) < tolerance


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian])
def test_read_image_native_syntax_gives_the_same_pixels(syntax, dicom, pair):
    assert compute_max_difference(save_dicom(dicom, syntax), pair[0]) < 1e-5


def test_read_image_run_length_encoding_gives_the_same_pixels(dicom, pair):
    dicom.compress(uid.RLELossless)
    assert compute_max_difference(save_dicom(dicom), pair[0]) < 1e-5


def test_read_image_baseline_jpeg_gives_similar_pixels(dicom, levels, pair):
    dicom.update({"BitsAllocated": 8, "BitsStored": 8, "HighBit": 7})
    frame = imagecodecs.jpeg8_encode((levels // 16).astype(np.uint8), level=98)
    assert compute_max_difference(save_dicom(dicom, uid.JPEGBaseline8Bit, frame), pair[0]) < 0.02


def test_read_image_signed_lossless_jpeg_gives_the_same_pixels(dicom, levels, pair):
    dicom.update({"BitsStored": 12, "HighBit": 11, "PixelRepresentation": 1})
    assert (
        compute_max_difference(save_dicom(dicom, uid.JPEGLosslessSV1, LOSSLESS_JPEG((levels - 2048) & 0xFFF)), pair[0])
        < 1e-5
    )


@pytest.mark.parametrize("syntax", COMPRESSIONS, ids=lambda syntax: syntax.keyword)
def test_read_image_truncated_dicom_raises_input_error(syntax, dicom, levels):
    with open(save_dicom(dicom, syntax, COMPRESSIONS[syntax][0](levels)), "rb") as file:
        content = file.read()
    with pytest.raises(InputError, match="truncated or damaged"):
        read_image(ImageBytes("cut.dcm", content[: len(content) // 2]))


def test_read_image_stream_larger_than_header_raises_input_error(dicom, levels):
    with pytest.raises(InputError, match="damaged"):
        read_image(save_dicom(dicom, uid.JPEGLosslessSV1, LOSSLESS_JPEG(np.tile(levels, (3, 3)))))


def test_read_image_inflated_size_over_limit_raises_input_error(dicom, monkeypatch):
    monkeypatch.setattr("lrta.images.dicom.MAX_FILE_BYTES", 10_000)
    with pytest.raises(InputError, match="Scale it down"):
        read_image(save_dicom(dicom, uid.DeflatedExplicitVRLittleEndian))


@pytest.mark.parametrize("seed", range(4))
def test_read_image_with_padded_rle_segments_is_decoded(write_dicom, tmp_path, seed):
    levels = np.random.default_rng(seed).integers(254, 258, (33, 35))
    dicom = pydicom.dcmread(write_dicom(tmp_path / "rle.dcm", levels))
    dicom.compress(uid.RLELossless)
    assert np.array_equal(read_image(save_dicom(dicom)).image, levels)


@pytest.mark.parametrize("photometric", ["RGB", "YBR_FULL"])
def test_read_image_with_colour_dicom_averages_rgb(dicom, photometric):
    dicom.set_pixel_data(np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8), photometric, 8)
    expected = dicom.pixel_array.astype(np.float32).mean(axis=2)
    assert np.array_equal(read_image(save_dicom(dicom)).image, expected)
