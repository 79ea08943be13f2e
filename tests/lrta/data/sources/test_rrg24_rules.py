from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lrta.data.dataset import read_studies
from lrta.data.summary import build_summary, format_summary
from lrta.data.validation import StudyFilterResult


@pytest.fixture
def write_shard(write_file):
    def write_shard(directory, split, patient_numbers, findings="Clear."):
        row = {"findings": findings, "impression": "", "images": [{"bytes": b"image", "path": "a.jpg"}]}
        rows = [row | {"images_path": [f"train/patient{number:05}/study1/a.jpg"]} for number in patient_numbers]
        path = write_file(f"{directory}/{split}-00000-of-00001.parquet")
        pq.write_table(pa.Table.from_pylist(rows), path)
        return path.parent

    return write_shard


@pytest.fixture
def rrg24(write_shard):
    """Patients 190 to 199 are in both splits."""
    write_shard("rrg24", "train", range(200))
    return write_shard("rrg24", "validation", range(190, 210))


@pytest.fixture
def mimic(write_file):
    """Four studies for each patient and two images for each study. The ids descend, and study 999 has no metadata."""
    splits = ["train"] * 100 + ["validate"] * 4 + ["test"] * 8 + ["train"] * 100
    rows = [
        f"{index}{view},{10000000 + index // 4},{999 - index},{split}\n"
        for index, split in enumerate(splits)
        for view in "ab"
    ]
    header = "dicom_id,subject_id,study_id,split\n"
    write_file("mimic/mimic-cxr-2.0.0-metadata.csv", header + "".join(rows[2:]))
    for index in range(len(splits)):
        write_file(f"mimic/files/p10/s{999 - index}.txt", "FINDINGS: Clear.")
    return write_file("mimic/mimic-cxr-2.0.0-split.csv", header + "".join(rows)).parent


def count_outcomes(studies):
    return Counter(study.fault or study.split for study in studies)


@pytest.mark.parametrize("test_directory", ["rrg24", "public-test"])
def test_rrg24_with_test_shards_keeps_every_row_in_its_split(test_directory, rrg24, write_shard):
    studies = read_studies([rrg24, write_shard(test_directory, "test", [0, 300, 301])])
    assert count_outcomes(studies) == {"train": 200, "validation": 20, "test": 3}
    summary = build_summary(StudyFilterResult(studies, {}, 0))
    assert (summary["patients_across_splits"], summary["notes"]) == (11, {})
    assert "patients in more than one split, as in RRG24's own splits: 11" in format_summary(summary)


@pytest.mark.parametrize("has_hidden_set", [False, True])
def test_rrg24_without_test_reports_samples_test_from_unshared_training_patients(has_hidden_set, rrg24, write_shard):
    if has_hidden_set:
        write_shard("rrg24", "test", [300, 301], "to_generate")
    studies = [study for study in read_studies([rrg24]) if study.report.text]
    counts = count_outcomes(studies)
    assert (counts["validation"], counts["train"] + counts["test"]) == (20, 200)
    assert 2 <= counts["test"] <= 10
    summary = build_summary(StudyFilterResult(studies, {}, 0))
    assert summary["patients_across_splits"] == 10
    assert f"to test, as no test reports were given: {counts['test']}" in format_summary(summary)


@pytest.mark.parametrize("step", [1, -1])
def test_mimic_with_rrg24_gets_the_challenge_splits(step, mimic, rrg24, write_shard):
    write_shard("rrg24", "test", [300, 301])
    studies = [study for study in read_studies([mimic, rrg24][::step]) if study.patient_id.startswith("mimic")]
    assert count_outcomes(studies) == {
        "train": 194,
        "validation": 5,
        "RRG24 forbids MIMIC-CXR's official validation split": 4,
        "RRG24 forbids MIMIC-CXR's official test split": 8,
    }
    # make-interpret-mimic-cxr.py selects these from the same split table.
    expected_ids = {"798", "824", "929", "971", "993"}
    assert {study.study_id[-3:] for study in studies if study.split == "validation" and not study.fault} == expected_ids


def test_mimic_with_rrg24_without_test_shards_keeps_the_validation_set(mimic, rrg24):
    studies = [study for study in read_studies([mimic, rrg24]) if not study.fault]
    assert count_outcomes(studies)["validation"] == 25
    test_patients = {study.patient_id for study in studies if study.split == "test"}
    assert len(test_patients) >= 2
    assert {study.split for study in studies if study.patient_id in test_patients} == {"test"}


def test_chexpert_with_rrg24_drops_forbidden_and_leaking_studies(rrg24, write_file, write_shard):
    write_shard("rrg24", "test", [300, 301])
    patients = [("train", 5), ("train", 195), ("train", 205), ("valid", 64541)]
    rows = "".join(f"{split}/patient{number:05}/study2/a.jpg,Clear.,,{split}\n" for split, number in patients)
    table = write_file(
        "plus/df_chexpert_plus_1.csv", f"path_to_image,section_findings,section_impression,split\n{rows}"
    )
    studies = read_studies([table, rrg24])
    assert [study.fault for study in studies[:4]] == [
        "",
        "patient is in another split of RRG24",
        "patient is in another split of RRG24",
        "RRG24 forbids CheXpert's official validation split",
    ]
    assert count_outcomes(studies[4:]) == {"train": 200, "validation": 20, "test": 2}
