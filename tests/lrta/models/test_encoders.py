import pytest
import torch

from lrta.inference.model_directory import load_tagger
from lrta.models.tagger import Tagger
from lrta.models.vision import encoders
from lrta.models.vision.features import build_view_pairs
from pipelines.recipes import load_recipe


@pytest.mark.parametrize(
    ("precision", "has_bf16", "expects_rounding"), [("auto", True, True), ("auto", False, False), ("fp32", True, False)]
)
def test_loaded_encoders_use_bf16_only_if_recipe_and_hardware_allow(
    precision, has_bf16, expects_rounding, tmp_path, monkeypatch
):
    monkeypatch.setattr(encoders, "has_fast_bf16", lambda _: has_bf16)
    monkeypatch.setattr(encoders, "has_slow_fused_attention", lambda _: has_bf16)
    torch.manual_seed(0)
    built_encoders = encoders.ImageEncoders.build(load_recipe("demo", [f"compute.precision={precision}"]))
    built_encoders.save(tmp_path)
    pixels = torch.rand(2, built_encoders.layout.image_size, built_encoders.layout.image_size)

    exact = built_encoders(pixels)
    (served,) = encoders.ImageEncoders.load(tmp_path).build_inference_function(torch.device("cpu"))([pixels])

    assert torch.equal(served.clip, exact.clip) != expects_rounding
    for served_field, exact_field in zip(served, exact, strict=True):
        assert served_field.dtype == exact_field.dtype
        assert (served_field - exact_field).float().norm() <= 0.03 * exact_field.float().norm()


@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_loaded_tagger_blocks_use_precision_of_encoders(precision, tmp_path, monkeypatch):
    monkeypatch.setattr("lrta.models.tagger.has_fast_bf16", lambda _: True)
    torch.manual_seed(0)
    settings = load_recipe("demo", [f"compute.precision={precision}", "tagger.trainable_blocks=1"])
    built_encoders = encoders.ImageEncoders.build(settings)
    tagger = Tagger(["nodule"], built_encoders.dims, built_encoders.clip.last_blocks(1)).eval()
    torch.nn.init.normal_(tagger.patch_head.overall.weight, std=0.1)
    built_encoders.save(tmp_path)
    tagger.save(tmp_path)
    study = build_view_pairs(
        built_encoders(torch.rand(2, built_encoders.layout.image_size, built_encoders.layout.image_size)),
        torch.tensor([[0, 1]]),
    )

    exact = tagger.predict_probabilities(study)
    served = load_tagger(tmp_path, tmp_path).predict_probabilities(study)

    assert torch.equal(served, exact) == (precision == "fp32")
    assert torch.allclose(served, exact, atol=0.01)
