import pytest

from lrta import Reporter

pytestmark = pytest.mark.slow

SHORT_SETTINGS = ["phantoms=100", "tagger.epochs=1", "tagger.min_studies=1", "pretrain.epochs=1", "finetune.epochs=1"]
OFFLOAD = ["compute.offload=true", "compute.gradient_checkpointing=true", "compute.micro_batch=4"]


@pytest.mark.parametrize(
    ("recipe", "options"),
    [
        ("demo", ["compute.zero_stage=0", "detector.epochs=1", "reward.epochs=0.2", "tagger.trainable_blocks=1"]),
        ("demo", ["compute.zero_stage=2", *OFFLOAD, "features.mode=stream", "features.augment=true"]),
        ("demo-maira", [*OFFLOAD, "finetune.rates={encoder: 0.1}", "decoding.beams=2"]),
        ("demo-maira", ["maira.lora_rank=2", "maira.tags=true", "features.mode=cache"]),
    ],
    ids=["extra stages", "offloaded", "offloaded LLM", "LoRA"],
)
def test_train_on_gpu_with_options_exports_model_that_generates(run_on_gpu, recipe, options, pair, tmp_path):
    run_on_gpu("train", recipe, tmp_path / "run", *SHORT_SETTINGS, *options)
    assert Reporter.load(tmp_path / "run").generate(pair).sections.text


def test_encoder_on_gpu_saves_weights(run_on_gpu, tmp_path):
    run_on_gpu("encoder", "demo-maira", tmp_path / "run", "phantoms=200")
    assert (tmp_path / "run/encoder/model.safetensors").exists()
