import json
import re
import shutil

import pytest

from lrta import Reporter
from lrta.data.dataset import read_dataset
from lrta.data.phantoms import write_phantoms
from lrta.data.sources import read_source

pytestmark = pytest.mark.slow


def assert_not_pretrained(run):
    assert "pretrain" not in json.loads((run / "model/history.json").read_text())
    assert not list(run.glob("stages/pretrain-*"))


def test_train_with_streaming_augmentation_and_second_source_updates_trainable_blocks(
    lrta, phantom_table, pair, tmp_path
):
    run = tmp_path / "run"
    pretrain_table = write_phantoms(tmp_path / "other", 30, seed=8)
    streaming = ["features.mode=stream", "features.augment=true", "tagger.trainable_blocks=1"]
    compute = ["compute.workers=1", "compute.precision=bf16"]
    short_settings = [f"{stage}.epochs=1" for stage in ("tagger", "pretrain", "finetune")] + ["tagger.batch_size=8"]
    sources = ["--data", phantom_table, "--pretrain-data", pretrain_table]
    lrta("train", "demo", *sources, "--out", run, *streaming, *compute, *short_settings)

    reporter = Reporter.load(run)
    (frozen,) = reporter.encoders.clip.last_blocks(1)
    (trained,) = reporter.generator.tagger.blocks
    assert not frozen.mlp.fc1.weight.equal(trained.mlp.fc1.weight)
    assert reporter.generate(pair).findings

    assert "upper bound" in lrta("evaluate", run, "tags=oracle").stdout
    assert {"model", "model_with_oracle_tags"} <= json.loads((run / "evaluation" / "scores.json").read_text()).keys()


def test_run_on_full_reports_without_tags_or_views_learns_findings(lrta, tmp_path):
    studies = read_source(write_phantoms(tmp_path / "phantoms", 400, seed=9))
    rows = [
        {
            "study_id": study.study_id,
            "image": image.path,
            "report": f"FINDINGS: {study.findings}\nIMPRESSION: {study.impression}",
        }
        for study in studies
        for image in reversed(study.images)
    ]
    (tmp_path / "table.jsonl").write_text("\n".join(map(json.dumps, rows)))

    settings = ["compute.workers=1", "pretrain_share=0.9", "finetune.learning_rate=1e-4"]
    result = lrta("run", "demo", "--data", tmp_path / "table.jsonl", "--out", tmp_path / "run", *settings)

    scores = json.loads((tmp_path / "run" / "evaluation" / "scores.json").read_text())
    assert scores["model"]["findings_f1"] >= 0.8
    # 90% of the training studies pretrain for 10 epochs and the others fine-tune for 2, in batches of 16.
    training_count = len(read_dataset(next(tmp_path.glob("run/stages/dataset-*")), "train"))
    for stage, share, epoch_count in [("pretrain", 0.9, 10), ("finetune", 0.1, 2)]:
        step_count = int(re.search(rf"(?s)^{stage}: \d+ trial.*?step \d+/(\d+)", result.stdout, re.MULTILINE)[1])
        assert step_count / epoch_count == pytest.approx(share * training_count / 16, abs=1)


def test_detector_on_phantom_boxes_learns_regions_that_report_returns(lrta, pair, tmp_path):
    short_settings = [f"{stage}.epochs=1" for stage in ("tagger", "pretrain", "finetune")]
    result = lrta(
        "train", "demo", "--out", tmp_path / "run", "compute.workers=1", "detector.epochs=20", *short_settings
    )

    learned_iou, fixed_iou = map(float, re.search(r"detector: IoU (\S+) on .* gets (\S+)", result.stdout).groups())
    assert learned_iou > fixed_iou + 0.02
    boxes = {region.name: region.box for region in Reporter.load(tmp_path / "run").generate(pair).regions}
    assert boxes["right lung"] == pytest.approx([0.13, 0.145, 0.45, 0.795], abs=0.04)


def test_run_with_init_and_new_finding_extends_tags_without_pretraining(demo, lrta, tmp_path):
    table = write_phantoms(tmp_path / "phantoms", 200, seed=10)
    table.write_text(table.read_text().replace("cardiomegaly", "big heart;cardiomegaly"))
    settings = ["compute.workers=1", "finetune.learning_rate=1e-4", "tagger.epochs=4", "reward.epochs=0.5"]

    result = lrta("run", "demo", "--data", table, "--out", tmp_path / "run", f"init={demo.directory}", *settings)

    assert_not_pretrained(tmp_path / "run")
    assert re.search("reward: (not )?kept", result.stdout)
    before, after = (Reporter.load(run).generator for run in (demo.directory, tmp_path / "run"))
    expected_tags = [*before.tagger.tags, "big heart"]
    assert after.tagger.tags == expected_tags
    assert after.model.tags[1:] == expected_tags
    assert not after.tagger.calibration.equal(before.tagger.calibration)
    assert json.loads((tmp_path / "run/evaluation/scores.json").read_text())["model"]["findings_f1"] >= 0.8


def test_ablate_scores_variants_and_init_reuses_pretraining(demo, lrta, tmp_path):
    run = shutil.copytree(demo.directory, tmp_path / "run")
    data_arguments = ["--data", next(run.glob("stages/dataset-*"))]
    short_settings = ["compute.workers=1", "finetune.learning_rate=1e-3", "finetune.epochs=0.3"]

    lrta("ablate", "demo", *data_arguments, "--out", run, *short_settings)
    scores = json.loads((run / "ablations.json").read_text())
    assert list(scores) == ["lrta", "lrta_with_oracle_tags", "no_regions", "addition_for_ca2", "plain_bart"]
    assert scores["plain_bart"]["bleu_4"] < scores["lrta"]["bleu_4"]

    lrta("pretrain", "demo", *data_arguments, "--out", run)
    lrta(
        "run",
        "demo",
        *data_arguments,
        "--out",
        tmp_path / "second",
        f"init={run}/pretrained",
        "tagger.epochs=1",
        *short_settings,
    )
    assert_not_pretrained(tmp_path / "second")
    assert json.loads((tmp_path / "second/evaluation/scores.json").read_text())["model"]["findings_f1"] >= 0.8
