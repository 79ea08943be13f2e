import csv
import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from lrta.data.csv_io import write_table
from lrta.data.dataset import read_dataset
from lrta.evaluation.predictions import read_predictions
from lrta.text.quality_rules import QUALITY_RULES


@pytest.fixture
def scores(demo):
    return json.loads((demo.directory / "evaluation" / "scores.json").read_text())


@pytest.fixture
def dataset(demo):
    return next(demo.directory.glob("stages/dataset-*"))


def test_demo_model_scores_above_baselines(scores):
    assert scores["model"]["findings_f1"] >= 0.8
    # The references name a zone and say "Normal chest", for which the tags are no evidence.
    assert scores["model"]["findings_section_bleu_4"] >= 0.9
    assert scores["shuffled_images"]["findings_f1"] < scores["model"]["findings_f1"] / 2
    assert scores["constant"]["findings_f1"] < scores["nearest_image"]["findings_f1"] < scores["model"]["findings_f1"]


def test_demo_prints_scores_and_served_report_with_empty_stderr(demo):
    for expected in ("2 cpu worker(s)", "phantoms, not X-rays", "nearest_image", "lrta serve", "IMPRESSION: "):
        assert expected in demo.stdout
    assert demo.stderr == ""


def test_trackers_after_demo_contain_curves_but_no_report_or_id(demo):
    with closing(sqlite3.connect(demo.directory / "mlflow.db")) as database:
        assert {"loss", "findings_f1"} <= {key for (key,) in database.execute("select key from metrics")}
        (parent,) = database.execute("select distinct value from tags where key = 'mlflow.parentRunId'")
        names = dict(database.execute("select run_uuid, name from runs"))
        assert names.pop(*parent) == "run"
        assert {"finetune lr=0.0003,batch=16", "test shuffled_images"} <= set(names.values())
        assert list(database.execute("select name, alias from registered_model_aliases")) == [("run", "best")]
    event_files = list(demo.directory.glob("tensorboard/finetune/*/events.*"))
    assert len(event_files) == 2
    for path in [demo.directory / "mlflow.db", *event_files]:
        assert b"learning_rate" in path.read_bytes()
        assert b"phantom-0" not in path.read_bytes()
        assert b"heart is" not in path.read_bytes()


def read_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*") if path.is_file()}


def test_run_when_finished_repeats_no_stage(demo, lrta):
    expected_times = read_modification_times(demo.directory / "stages")
    assert expected_times

    output = lrta("run", "demo", "--out", demo.directory).stdout

    assert read_modification_times(demo.directory / "stages") == expected_times
    assert "nearest_image" in output


def test_run_with_other_settings_keeps_finished_model(demo, lrta):
    before = (demo.directory / "model/model.json").read_text(), (demo.directory / "config.yaml").read_text()
    error_output = lrta("run", "demo", "--out", demo.directory, "finetune.epochs=3", status=2).stderr
    assert "was made with finetune.epochs=2" in error_output
    assert before == ((demo.directory / "model/model.json").read_text(), (demo.directory / "config.yaml").read_text())


def test_predict_without_reports_and_tags_gives_same_predictions(demo, dataset, lrta, tmp_path):
    with (tmp_path / "images_only.csv").open("w") as file:
        rows = [[study.study_id, image.path] for study in read_dataset(dataset, "test") for image in study.images]
        csv.writer(file).writerows([["study_id", "image"], *rows, ["lost", "nowhere.png"]])

    result = lrta("predict", demo.directory, tmp_path / "images_only.csv", "--out", tmp_path / "blind.csv")

    expected = read_predictions(demo.directory / "evaluation" / "predictions.csv")
    assert read_predictions(tmp_path / "blind.csv") == expected
    assert "1 studies were skipped" in result.stdout
    assert "lost,image file not found" in (tmp_path / "blind.skipped.csv").read_text()


def test_score_on_run_predictions_matches_run_scores(demo, dataset, scores, lrta):
    output = lrta(
        "score", demo.directory / "evaluation" / "predictions.csv", dataset, "--json", "--metrics=none"
    ).stdout
    assert json.loads(output) == pytest.approx(scores["model"])


def test_demo_reports_violate_no_quality_rule(scores):
    assert {scores["model"][f"{rule_name}_rate"] for rule_name in QUALITY_RULES} == {0}


def test_html_pages_contain_patient_data_only_in_cases(demo, browser):
    page = browser.new_page()
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    texts = {}
    for name in ("report.html", "cases.html"):
        page.goto((demo.directory / "evaluation" / name).as_uri())
        assert page.evaluate("document.images.length > 3 && [...document.images].every(image => image.naturalWidth)")
        texts[name] = page.inner_text("body")
    assert all(url.startswith(("file:", "data:")) for url in requested_urls)
    for expected in ("shuffled_images", "learning rate 0.0003", "(best)", "cardiomegaly", "Not computed"):
        assert expected in texts["report.html"]
    for patient_text in ("phantom-0", "heart is"):
        assert patient_text in texts["cases.html"]
        assert patient_text not in (demo.directory / "evaluation" / "report.html").read_text()


@pytest.mark.slow
def test_evaluate_on_other_source_scores_it_and_rejects_training_images(demo, dataset, phantoms, lrta, tmp_path):
    def write_test_table(studies):
        rows = [
            [study.study_id, image.path, study.findings, study.impression, "test"]
            for study in studies
            for image in study.images
        ]
        write_table(tmp_path / "other.csv", ["study_id", "image", "findings", "impression", "split"], rows)
        return tmp_path / "other.csv"

    lrta("evaluate", demo.directory, "--data", write_test_table(phantoms), "--out", tmp_path / "out", "--metrics=none")
    scores = json.loads((tmp_path / "out/evaluation/scores.json").read_text())
    assert scores["nearest_image"]["findings_f1"] < 0.8 <= scores["model"]["findings_f1"]

    leaked_studies = [*phantoms[:3], read_dataset(dataset, "train")[-1]]
    model = shutil.copytree(demo.directory / "model", tmp_path / "copy")
    error_output = lrta(
        "evaluate", model, "--data", write_test_table(leaked_studies), "--out", tmp_path / "out", status=2
    ).stderr
    assert "was trained on images of 1 studies" in error_output
