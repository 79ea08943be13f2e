from dataclasses import replace
from pathlib import Path

import pytest

from lrta import InputError
from lrta.data.dataset import check_dataset_output, read_dataset, read_dataset_boxes, write_dataset
from lrta.data.sources.boxes import RegionBox
from lrta.data.study import Study, StudyImage
from lrta.data.validation import StudyFilterResult


def make_study(image_path):
    return Study("1", "1", [StudyImage(str(image_path), "frontal", "digest")], "Dark lungs.", split="train")


def test_write_dataset_failed_rewrite_keeps_the_previous_dataset(tmp_path):
    study = make_study("/images/1.png")
    write_dataset(tmp_path, StudyFilterResult([study], {}, 0), [], "first")

    def read_invalid_boxes():
        raise InputError("invalid box")
        yield

    with pytest.raises(InputError, match="invalid box"):
        write_dataset(
            tmp_path, StudyFilterResult([replace(study, study_id="2")], {}, 0), read_invalid_boxes(), "second"
        )
    assert read_dataset(tmp_path) == [study]
    check_dataset_output(tmp_path)


@pytest.mark.parametrize(
    "names", [["dropped.csv"], ["unpacked-images", "summary.json"], ["dropped.csv", "studies.parquet"]]
)
def test_check_dataset_output_conflicting_user_file_raises_input_error(tmp_path, names):
    for name in names:
        (tmp_path / name).write_text("mine")
    with pytest.raises(InputError):
        check_dataset_output(tmp_path)


@pytest.mark.parametrize(
    ("dataset", "image"),
    [
        (".", "unpacked-images/a1/1.png"),
        ("stages/dataset-b2", "unpacked-images/a1/1.png"),
        ("stages/dataset-b2", "stages/phantoms-c3/images/1.png"),
    ],
)
def test_read_dataset_moved_directory_relocates_stored_images(tmp_path, dataset, image):
    image_path = tmp_path / "before" / image
    image_path.parent.mkdir(parents=True)
    image_path.touch()
    box = RegionBox(str(image_path), "spine", 0, 0, 1, 1)
    write_dataset(tmp_path / "before" / dataset, StudyFilterResult([make_study(image_path)], {}, 0), [box], "key")

    moved_directory = (tmp_path / "before").rename(tmp_path / "after")

    assert Path(read_dataset(moved_directory / dataset)[0].images[0].path) == moved_directory / image
    assert Path(next(read_dataset_boxes(moved_directory / dataset)).image) == moved_directory / image
