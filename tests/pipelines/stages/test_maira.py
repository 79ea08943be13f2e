import json
import shutil
import subprocess

import httpx
import pytest
import torch
from safetensors.torch import load_file

from lrta import InputError, Reporter
from lrta.data.dataset import read_dataset
from lrta.evaluation.predictions import read_predictions

SHORT_SETTINGS = ["phantoms=40", "finetune.steps=3", "finetune.batch_size=4", "decoding.samples=0"]


def load_weights(directory):
    return load_file(directory / "model.safetensors")


@pytest.mark.slow
@pytest.mark.parametrize("model_type", ["llama", "phi3"])
def test_maira_demo_scores_above_shuffled_images_and_serves_with_judge(
    lrta, model_type, phantoms, chat_server, free_port, wait_until, tmp_path
):
    run = tmp_path / "run"
    result = lrta("run", "demo-maira", "--out", run, f"maira.llm.config.model_type={model_type}")
    assert "2 cpu worker(s) with ZeRO stage 3" in result.stdout
    scores = json.loads((run / "evaluation" / "scores.json").read_text())
    assert scores["shuffled_images"]["findings_f1"] < 0.5 < 0.8 <= scores["model"]["findings_f1"]

    # Two patients' frontal images as one study, so that its two candidates differ.
    paths = [select(phantoms, key=lambda study: len(study.tags)).images[0].path for select in (min, max)]
    files = [("images", ("image.png", open(path, "rb").read())) for path in paths]  # noqa: SIM115
    chat_server.replies.append("0")  # For the access checks at start-up.
    port = free_port()
    with subprocess.Popen(["lrta", "serve", run, "--port", str(port), "--judge", chat_server.url]) as server:
        try:
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client:
                wait_until(lambda: client.get("/healthz").is_success)
                chat_server.replies[:] = ["1", "Neither."]
                judged, fallback = (client.post("/v1/reports", files=files).json() for _ in range(2))
        finally:
            server.terminate()
    assert (judged["selector"], judged["findings"]) == ("judge", judged["candidates"][1]["findings"])
    assert fallback["selector"] == "local (judge failed: not an index)"
    assert fallback["findings"] == Reporter.load(run).generate(paths).findings


def test_maira_lora_on_two_zero_3_workers_merges_update_and_generates(lrta, pair, tmp_path):
    options = ["maira.indication=true", "maira.lora_rank=2", "compute.precision=bf16", "finetune.validation_studies=3"]
    lrta("run", "demo-maira", "--out", tmp_path / "run", *SHORT_SETTINGS, *options)

    predictions = read_predictions(tmp_path / "run/evaluation/predictions.csv")
    assert len(predictions) == len(read_dataset(next(tmp_path.glob("run/stages/dataset-*")), "test"))
    (initial_llm,) = tmp_path.glob("run/stages/llm-*")
    before, after = load_weights(initial_llm), load_weights(tmp_path / "run/model/writer/llm")
    changed_names = {name for name in before if not before[name].equal(after[name])}
    assert changed_names == {name for name in before if "_proj" in name}
    # Merged in bf16, the update would be rounding error, which has full rank.
    name = next(name for name in before if "q_proj" in name)
    assert torch.linalg.matrix_rank(after[name].float() - before[name], rtol=1e-2) == 2
    reporter = Reporter.load(tmp_path / "run")
    assert reporter.generate(pair).sections != reporter.generate(pair, indication="cough").sections
    with pytest.raises(InputError, match="context holds 256"):
        reporter.generate(pair, indication="cough " * 300)


@pytest.mark.slow
def test_maira_on_two_zero_3_workers_with_all_options_matches_one_worker(lrta, pair, tmp_path):
    options = [
        *SHORT_SETTINGS,
        "maira.indication=true",
        "finetune.rates={encoder: 0.1, adapter: 2}",
        "decoding.beams=2",
    ]
    memory_options = ["compute.micro_batch=1", "compute.offload=true", "compute.gradient_checkpointing=true"]
    lrta("train", "demo-maira", "--out", tmp_path / "two", *options, *memory_options)
    lrta("train", "demo-maira", "--out", tmp_path / "one", *options, "compute.workers=1", "compute.zero_stage=0")

    for component, initial_pattern in [("writer/llm", "llm-*"), ("encoders/clip", "encoders-*/clip")]:
        one_worker, two_workers = (load_weights(tmp_path / run / "model" / component) for run in ("one", "two"))
        initial = load_weights(next((tmp_path / "one").glob(f"stages/{initial_pattern}")))
        update_size, difference = (
            sum((one_worker[name] - other[name]).abs().sum() for name in one_worker) for other in (initial, two_workers)
        )
        assert difference < 0.02 * update_size
    assert Reporter.load(tmp_path / "two").generate(pair, indication="cough").tags == []


@pytest.mark.slow
def test_encoder_pretraining_excludes_held_out_images_and_initializes_lora_model(demo, lrta, phantoms, pair, tmp_path):
    (dataset,) = demo.directory.glob("stages/dataset-*")
    image_directory = tmp_path / "unlabelled" / "nested"
    image_directory.mkdir(parents=True)
    shutil.copy(read_dataset(dataset, "test")[0].images[0].path, image_directory / "copy.PNG")
    shutil.copy(pair[0], image_directory / "new.png")
    (image_directory / "broken.jpg").write_text("no image")
    run = tmp_path / "dino"

    result = lrta("encoder", "demo-maira", "--data", dataset, "--images", image_directory.parent, "--out", run)

    used_paths = json.loads(next(run.glob("stages/images-*/images.json")).read_text())
    assert used_paths == [
        *(image.path for study in read_dataset(dataset, "train") for image in study.images),
        str(image_directory / "new.png"),
    ]
    assert "1 not an image" in result.stdout
    scores = json.loads(next(run.glob("stages/dino-*/*/best-*/scores.json")).read_text())
    assert scores["probe_auc"] != scores["probe_auc_before"]
    assert scores["effective_rank"] > 3

    lora = ["maira.lora_rank=2", "maira.tags=true", "tagger.epochs=1", "tagger.min_studies=1"]
    lrta(
        "train", "demo-maira", "--out", tmp_path / "run", f"encoders.clip.source={run}/encoder", *SHORT_SETTINGS, *lora
    )
    assert Reporter.load(tmp_path / "run").generate(pair).tags
