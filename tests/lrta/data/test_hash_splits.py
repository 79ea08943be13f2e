import hashlib
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from lrta.data.csv_io import write_table
from lrta.data.dataset import read_studies
from lrta.data.splits import split_image_paths


def split_patients(path, patient_ids, split=""):
    rows = [[f"s{index}", "a.png", patient_id, split] for index, patient_id in enumerate(patient_ids)]
    write_table(path, ["study_id", "image", "patient_id", "split"], rows)
    return {study.patient_id: study.split for study in read_studies([path])}


def make_ids(count, prefix="p"):
    return [f"{prefix}{index}" for index in range(count)]


def test_read_studies_large_table_follows_sha256_intervals(tmp_path):
    splits = split_patients(tmp_path / "table.csv", make_ids(2000))
    for patient_id, split in splits.items():
        value = int(hashlib.sha256(patient_id.encode()).hexdigest(), 16) / 2**256
        assert split == ("test" if value < 0.1 else "validation" if value >= 0.9 else "train")


@pytest.mark.parametrize("given_split", ["", "train"])
@pytest.mark.parametrize("seed", range(20))
def test_read_studies_growing_table_never_holds_out_a_training_patient(seed, given_split, tmp_path):
    rng = random.Random(seed)
    patient_ids = make_ids(400, f"{seed}-")
    previous_splits = {}
    for count in [15, *sorted(rng.sample(range(16, 60), 12)), 200, 400]:
        splits = split_patients(tmp_path / "table.csv", rng.sample(patient_ids[:count], count), given_split)
        moved_ids = [patient_id for patient_id in previous_splits if splits[patient_id] != previous_splits[patient_id]]
        assert {splits[patient_id] for patient_id in moved_ids} <= {"train"}
        assert min(Counter(splits.values())[split] for split in ("train", "validation", "test")) >= 2
        previous_splits = splits
    assert moved_ids == []


@pytest.mark.parametrize(("count", "expected_minimum"), [(1, 0), (5, 0), (6, 1), (14, 1), (15, 2)])
def test_read_studies_small_table_pads_held_out_splits_to_the_minimum(count, expected_minimum, tmp_path):
    counts = [Counter(split_patients(tmp_path / "t.csv", make_ids(count, f"{seed}-")).values()) for seed in range(40)]
    assert min(counter["test"] for counter in counts) == expected_minimum
    assert min(counter["validation"] for counter in counts) == expected_minimum


def test_read_studies_table_without_test_split_keeps_its_validation_split(tmp_path):
    expected = split_patients(tmp_path / "unsplit.csv", make_ids(200))
    rows = [[patient_id, "a.png", "train"] for patient_id in expected] + [["extra", "a.png", "validation"]]
    write_table(tmp_path / "table.csv", ["study_id", "image", "split"], rows)
    splits = {study.study_id: study.split for study in read_studies([tmp_path / "table.csv"])}
    assert splits.pop("extra") == "validation"
    assert splits == {key: "test" if split == "test" else "train" for key, split in expected.items()}


@pytest.mark.parametrize("count", [16, 200])
def test_read_studies_source_prefix_moves_no_study(count, tmp_path):
    paths = [tmp_path / "other.csv", tmp_path / "table.csv"]
    for path in paths:
        write_table(path, ["study_id", "image"], [[study_id, "a.png"] for study_id in make_ids(count)])
    expected = [study.split for study in read_studies(paths[1:])]
    assert [study.split for study in read_studies(paths)[count:]] == expected


@pytest.mark.parametrize("step", [1, -1])
def test_read_studies_patient_used_as_padding_in_one_table_stays_in_training(step, tmp_path):
    small_splits = split_patients(tmp_path / "small.csv", make_ids(15, "a"))
    large_splits = split_patients(tmp_path / "large.csv", make_ids(300, "a"))
    assert not small_splits.items() <= large_splits.items()
    studies = read_studies([tmp_path / "small.csv", tmp_path / "large.csv"][::step])
    expected = {(patient_id, split, "") for patient_id, split in large_splits.items()}
    assert {(study.patient_id, study.split, study.fault) for study in studies} == expected


@pytest.mark.parametrize(
    ("original", "resaved"),
    [("{:08}", "{}"), ("{}", "{}.0"), ("{}", "{},00"), ("{}", "{:,}"), ("{}", "{:,}.00"), ("ab{}", "AB{}")],
)
def test_read_studies_resaved_patient_ids_keep_their_splits(original, resaved, tmp_path):
    numbers = range(1000, 200_000, 1500)
    expected = split_patients(tmp_path / "table.csv", map(original.format, numbers))
    assert list(split_patients(tmp_path / "table.csv", map(resaved.format, numbers)).values()) == [*expected.values()]


def test_read_studies_dicom_directory_is_split_like_a_table(write_dicom, tmp_path):
    expected = split_patients(tmp_path / "table.csv", make_ids(200))
    for index, patient_id in enumerate(make_ids(60)):
        write_dicom(tmp_path / f"{index}.dcm", np.eye(32), StudyInstanceUID=f"1.{index}", PatientID=patient_id)
    splits = {study.patient_id: study.split for study in read_studies([tmp_path])}
    assert splits == {patient_id: expected[patient_id] for patient_id in make_ids(60)}


def test_draw_splits_more_images_move_no_image():
    paths = make_ids(400, "/boxes/images/")
    assert split_image_paths(paths[:200]).items() <= split_image_paths(paths).items()


def test_draw_splits_moved_root_moves_no_image():
    before, after = (split_image_paths(make_ids(100, f"{root}/images/"), Path(root)) for root in ("/old", "/new"))
    assert list(before.values()) == list(after.values())
