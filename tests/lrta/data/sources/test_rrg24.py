from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lrta import InputError
from lrta.data.dataset import read_studies
from lrta.data.sources import SourceOptions, read_source
from lrta.exporters.rrg24 import write_submission
from lrta.text.sections import ReportSections


def make_row(findings, impression, path="padchest/x.png"):
    images = [{"bytes": findings.encode(), "path": "x.png"}, {"bytes": b"second", "path": None}]
    return {
        "source": "any",
        "findings": findings,
        "impression": impression,
        "images": images,
        "images_path": [path] * 2,
    }


@pytest.fixture
def rrg24(write_file, tmp_path):
    hidden_rows = [make_row("to_generate", ""), make_row("to_generate", "to_generate"), make_row("", "to_generate")]
    shards = {
        "train-00000-of-00002": [make_row("One.", "", "chexpert/train/patient00007/study1/view1.jpg")],
        "train-00001-of-00002": [make_row("Two.", "Fine.")],
        "validation-00000-of-00001": [make_row("Three.", "", "chexpert/train/patient00007/study2/view1.jpg")],
        "test-00000-of-00001": [
            {key: value for key, value in row.items() if key != "images_path"} for row in hidden_rows
        ],
    }
    for name, rows in shards.items():
        pq.write_table(pa.Table.from_pylist(rows), write_file(f"in/data/{name}.parquet"))
    return tmp_path / "in"


def test_read_studies_rrg24_unpacks_images_and_keeps_a_patient_in_two_splits(rrg24, tmp_path):
    studies = {study.study_id: study for study in read_studies([rrg24], SourceOptions(unpack_to=tmp_path / "out"))}
    assert [Path(image.path).read_bytes() for image in studies["train-1"].images] == [b"Two.", b"second"]
    assert studies["train-1"].report == ReportSections("Two.", "Fine.")
    assert [(studies[name].split, studies[name].fault) for name in ("train-0", "validation-0")] == [
        ("train", ""),
        ("validation", ""),
    ]
    assert [studies[f"test-{index}"].report.text for index in range(3)] == [""] * 3


def test_read_source_missing_shard_raises_input_error(rrg24):
    (rrg24 / "data" / "train-00000-of-00002.parquet").unlink()
    with pytest.raises(InputError, match="has 1 train shards"):
        read_source(rrg24)


def test_write_submission_missing_prediction_keeps_lines_aligned(rrg24, tmp_path):
    predictions = {
        "test-2": ReportSections("F2", "I\n2"),
        "test-1": ReportSections("F1", "I1"),
        "train-0": ReportSections("no", "no"),
    }
    counts = write_submission(predictions, rrg24, tmp_path / "out")
    assert (tmp_path / "out" / "findings.txt").read_text() == "\nF1\n"
    assert (tmp_path / "out" / "impression.txt").read_text() == "I1\nI 2\n"
    assert counts["empty in findings.txt"] == 1
