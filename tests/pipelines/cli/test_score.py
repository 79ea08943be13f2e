import base64
import json

import pytest

from lrta.evaluation.predictions import read_predictions, write_predictions
from lrta.evaluation.references import read_references
from lrta.text.sections import ReportSections


def test_score_with_r2gen_protocol_reproduces_published_scores(lrta, shared_data):
    files = (shared_data / "openi-extras" / name for name in ("cvt2distilgpt2_test_predictions.csv", "annotation.json"))
    result = lrta("score", *files, "--protocol", "r2gen", "--json", "--metrics=none")

    scores = json.loads(result.stdout)
    expected = {"bleu_1": 0.47341, "bleu_4": 0.17524, "rouge_l": 0.37611, "cider": 0.69411}
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=5e-5)
    assert "only 4 distinct reports" in result.stderr


def test_score_with_r2gen_protocol_and_other_references_exits_2(lrta, tmp_path):
    (tmp_path / "reports.csv").write_text("study_id,report\n1,Dark lungs.")
    result = lrta("score", tmp_path / "reports.csv", tmp_path / "reports.csv", "--protocol", "r2gen", status=2)
    assert "needs R2Gen's annotation.json" in result.stderr


@pytest.mark.parametrize(
    ("ids", "message"),
    [("a", "1 study (b) without a prediction"), ("abz", "1 study (z) not among"), ("abb", "study 'b' has a report")],
)
def test_score_with_missing_unknown_or_repeated_ids_names_them(lrta, ids, message, tmp_path):
    for name, study_ids in {"written.csv": ids, "true.csv": "ab"}.items():
        write_predictions(tmp_path / name, [(study_id, ReportSections("Dark lungs.")) for study_id in study_ids])
    assert message in lrta("score", tmp_path / "written.csv", tmp_path / "true.csv", status=2).stderr


@pytest.fixture
def systems(phantoms, tmp_path):
    paths = tmp_path / "right.jsonl.gz", tmp_path / "shifted.csv.gz"
    for shift, path in enumerate(paths):
        write_predictions(
            path, [(study.study_id, phantoms[index - shift].report) for index, study in enumerate(phantoms)]
        )
    return paths


def test_score_with_saved_studies_as_cohort_gives_same_scores(lrta, systems, phantom_table, tmp_path):
    correct, shifted = systems
    first_result = lrta("score", shifted, phantom_table, "--metrics=none", "--out", tmp_path / "out")
    assert f"{len(read_references(phantom_table).scored_studies)} studies" in first_result.stderr
    assert "Not computed: meteor" in first_result.stderr
    assert "meteor" not in first_result.stdout

    second_result = lrta(
        "score", shifted, correct, "--metrics=none", "--studies", tmp_path / "out/studies.csv", "--json"
    )
    assert (
        json.loads(second_result.stdout)["bleu_4"] == json.loads((tmp_path / "out/scores.json").read_text())["bleu_4"]
    )


def test_compare_with_better_first_system_gives_small_p(lrta, systems):
    correct, shifted = systems
    result = json.loads(lrta("compare", correct, shifted, correct, "--json").stdout)
    assert max(result["t_test_bleu_4"]["p"], result["paired_bootstrap"]["findings_f1"]["p"]) < 0.01
    assert "p = 1.0000" in lrta("compare", shifted, correct, correct).stdout


def test_zero_shot_sends_only_pixels_and_retries_only_failed_studies(lrta, phantom_table, chat_server, tmp_path):
    chat_server.replies += [400, "**Findings:** Dark lungs.\n\n## Impression:\nFine."]
    command = ["zero-shot", phantom_table, "--url", chat_server.url, "--model", "any", "--out", tmp_path / "gpt.csv"]

    assert "1 HTTP 400" in lrta(*command).stdout
    lrta(*command)

    test_count = len(read_references(phantom_table).scored_studies)
    assert (
        list(read_predictions(tmp_path / "gpt.csv").values()) == [ReportSections("Dark lungs.", "Fine.")] * test_count
    )
    assert len(chat_server.requests) == test_count + 1
    text, image, *_ = chat_server.requests[0].body["messages"][0]["content"]
    assert "phantom" not in text["text"]
    assert base64.b64decode(image["image_url"]["url"].partition(",")[2]).startswith(b"\x89PNG")


def write_reports(path, texts):
    write_predictions(path, [(str(index), ReportSections(text)) for index, text in enumerate(texts)])
    return path


def test_score_out_replaces_only_its_own_files(lrta, systems, tmp_path):
    arguments = ["score", *systems, "--metrics=none", "--out", tmp_path / "out"]
    (tmp_path / "out").mkdir()
    (tmp_path / "out/details.json").write_text("mine")
    assert "add --replace" in lrta(*arguments, status=2).stderr
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["mine"]

    lrta(*arguments, "--replace")
    lrta(*arguments)
    assert json.loads((tmp_path / "out/details.json").read_text())["studies"] == 40


def test_score_and_compare_print_warnings(lrta, tmp_path):
    references = write_reports(tmp_path / "references.csv", ["Kein Pneumothorax.", "Herz vergrößert."])
    constant = write_reports(tmp_path / "constant.csv", ["Lunge frei."] * 2)
    for arguments in (["score", constant], ["compare", references, constant]):
        warnings = lrta(*arguments, references, "--metrics=none").stderr
        assert "All 2 reports are the same" in warnings
        assert "labeller does not fit" in warnings


def test_compare_shows_a_requested_metric_that_has_no_interval(lrta, program, tmp_path):
    program("java")
    references = write_reports(tmp_path / "references.csv", ["The lungs are dark.", "The heart is small."])
    other = write_reports(tmp_path / "other.csv", ["Dark lungs.", "A big heart."])
    rows = json.loads(lrta("compare", references, other, references, "--metrics=meteor", "--json").stdout)
    assert rows["paired_bootstrap"]["meteor"]["difference"] > 0.3
