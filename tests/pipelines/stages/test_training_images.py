import json
import shutil
from dataclasses import replace

import pytest

from lrta import InputError
from lrta.data.dataset import read_dataset, write_dataset
from lrta.data.phantoms import write_phantoms
from lrta.data.validation import StudyFilterResult
from lrta.evaluation.predictions import read_predictions
from pipelines.stages.training_images import check_not_trained_on, select_test_studies


@pytest.fixture(scope="module")
def copied_model(demo, tmp_path_factory):
    return shutil.copytree(demo.directory / "model", tmp_path_factory.mktemp("copy") / "elsewhere")


@pytest.fixture(scope="module")
def splits(demo):
    (dataset,) = demo.directory.glob("stages/dataset-*")
    return {split: read_dataset(dataset, split) for split in ("train", "test")}


def write_test_split(directory, studies):
    write_dataset(directory, StudyFilterResult([replace(study, split="test") for study in studies], {}, 0), [], "key")
    return directory


def test_check_not_trained_on_with_copied_model_rejects_training_images_and_patients(copied_model, splits, tmp_path):
    check_not_trained_on(copied_model, write_test_split(tmp_path, splits["test"]), ["test"])
    trained = replace(splits["train"][0], study_id="renamed", patient_id=splits["test"][0].patient_id)
    with pytest.raises(InputError, match="was trained on images of 2 studies"):
        check_not_trained_on(copied_model, write_test_split(tmp_path, [trained, *splits["test"]]), ["test"])


def test_select_test_studies_with_training_studies_excludes_and_counts_them(copied_model, splits, tmp_path):
    dataset = write_test_split(tmp_path, splits["train"][:3] + splits["test"][:4])
    studies, warnings = select_test_studies(copied_model, dataset, None)
    assert studies == splits["test"][:4]
    assert warnings[0].startswith("3 of 7 test studies are left out")
    with pytest.raises(InputError, match="was trained on 3 of 3 test studies"):
        select_test_studies(copied_model, write_test_split(tmp_path, splits["train"][:3]), None)


def test_model_contains_no_id_path_or_image_digest(copied_model, splits):
    study = splits["train"][0]
    content = b"".join(path.read_bytes() for path in copied_model.rglob("*") if path.is_file())
    digest = study.images[0].digest
    for identifier in (study.study_id.encode(), b"-frontal.png", digest[:16].encode(), bytes.fromhex(digest)[:8]):
        assert identifier not in content


@pytest.mark.slow
def test_evaluate_after_source_changes_excludes_training_studies_and_names_changed_images(lrta, tmp_path):
    table = write_phantoms(tmp_path / "source", 70, seed=4)
    dataset = tmp_path / "dataset"
    run = tmp_path / "run"
    rows = table.read_text().splitlines(keepends=True)
    table.write_text("".join(row for row in rows if not row.startswith("phantom-006")))
    lrta("prepare", table, "--out", dataset)
    trained_ids = {study.study_id for study in read_dataset(dataset, "train")}
    short_settings = ["compute.workers=1", "tagger.epochs=1", "pretrain.epochs=1", "finetune.epochs=1"]
    lrta("train", "demo", "--data", dataset, "--out", run, *short_settings)

    table.write_text("".join(rows))
    lrta("prepare", table, "--out", dataset)
    lrta("evaluate", run)
    scored_ids = read_predictions(run / "evaluation/predictions.csv").keys()
    assert scored_ids == {study.study_id for study in read_dataset(dataset, "test")}
    assert not scored_ids & trained_ids

    (run / "evaluation/scores.json").write_text("mine")
    assert "add --replace" in lrta("evaluate", run, status=2).stderr
    (table.parent / "images/0001-frontal.png").touch()
    lrta("evaluate", run, "--replace")
    assert "model" in json.loads((run / "evaluation/scores.json").read_text())

    shutil.copy(table.parent / "images/0001-frontal.png", table.parent / "images/0002-frontal.png")
    (table.parent / "images/0003-frontal.png").unlink()
    message = lrta("evaluate", run, status=2).stderr
    assert "1 of its images are missing and 1 have changed" in message
    assert "0002-frontal.png" in message
