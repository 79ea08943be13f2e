"""The CheXpert Plus, R2Gen and DICOM formats, format detection, and combining sources."""

import json
from pathlib import Path

import numpy as np
import pytest

from lrta import InputError
from lrta.data.dataset import read_studies
from lrta.data.sources import read_source

CHEXPERT = """\
path_to_image,frontal_lateral,patient_report_date_order,section_findings,section_impression,split
train/patient00001/study1/view1_frontal.jpg,Frontal,1,"
Big heart.
",Bad.,train
train/patient00001/study1/view2_lateral.jpg,Lateral,1,Big heart.,Bad.,train
valid/patient64541/study1/view1_frontal.jpg,Frontal,2,,Edema.,valid
"""


@pytest.fixture
def chexpert(write_file, tmp_path):
    write_file("chexpert/df_chexpert_plus_240401.csv", CHEXPERT)
    write_file("chexpert/PNG/train/patient00001/study1/view1_frontal.png")
    write_file("chexpert/PNG/train/patient00001/study1/view2_lateral.png")
    write_file("chexpert/PNG/valid/patient64541/study1/view1_frontal.png")
    labels = [
        {"path_to_image": "train/patient00001/study1/view1_frontal.jpg", "Cardiomegaly": 1.0, "Edema": None},
        {"path_to_image": "valid/patient64541/study1/view1_frontal.jpg", "No Finding": 1.0},
    ]
    write_file("chexpert/chexbert_labels/findings_fixed.json", "\n".join(map(json.dumps, labels)))
    return tmp_path / "chexpert"


@pytest.fixture
def r2gen(write_file, tmp_path):
    def make_entry(number):
        return {"id": f"CXR{number}_IM-1", "report": "Dark lungs.", "image_path": [f"CXR{number}_IM-1/0.png"]}

    mimic_entries = [
        {"id": n, "study_id": 5, "report": "A\n b.", "image_path": [f"p10/p10000001/s5/{n}.jpg"]} for n in "ab"
    ]
    write_file(
        "r2gen/annotation.json", json.dumps({"train": [make_entry(1)], "val": [make_entry(2)], "test": mimic_entries})
    )
    write_file("r2gen/images/CXR1_IM-1/0.png")
    return tmp_path / "r2gen"


def test_read_source_chexpert_plus_gives_sections_views_tags_and_splits(chexpert):
    first, second = studies = read_source(chexpert)
    assert (first.study_id, first.patient_id, first.findings) == ("patient00001/study1", "chexpert 1", "Big heart.")
    assert [(image.view, Path(image.path).exists()) for image in first.images] == [("frontal", True), ("lateral", True)]
    assert [study.tags for study in studies] == [["cardiomegaly"], None]
    assert second.split == "validation"


def test_read_studies_r2gen_keeps_its_splits(r2gen):
    studies = read_studies([r2gen])
    assert [(study.patient_id, study.split, len(study.images)) for study in studies] == [
        ("openi 1", "train", 1),
        ("openi 2", "validation", 1),
        ("mimic 10000001", "test", 2),
    ]
    assert Path(studies[0].images[0].path).exists()


@pytest.mark.parametrize("content", ["[]", "{", '{"train": [{"id": 1, "report": "a", "image_path": "a.png"}]}'])
def test_read_source_invalid_r2gen_annotation_raises_input_error(content, write_file):
    with pytest.raises(InputError, match="not R2Gen's layout"):
        read_source(write_file("annotation.json", content))


def test_read_studies_real_r2gen_gives_published_split_sizes(shared_data):
    splits = [study.split for study in read_studies([shared_data / "openi-extras" / "annotation.json"])]
    assert [splits.count(split) for split in ("train", "validation", "test")] == [2069, 296, 590]


def test_read_studies_mixed_formats_prefix_ids_and_discard_tags(chexpert, r2gen):
    studies = read_studies([chexpert, r2gen])
    assert [study.study_id.partition("/")[0] for study in studies] == ["source1"] * 2 + ["source2"] * 3
    assert all(study.tags is None for study in studies)


def test_read_source_directory_with_two_sources_raises_input_error(chexpert, r2gen, tmp_path):
    with pytest.raises(InputError, match=r"holds several sources.*\(R2Gen\).*\(CheXpert Plus\)"):
        read_source(tmp_path)


def test_read_source_unknown_directory_raises_input_error(write_file, tmp_path):
    write_file("picture.png")
    with pytest.raises(InputError, match="not a known layout"):
        read_source(tmp_path)


def test_read_source_dicom_directory_groups_files_by_study(write_file, write_dicom, tmp_path):
    files = {
        "a/IM1": ("1.1", "x", "DX"),
        "b/IM2.dcm": ("1.1", "x", "CR"),
        "b/dose": ("1.1", "x", "SR"),
        "c/IM1": ("1.2", "x", "CT"),
        "d/IM1": ("1.3", "x", "DX"),
        "d/IM2": ("1.3", "y", "DX"),
    }
    for name, (study, patient_id, modality) in files.items():
        write_dicom(write_file(name), np.eye(32), StudyInstanceUID=study, PatientID=patient_id, Modality=modality)
    write_file("empty.dcm", b"")
    write_file("notes.txt")
    assert [(study.study_id, len(study.images), study.fault) for study in read_source(tmp_path)] == [
        ("1.1", 2, ""),
        ("1.2", 0, "not a radiograph"),
        ("1.3", 2, "images of several patients"),
        ("empty.dcm", 1, ""),
    ]
