"""What commit 3e5395a stored must open whole. `make_fixture.py` made the archive."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict

import pytest

from lrta import Reporter
from lrta.data.dataset import read_dataset, read_summary
from lrta.data.sources import read_source
from lrta.data.summary import format_summary
from lrta.evaluation.predictions import read_predictions
from pipelines.recipes import load_recipe
from pipelines.stages.training_images import read_training_hashes


@pytest.fixture(scope="module")
def expected(version_1):
    return json.loads((version_1 / "expected.json").read_text())


def generate_reports(model_directory, version_1):
    reporter, studies = Reporter.load(model_directory), read_source(version_1 / "phantoms/studies.csv")
    return {study.study_id: reporter.generate([image.path for image in study.images]) for study in studies}


def edit_json(path, edit):
    content = json.loads(path.read_text())
    edit(content)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize("model_name", ["lrta-model", "maira-model"])
def test_model_gives_its_tags_views_and_regions(version_1, expected, model_name):
    for study_id, report in generate_reports(version_1 / model_name, version_1).items():
        actual, stored = report.model_dump(), expected[model_name][study_id]
        assert [actual[key] for key in ("views", "regions", "model")] == [
            stored[k] for k in ("views", "regions", "model")
        ]
        assert actual["tags"] == [
            tag | {"probability": pytest.approx(tag["probability"], abs=2e-3)} for tag in stored["tags"]
        ]


def test_model_without_tagger_gives_its_text(version_1, expected):
    for study_id, report in generate_reports(version_1 / "maira-model", version_1).items():
        stored = expected["maira-model"][study_id]
        assert (report.findings, report.impression) == (stored["findings"], stored["impression"])


def test_model_with_tagger_gives_its_text_without_unsupported_statements(version_1, expected):
    for study_id, report in generate_reports(version_1 / "lrta-model", version_1).items():
        stored = expected["lrta-model"][study_id]
        # Its tags hold a side but no zone, and it has no tag for pneumothorax.
        assert report.findings == stored["findings"].replace(" upper lung", " lung")
        assert report.impression == stored["impression"].replace(
            "Normal chest", "No cardiomegaly, pleural effusion or nodule"
        )
        assert "pneumothorax" in report.not_assessed
        assert "cardiomegaly" not in report.not_assessed


def test_model_with_cleaning_off_gives_its_raw_text(version_1, expected, tmp_path):
    model = shutil.copytree(version_1 / "lrta-model", tmp_path / "model")
    edit_json(model / "model.json", lambda manifest: manifest["decoding"].update(clean=False))
    for study_id, report in generate_reports(model, version_1).items():
        stored = expected["lrta-model"][study_id]
        assert (report.findings, report.impression) == (stored["findings"], stored["impression"])


def test_model_with_low_validation_f1_denies_nothing(version_1, tmp_path):
    model = shutil.copytree(version_1 / "lrta-model", tmp_path / "model")
    edit_json(
        model / "history.json", lambda history: [t.update(tag_f1=0.35) for t in history["tagger"]["trials"].values()]
    )
    for report in generate_reports(model, version_1).values():
        assert report.findings and report.impression
        assert not {"no", "normal"} & set(report.sections.text.lower().split())


def test_dataset_gives_its_studies_and_summary(version_1, expected):
    for study, stored in zip(read_dataset(version_1 / "dataset"), expected["dataset"], strict=True):
        assert {name: asdict(study)[name] for name in stored} == stored
    assert format_summary(read_summary(version_1 / "dataset")).startswith("12 studies: 10 train, 1 validation, 1 test")


def test_run_knows_its_training_images_only_while_its_dataset_is_unchanged(version_1, tmp_path):
    run = shutil.copytree(version_1 / "run", tmp_path / "run")
    (dataset,) = run.glob("stages/dataset-*")
    assert len(read_training_hashes(run / "model")) == sum(len(s.images) for s in read_dataset(dataset, "train"))

    edit_json(
        run / "run.json",
        lambda manifest: manifest["published"]["model"].update(trained_on=[str(version_1 / "dataset")]),
    )
    assert read_training_hashes(run / "model") is None


def test_moved_run_is_evaluated_and_keeps_its_model_and_the_users_files(version_1, lrta, tmp_path):
    run = shutil.copytree(version_1 / "run", tmp_path / "run")
    (run / "evaluation/notes.txt").write_text("mine")
    stored_scores = json.loads((run / "evaluation/scores.json").read_text())
    assert load_recipe(str(run / "config.yaml")).phantoms == 40

    lrta("run", run / "config.yaml", "--out", run)

    assert (run / "model/model.json").read_bytes() == (version_1 / "run/model/model.json").read_bytes()
    assert sorted(path.name for path in run.glob("stages/finetune-*")) == [
        path.name for path in version_1.glob("run/stages/finetune-*")
    ]
    assert (run / "evaluation/notes.txt").read_text() == "mine"
    assert run.stat().st_mode & 0o077 == 0
    assert (
        read_predictions(run / "evaluation/predictions.csv").keys()
        == read_predictions(version_1 / "run/evaluation/predictions.csv").keys()
    )
    scores = json.loads((run / "evaluation/scores.json").read_text())
    assert scores["model"]["findings_f1"] == stored_scores["model"]["findings_f1"]
    assert scores["nearest_image"]["bleu_4"] == pytest.approx(stored_scores["nearest_image"]["bleu_4"])
    with closing(sqlite3.connect(run / "mlflow.db")) as database:
        assert ("finetune lr=0.001,batch=16",) in database.execute("select name from runs").fetchall()


@pytest.mark.slow
def test_run_is_trained_again_with_replace(version_1, lrta, tmp_path):
    run = shutil.copytree(version_1 / "run", tmp_path / "run")
    lrta("run", run / "config.yaml", "--out", run, "--replace")
    lrta("evaluate", run)

    assert json.loads((run / "model/tagger/tagger.json").read_text())["detectable_findings"] is not None
    assert (run / "model/training_images").is_dir()
    assert Reporter.load(run).name != Reporter.load(version_1 / "run").name
