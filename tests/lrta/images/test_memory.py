"""Memory bounds when decoding small files that contain large images."""

import io
import struct
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import apply_modality_lut, apply_voi_lut

from lrta import InputError
from lrta.images.io import ImageBytes, open_image, read_image
from lrta.images.pixel_budget import PixelBudget

IMAGE_SIZE = 8000
WINDOW = {"RescaleSlope": 1.5, "RescaleIntercept": -7, "WindowCenter": 3000, "WindowWidth": 9000}
PEAK_MEMORY_SCRIPT = """
import re, sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import lrta.images.dicom
from lrta.inference.zero_shot import _encode_data_url

def get_peak_mib():
    return int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) >> 10

baseline = get_peak_mib()
list(ThreadPoolExecutor(8).map(_encode_data_url, sys.argv[1:]))
print(get_peak_mib() - baseline)
"""


@pytest.fixture
def make_dicom(write_dicom, tmp_path):
    def write_image(levels, syntax, frame=None, **elements):
        dicom = pydicom.dcmread(write_dicom(tmp_path / "image.dcm", levels, **elements))
        dicom.file_meta.TransferSyntaxUID = syntax
        if frame:
            dicom.PixelData = encapsulate([bytes(frame)])
        dicom.save_as(tmp_path / "image.dcm")
        return tmp_path / "image.dcm"

    return write_image


def test_open_image_with_concurrent_largest_images_has_peak_memory_of_one(make_dicom, tmp_path):
    levels = np.repeat(np.arange(IMAGE_SIZE, dtype=np.uint16)[:, None], IMAGE_SIZE, axis=1)
    dicom_path = make_dicom(levels, uid.DeflatedExplicitVRLittleEndian, **WINDOW)
    Image.fromarray(levels.astype(np.uint8)).save(tmp_path / "image.png", compress_level=1)
    paths = [dicom_path, tmp_path / "image.png"] * 2
    peak_mib = int(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY_SCRIPT, *paths]))
    assert peak_mib < 600  # One image is 244 MiB in float32, and 122 MiB as stored.


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian])
@pytest.mark.parametrize("elements", [{}, WINDOW, WINDOW | {"VOILUTFunction": "SIGMOID"}])
def test_read_image_in_strips_equals_whole_image_transform(make_dicom, syntax, elements):
    path = make_dicom(np.random.default_rng(0).integers(0, 4096, (901, 700)), syntax, **elements)
    dicom = pydicom.dcmread(path)
    expected = apply_voi_lut(apply_modality_lut(dicom.pixel_array, dicom), dicom).astype(np.float32)
    assert np.array_equal(read_image(path).image, expected)


def make_rle_frame(run_count):
    segment = b"\x81\x07" * run_count
    return struct.pack("<16L", 2, 64, 64 + len(segment), *[0] * 13) + segment * 2


@pytest.mark.parametrize(
    ("syntax", "make_frame"),
    [
        (uid.JPEGBaseline8Bit, lambda: imagecodecs.jpeg8_encode(np.zeros((4000, 4000), np.uint8))),
        (uid.RLELossless, lambda: make_rle_frame(125_000)),
    ],
)
def test_read_image_with_stream_larger_than_header_raises_before_decoding(make_dicom, syntax, make_frame):
    read_image(make_dicom(np.eye(64), uid.ExplicitVRLittleEndian))  # Keeps imports out of the peak.
    path = make_dicom(np.eye(64), syntax, make_frame())
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="damaged"):
            read_image(path)
        assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
    finally:
        tracemalloc.stop()


def test_read_image_with_excessive_element_count_raises_input_error(make_dicom):
    content = make_dicom(np.eye(64), uid.ExplicitVRLittleEndian).read_bytes()
    repeated_element = struct.pack("<HH2sH", 0x7FE1, 0x0010, b"LO", 0)
    with pytest.raises(InputError, match="damaged"):
        read_image(ImageBytes("many.dcm", content + repeated_element * 300_000))


def test_read_image_with_large_private_element_is_decoded(make_dicom):
    path = make_dicom(np.eye(64), uid.ExplicitVRLittleEndian)
    private_element = struct.pack("<HH2sHL", 0x7FE1, 0x1001, b"OB", 0, 2**21) + bytes(2**21)
    assert np.array_equal(read_image(ImageBytes("large.dcm", path.read_bytes() + private_element)).image, np.eye(64))


def test_read_image_error_traceback_references_no_pixels():
    file = io.BytesIO()
    Image.new("L", (64, 64)).save(file, "PNG")
    with pytest.raises(InputError, match="blank") as raised:
        read_image(ImageBytes("blank.png", file.getvalue()))
    local_values = [value for entry in raised.traceback for value in entry.frame.f_locals.values()]
    assert not [value for value in local_values if isinstance(value, Image.Image | np.ndarray)]


def test_open_image_over_budget_waits_until_block_ends(monkeypatch, pair):
    monkeypatch.setattr("lrta.images.io.PIXEL_BUDGET", PixelBudget(1))
    with ThreadPoolExecutor(1) as pool:
        with open_image(pair[0]) as radiograph:
            expected = radiograph.pixels(32)
            future = pool.submit(read_image, pair[0])
            with pytest.raises(TimeoutError):
                future.result(0.2)
        assert np.array_equal(future.result(30).pixels(32), expected)
