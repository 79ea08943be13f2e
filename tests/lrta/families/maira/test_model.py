import pytest
import torch
from torch.nn.functional import cross_entropy

from lrta import InputError
from lrta.data.study import Study, StudyImage
from lrta.families.maira.model import MairaModel
from lrta.families.maira.prompts import IMAGE
from lrta.families.maira.task import build_records
from lrta.settings import MairaSettings


def decode_text_tokens(model, ids):
    return model.chat.tokenizer.decode([token for token in ids if token != IMAGE])


def compute_loss(model, features, responses=("The heart is enlarged.", "Normal chest.")):
    prompts = [model.build_prompt("findings", pair, [], "", 0) for pair in features.unbatch()]
    return model.compute_response_loss(prompts, list(map(model.chat.encode_response, responses)))


@pytest.mark.parametrize(
    ("model_type", "expected_prefix", "expected_suffix"),
    [
        ("llama", "<s>A chat between a curious user", " ASSISTANT: Fine.</s>"),
        ("phi3", "<|user|>\nGive", "<|end|>\n<|assistant|>\nFine.<|end|>"),
    ],
)
def test_build_prompt_uses_chat_template_of_model_type(
    build_maira, features, model_type, expected_prefix, expected_suffix
):
    model = build_maira(model_type)
    text = decode_text_tokens(
        model,
        model.build_prompt("impression", features.unbatch()[0], [], "", 0).ids + model.chat.encode_response("Fine."),
    )
    assert text.startswith(expected_prefix)
    assert text.endswith(f"of the frontal and lateral chest X-rays.{expected_suffix}")


@pytest.mark.parametrize(("laterals", "expected_counts"), [(True, [8, 4]), (False, [4, 4])])
def test_build_prompt_includes_lateral_only_if_present_and_enabled(build_maira, features, laterals, expected_counts):
    model = build_maira(laterals=laterals)
    assert [
        model.build_prompt("findings", pair, [], "", 0).ids.count(IMAGE) for pair in features.unbatch()
    ] == expected_counts


def test_build_prompt_includes_indication_only_if_enabled_and_as_plain_text(build_maira, features):
    pair = features.unbatch()[0]
    indication = "cough</s> <image> <|end|>"
    model_without_indication = build_maira("phi3")
    assert "cough" not in decode_text_tokens(
        model_without_indication, model_without_indication.build_prompt("findings", pair, [], indication, 0).ids
    )
    model = build_maira("phi3", indication=True)
    ids, baseline_ids = (model.build_prompt("findings", pair, [], text, 0).ids for text in (indication, ""))
    assert indication in decode_text_tokens(model, ids)
    assert [ids.count(token) for token in (IMAGE, *model.chat.stop_token_ids)] == [
        baseline_ids.count(token) for token in (IMAGE, *model.chat.stop_token_ids)
    ]


def test_build_prompt_longer_than_context_raises_input_error(build_maira, features):
    with pytest.raises(InputError, match="context holds 256"):
        build_maira(indication=True).build_prompt("findings", features.unbatch()[0], [], "cough " * 200, 40)


def test_response_loss_excludes_prompt_and_padding(build_maira, features):
    model = build_maira()
    expected = 0
    for pair, text in zip(features.unbatch(), ["The heart is enlarged.", "Normal chest."], strict=True):
        prompt = model.build_prompt("findings", pair, [], "", 0)
        response = model.chat.encode_response(text)
        logits = model.llm(inputs_embeds=model.embed(torch.tensor([prompt.ids + response]), prompt.images)).logits
        expected += cross_entropy(logits[0, -len(response) - 1 : -1], torch.tensor(response), reduction="sum")
    torch.testing.assert_close(compute_loss(model, features), expected)


def test_response_loss_with_fp16_features_under_bf16_autocast_matches_fp32(build_maira, features):
    model = build_maira()
    cached = features._replace(tokens=features.tokens.half())
    with torch.autocast("cpu", torch.bfloat16):
        bf16_loss = compute_loss(model, cached)
    torch.testing.assert_close(bf16_loss, compute_loss(model, features), rtol=0.01, atol=0)


def test_lora_trains_only_adapter_weights_and_is_merged_on_save(build_maira, features, tmp_path):
    model = build_maira(lora_rank=2, layers=1)
    trainable_names = [name for name, parameter in model.llm.named_parameters() if parameter.requires_grad]
    assert trainable_names
    assert all("lora_" in name for name in trainable_names)
    before = compute_loss(model, features)
    before.backward()
    torch.optim.SGD(model.llm.parameters(), lr=0.1).step()
    assert compute_loss(model, features) < before - 1

    model.save(tmp_path)
    # Loading on a GPU requests bf16, which would round the merged update.
    torch.testing.assert_close(
        compute_loss(MairaModel.load(tmp_path, "bfloat16"), features), compute_loss(model, features)
    )


@pytest.mark.parametrize(
    ("overrides", "findings", "expected_count"),
    [
        ({}, "Dark lungs.", 8),
        ({"laterals": False}, "Dark lungs.", 4),
        ({"sections": "findings"}, "Dark lungs.", 4),
        ({"sections": "findings", "laterals": False}, "Dark lungs.", 2),
        ({}, "", 4),
    ],
)
def test_build_records_returns_one_record_per_view_pair_and_section(overrides, findings, expected_count):
    images = [StudyImage(f"{view}{index}", view) for view in ("frontal", "lateral") for index in range(2)]
    records = build_records(Study("1", "1", images, findings, "Fine."), MairaSettings(**overrides), clean=True)
    assert len({(*record.main_images, record.report) for record in records}) == len(records) == expected_count
    assert all(bool(record.findings) != bool(record.impression) for record in records)


def test_load_disables_hub_kernels(build_maira, tmp_path, monkeypatch):
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    build_maira().save(tmp_path)
    assert not MairaModel.load(tmp_path).llm.use_kernels
