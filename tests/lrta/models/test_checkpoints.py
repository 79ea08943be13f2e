"""The loaders of the papers' checkpoints, on random weights in the published formats."""

from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import nn
from torchvision.models import resnet50

from lrta import InputError
from lrta.models.pretrained import load_pretrained
from lrta.models.vision import rgrg
from lrta.models.vision.backbones import load_backbone, load_published_normalization
from lrta.models.vision.encoders import ImageEncoders
from lrta.settings import PretrainedModelSettings
from pipelines.recipes import load_recipe

SMALL_CONFIG = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
VISION_CONFIG = SMALL_CONFIG | {"image_size": 32, "patch_size": 8}
BART_CONFIG = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
PUBLISHED_MODELS = {
    "biobart": ("bart", BART_CONFIG, "AutoModelForSeq2SeqLM", "AutoModelForSeq2SeqLM"),
    "cxr-bert": ("bert", SMALL_CONFIG, "AutoModelForMaskedLM", "AutoModel"),
    "rad-dino": ("dinov2", VISION_CONFIG, "AutoModel", "AutoModel"),
}


def save_random_model(directory, model_type, config, auto_class_name="AutoModel"):
    network = getattr(transformers, auto_class_name).from_config(
        transformers.AutoConfig.for_model(model_type, **config)
    )
    network.save_pretrained(directory)
    return PretrainedModelSettings(source=str(directory))


@pytest.mark.parametrize("name", PUBLISHED_MODELS)
def test_load_pretrained_missing_or_unexpected_weight_raises_input_error(name, tmp_path):
    *save_arguments, auto_class_name = PUBLISHED_MODELS[name]
    model_settings = save_random_model(tmp_path, *save_arguments)
    auto_class = getattr(transformers, auto_class_name)
    load_pretrained(model_settings, auto_class)

    weights = load_file(tmp_path / "model.safetensors")
    key = next(key for key in weights if ".0." in key)
    for changed_weights, message in [
        ({other: weight for other, weight in weights.items() if other != key}, "lacks 1 weights"),
        (weights | {key.replace(".0.", ".7."): torch.zeros(1)}, "has 1 unexpected"),
    ]:
        save_file(changed_weights, tmp_path / "model.safetensors")
        with pytest.raises(InputError, match=message):
            load_pretrained(model_settings, auto_class)


@pytest.mark.parametrize("model_type", ["clip", "siglip"])
def test_clip_and_siglip_accept_any_size_and_use_published_normalization(model_type, tmp_path):
    model_settings = save_random_model(
        tmp_path / "both", model_type, {"vision_config": VISION_CONFIG, "text_config": SMALL_CONFIG}
    )
    (tmp_path / "both/preprocessor_config.json").write_text('{"image_mean": [0.5, 0.5, 0.5], "image_std": [1, 1, 1]}')
    assert load_published_normalization(model_settings) == {"mean": [0.5] * 3, "std": [1] * 3}
    overrides = [f"encoders.clip.source={model_settings.source}", "encoders.image_size=48", "maira.token_side=null"]
    settings = load_recipe("openi-maira", overrides)

    encoders = ImageEncoders.build(settings)
    pixels = torch.rand(2, 48, 48)
    encoders.save(tmp_path / "saved")
    assert encoders(pixels).tokens.shape == (2, 36, 16)
    assert torch.equal(ImageEncoders.load(tmp_path / "saved")(pixels).tokens, encoders(pixels).tokens)


def save_medclip(directory, vision_weights):
    weights = {f"vision_model.{name}": weight for name, weight in vision_weights.items()}
    text_weights = {"text_model.model.embeddings.position_ids": torch.zeros(1), "logit_scale": torch.zeros(())}
    torch.save(weights | text_weights, directory / "pytorch_model.bin")


@torch.no_grad()
def test_load_backbone_medclip_resnet_matches_reference_embedding(tmp_path):
    resnet = resnet50().eval()
    rgb_pixels = torch.rand(1, 3, 64, 64)
    resnet.fc = nn.Linear(2048, 512, bias=False)
    save_medclip(tmp_path, resnet.state_dict(prefix="model."))

    backbone = load_backbone(PretrainedModelSettings(source=str(tmp_path), config={"model_type": "medclip-resnet"}))
    backbone.save(tmp_path / "saved")
    for loaded in (backbone, load_backbone(PretrainedModelSettings(source=str(tmp_path / "saved")))):
        torch.testing.assert_close(loaded(rgb_pixels).embedding, nn.functional.normalize(resnet(rgb_pixels)))
    with pytest.raises(InputError, match="lacks"):
        load_backbone(PretrainedModelSettings(source=str(tmp_path), config={"model_type": "medclip-vit"}))


@torch.no_grad()
def test_load_backbone_medclip_swin_with_legacy_keys_matches_reference_embedding(tmp_path):
    swin = transformers.SwinModel(transformers.SwinConfig()).eval()
    head = nn.Linear(768, 512, bias=False)
    swin.save_pretrained(tmp_path)
    legacy_weights = {f"model.{name}": weight for name, weight in load_file(tmp_path / "model.safetensors").items()}
    assert "model.encoder.layers.0.blocks.0.attention.self.query.weight" in legacy_weights
    save_medclip(tmp_path, legacy_weights | head.state_dict(prefix="projection_head."))

    backbone = load_backbone(
        PretrainedModelSettings(source=str(tmp_path / "pytorch_model.bin"), config={"model_type": "medclip-vit"})
    )
    rgb_pixels = torch.rand(1, 3, 224, 224)
    torch.testing.assert_close(
        backbone(rgb_pixels).embedding, nn.functional.normalize(head(swin(rgb_pixels).pooler_output))
    )


@torch.no_grad()
def test_rgrg_published_checkpoint_loads_selector_and_yields_29_regions(tmp_path):
    torch.manual_seed(0)
    source = rgrg.RgrgDetector()
    weights = source.detector.state_dict(prefix="object_detector.")
    for expected in ("backbone.7.2.conv3.weight", "roi_heads.dim_reduction.bias", "roi_heads.box_head.fc6.bias"):
        assert f"object_detector.{expected}" in weights
    weights = {name.replace("conv.0.0.", "conv."): weight for name, weight in weights.items()}
    weights |= source.selector.state_dict(prefix="binary_classifier_region_selection.classifier.")
    torch.save({"model": weights | {"language_model.x": torch.zeros(1)}, "current_epoch": 3}, tmp_path / "rgrg.pt")

    loaded = rgrg.load_published_checkpoint(tmp_path / "rgrg.pt")
    assert torch.equal(loaded.selector[4].weight, source.selector[4].weight)
    assert torch.equal(loaded.detector.rpn.head.conv[0][0].weight, source.detector.rpn.head.conv[0][0].weight)
    loaded.detector.rpn._post_nms_top_n["testing"] = 20
    features, boxes = loaded(torch.rand(1, 64, 64))
    assert (features.shape, boxes.shape) == ((1, 29, 1024), (1, 29, 4))
    assert 0 < features.any(dim=2).sum() <= 20
    assert not boxes[~features.any(dim=2)].any()


def test_load_backbone_does_not_execute_pickled_code(tmp_path):
    class ExecutablePickle:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"vision_model.x": ExecutablePickle()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="holds more than tensors"):
        load_backbone(PretrainedModelSettings(source=str(tmp_path), config={"model_type": "medclip-resnet"}))
    assert not (tmp_path / "ran").exists()
