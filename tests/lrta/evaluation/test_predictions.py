import pytest

from lrta import InputError
from lrta.evaluation.predictions import read_predictions, write_predictions
from lrta.evaluation.references import read_references
from lrta.text.sections import ReportSections


@pytest.mark.parametrize("name", ["predictions.csv", "predictions.jsonl"])
def test_predictions_file_round_trip_preserves_reports(name, tmp_path):
    reports = {"007": ReportSections('-A "spot", left.', ""), "8": ReportSections("", "Fine.")}
    write_predictions(tmp_path / name, reports.items())
    assert read_predictions(tmp_path / name) == reports


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ('{"study_id": 1, "findings": "a"}\n{"study_id": "1", "findings": "b"}', "line 2: study '1' has a report"),
        ('{"study_id": 1, "text": "a"}', "no reports"),
        ('{"study_id": 1, "findings": ["a"]}', "must be text"),
        ('{"study_id": 1, "findings": "' + "a" * 40_000 + '"}', "over 32,767 characters"),
        ("[" * 100_000, "line 1: not a JSON object"),
    ],
    ids=["duplicate", "no section", "list", "length", "nesting"],
)
def test_read_predictions_invalid_file_raises_input_error(content, expected_message, tmp_path):
    (tmp_path / "predictions.jsonl").write_text(content)
    with pytest.raises(InputError, match=expected_message):
        read_predictions(tmp_path / "predictions.jsonl")


def test_read_references_source_returns_test_split(phantom_table):
    references = read_references(phantom_table)
    assert [study.split for study in references.scored_studies] == ["test"] * 3
    assert {study.split for study in references.others} == {"train", "validation"}
