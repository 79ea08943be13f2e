import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lrta import InputError
from lrta.images.io import ImageBytes, read_image


@pytest.fixture
def levels(pair):
    return np.asarray(Image.open(pair[0])).astype(np.uint16)


def compute_max_difference(path, reference):
    return np.abs(read_image(path).pixels(64) - read_image(reference).pixels(64)).max()


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "P"])
def test_read_image_colour_modes_give_the_same_pixels(mode, pair, tmp_path):
    Image.open(pair[0]).convert(mode).save(tmp_path / "saved.png")
    assert compute_max_difference(tmp_path / "saved.png", pair[0]) < 1e-5


def test_read_image_16_bit_png_is_not_clipped(levels, pair, tmp_path):
    Image.fromarray(levels * 200).save(tmp_path / "deep.png")
    assert compute_max_difference(tmp_path / "deep.png", pair[0]) < 1e-5


def test_read_image_rotated_jpeg_with_wrong_extension_is_decoded_upright(pair, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(pair[0]).rotate(90).save(tmp_path / "really_jpeg.png", "JPEG", quality=98, exif=exif)
    assert compute_max_difference(tmp_path / "really_jpeg.png", pair[0]) < 0.02


@pytest.mark.parametrize(
    ("inverted", "options"),
    [
        (False, {}),
        (False, {"RescaleSlope": 2, "RescaleIntercept": -100}),
        (False, {"photometric": "MONOCHROME1", "PresentationLUTShape": "IDENTITY"}),
        (True, {"photometric": "MONOCHROME1"}),
        (True, {"photometric": "MONOCHROME1", "PresentationLUTShape": "INVERSE"}),
    ],
)
def test_read_image_dicom_is_inverted_at_most_once(inverted, options, levels, pair, write_dicom, tmp_path):
    path = write_dicom(tmp_path / "image.dcm", 255 - levels if inverted else levels, **options)
    assert compute_max_difference(path, pair[0]) < 1e-5


def test_read_image_dicom_window_is_applied(levels, write_dicom, tmp_path):
    windowed = write_dicom(tmp_path / "windowed.dcm", levels, WindowCenter=100.5, WindowWidth=101)
    clipped = write_dicom(tmp_path / "clipped.dcm", levels.clip(50, 150))
    assert compute_max_difference(windowed, clipped) < 1e-4


def test_read_image_empty_file_raises_input_error(tmp_path):
    (tmp_path / "empty.png").touch()
    with pytest.raises(InputError, match=r"empty\.png: the file is empty"):
        read_image(tmp_path / "empty.png")


def test_read_image_truncated_png_raises_input_error(pair):
    with pytest.raises(InputError, match=r"cut\.png: the image is truncated"):
        read_image(ImageBytes("cut.png", pair[0].read_bytes()[:2000]))


def test_read_image_ct_slice_raises_input_error(levels, write_dicom, tmp_path):
    with pytest.raises(InputError, match=r"slice\.dcm: the DICOM modality is CT"):
        read_image(write_dicom(tmp_path / "slice.dcm", levels, Modality="CT"))


@pytest.mark.parametrize(
    ("size", "expected_message"),
    [((64, 64), "is blank"), ((8, 64), "under 32 pixels"), ((9000, 9000), "more than 64,000,000")],
)
def test_read_image_blank_or_invalid_size_raises_input_error(size, expected_message, tmp_path):
    Image.new("1", size).save(tmp_path / "odd.png")
    with pytest.raises(InputError, match=expected_message):
        read_image(tmp_path / "odd.png")


@given(offset=st.integers(0, 400), random_bytes=st.binary(min_size=1, max_size=8))
def test_read_image_corrupted_header_gives_finite_pixels_or_input_error(pair, offset, random_bytes):
    content = pair[0].read_bytes()
    corrupted = content[:offset] + random_bytes + content[offset + len(random_bytes) :]
    try:
        pixels = read_image(ImageBytes("damaged", corrupted)).pixels(32)
    except InputError as error:
        assert str(error).startswith("damaged: ")
    else:
        assert np.isfinite(pixels).all()


def test_read_image_real_dicom_files_give_bright_spine_and_reject_ct(shared_data):
    for name in ("chest_jpeg.dcm", "chest_monochrome1_jpeg2000.dcm"):
        pixels = read_image(shared_data / "dicom" / name).pixels(48)
        spine_level = pixels[20:30, 22:26].mean()
        lung_level = pixels[14:24, 12:17].mean()
        assert spine_level > lung_level
    with pytest.raises(InputError, match="modality is CT"):
        read_image(shared_data / "dicom" / "not_chest_ct.dcm")


def test_read_image_large_jpeg_matches_full_resolution_decoding(pair, tmp_path):
    large_image = Image.open(pair[0]).resize((2500, 3003), Image.Resampling.BICUBIC)
    large_image.save(tmp_path / "large.jpg", quality=95)
    large_image.save(tmp_path / "large.png", compress_level=0)
    assert compute_max_difference(tmp_path / "large.jpg", tmp_path / "large.png") < 0.02


@pytest.mark.parametrize(
    ("fit", "expected_width", "expected_content_height"), [("pad", 64, 32), ("crop", 64, 64), ("stretch", 64, 64)]
)
def test_pixels_wide_image_is_made_square_by_each_fit(fit, expected_width, expected_content_height, tmp_path):
    Image.fromarray(np.tile(np.linspace(50, 250, 200, dtype=np.uint8), (100, 1))).save(tmp_path / "wide.png")
    pixels = read_image(tmp_path / "wide.png").pixels(64, fit)
    assert (pixels.shape[1], np.count_nonzero(pixels[:, -1])) == (expected_width, expected_content_height)
    assert pixels[32, -1] == pytest.approx(0.75 if fit == "crop" else 1, abs=0.02)
