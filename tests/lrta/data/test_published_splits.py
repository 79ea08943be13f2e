"""The expected digests were computed by commit 3e5395a. Published scores depend on these splits."""

import hashlib
import json

import pytest

from lrta.data.dataset import read_studies


def hash_splits(studies):
    lines = sorted(f"{study.study_id.rpartition('source2/')[2]} {study.split} {study.fault}" for study in studies)
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:12]


def generate_files(source_format):
    numbers = range(1, 121)
    if source_format == "kaggle":
        reports = "".join(f"{number},Clear.,\n" for number in numbers)
        return {"indiana_reports.csv": f"uid,findings,impression\n{reports}", "indiana_projections.csv": "uid,filename"}
    if source_format == "official":
        return {f"ecgen-radiology/{number}.xml": "<eCitation/>" for number in numbers}
    if source_format == "chexpert":
        splits = {number: "train" if number < 110 else "valid" for number in numbers}
        rows = "".join(f"{split}/patient{n // 2:05}/study{n}/a.jpg,Clear.,,{split}\n" for n, split in splits.items())
        return {"df_chexpert_plus_1.csv": f"path_to_image,section_findings,section_impression,split\n{rows}"}
    if source_format == "r2gen":
        entries = [{"id": f"CXR{n}_1", "report": "Clear.", "image_path": [f"CXR{n}_1/0.png"]} for n in numbers]
        return {"annotation.json": json.dumps({"train": entries[:100], "val": [], "test": entries[100:]})}
    splits = ["train", "train", "validate", "test", ""]
    rows = "".join(f"d{n},{10000000 + n // 2},{n},{splits[n // 2 % 5]}\n" for n in numbers)
    table = f"dicom_id,subject_id,study_id,split\n{rows}"
    return {"mimic-cxr-2.0.0-metadata.csv": table, "mimic-cxr-2.0.0-split.csv": table, "files/p10/s1.txt": "Clear."}


@pytest.mark.parametrize(
    ("source_format", "expected"),
    [
        ("kaggle", "8657bc67de88"),
        ("official", "8657bc67de88"),
        ("chexpert", "f85c265c7915"),
        ("r2gen", "868c4501d905"),
        ("mimic", "c39dba8206c1"),
    ],
)
def test_read_studies_generated_public_source_keeps_released_splits(source_format, expected, tmp_path):
    for name, text in generate_files(source_format).items():
        path = tmp_path / "source" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (tmp_path / "table.csv").write_text("study_id,image\n1,a.png\n")
    assert hash_splits(read_studies([tmp_path / "source"])) == expected
    assert hash_splits(read_studies([tmp_path / "table.csv", tmp_path / "source"])[1:]) == expected


@pytest.mark.parametrize(
    ("name", "expected"), [("openi", "76544c393982"), ("openi-extras/NLMCXR_reports.tgz", "51a4964468df")]
)
def test_read_studies_real_openi_keeps_released_splits(name, expected, shared_data):
    assert hash_splits(read_studies([shared_data / name])) == expected
