import pytest
import torch
from torch import nn

from lrta.families.biomic.builder import extend_biomic_model
from lrta.families.biomic.model import BiomicModel
from lrta.families.biomic.tokenizer import ReportTokenizer
from lrta.text.sections import ReportSections
from pipelines.recipes import load_recipe

SELECTED_REGION, UNSELECTED_REGION = 3, 11


class FirstTenRegionSelector(nn.Module):
    def forward(self, regions):
        return torch.where(torch.arange(29) < 10, 5.0, -5.0).expand(len(regions), -1)[..., None]


@pytest.fixture
def region_model(biomic_model):
    """CA2's output layers are initialised to zero, which would hide the effect of its inputs."""
    biomic_model.guide.selector = FirstTenRegionSelector()
    for attention in biomic_model.guide.ca2:
        nn.init.normal_(attention.output.weight, std=0.2)
    return biomic_model


def compute_logits(biomic_model, features):
    return biomic_model(
        features, biomic_model.encode_tags([["edema"], ["edema", "nodule"]]), torch.tensor([[7, 8, 9]] * 2)
    )[0]


def randomize_region(features, region):
    regions = features.regions.clone()
    regions[:, region] = torch.randn_like(regions[:, region])
    return features._replace(regions=regions)


def test_region_attention_selected_region_changes_only_its_own_token(region_model, features):
    changed = randomize_region(features, SELECTED_REGION)
    differs = (region_model.guide(changed).tokens != region_model.guide(features).tokens).any(dim=2)
    assert differs.nonzero().tolist() == [[0, SELECTED_REGION], [1, SELECTED_REGION]]
    assert not torch.allclose(compute_logits(region_model, changed), compute_logits(region_model, features))


def test_ca1_update_depends_on_region_query(region_model, features):
    updates = []
    region_model.guide.ca1.register_forward_hook(
        lambda module, inputs, update: updates.append(update[0, SELECTED_REGION])
    )
    region_model.guide(features)
    region_model.guide(randomize_region(features, SELECTED_REGION))
    assert not torch.allclose(*updates)


def test_forward_unselected_region_does_not_change_logits(region_model, features):
    assert torch.equal(
        compute_logits(region_model, randomize_region(features, UNSELECTED_REGION)),
        compute_logits(region_model, features),
    )


def test_backward_reaches_resnet_features_and_every_ca2_layer(region_model, features):
    features.resnet.requires_grad_()
    compute_logits(region_model, features).square().sum().backward()
    assert features.resnet.grad.abs().sum() > 0
    assert len(region_model.guide.ca2) == len(region_model.bart.model.encoder.layers) == 2
    assert all(attention.output.weight.grad.abs().sum() > 0 for attention in region_model.guide.ca2)


def test_forward_missing_lateral_is_masked(region_model, features):
    clip = features.clip.clone()
    clip[1, 1] = torch.randn_like(clip[1, 1])
    assert torch.equal(
        compute_logits(region_model, features._replace(clip=clip)), compute_logits(region_model, features)
    )


def test_region_attention_at_initialization_does_not_change_logits(biomic_model, features):
    with_region_attention = compute_logits(biomic_model, features)
    biomic_model.guide = None
    assert torch.equal(compute_logits(biomic_model, features), with_region_attention)


def test_select_regions_undetected_region_is_not_selected(region_model, features):
    features.boxes[0, SELECTED_REGION] = 0
    assert region_model.guide.select_regions(features)[1][:, SELECTED_REGION].tolist() == [False, True]


@pytest.mark.parametrize(("regions", "fusion"), [(False, "attention"), (True, "addition")])
def test_region_attention_ablation_removes_component_and_survives_reload(
    biomic_model, features, regions, fusion, tmp_path
):
    region_attention = biomic_model.add_region_attention(regions, fusion)
    for fusion_layer in region_attention.ca2:
        nn.init.normal_(fusion_layer.output.weight, std=0.2)
    assert (
        torch.equal(
            compute_logits(biomic_model, randomize_region(features, SELECTED_REGION)),
            compute_logits(biomic_model, features),
        )
        != regions
    )
    assert hasattr(region_attention.ca2[0], "query") == (fusion == "attention")
    biomic_model.save(tmp_path)
    assert torch.equal(compute_logits(BiomicModel.load(tmp_path), features), compute_logits(biomic_model, features))


def test_extend_biomic_model_new_tokens_and_tags_preserve_existing_logits(biomic_model, features):
    before = compute_logits(biomic_model, features)
    biomic_model.vocabulary.tokens.remove(word := biomic_model.vocabulary.tokens[-1])
    biomic_model.vocabulary = ReportTokenizer(biomic_model.vocabulary.tokenizer, biomic_model.vocabulary.tokens)
    report = ReportSections(word.lstrip("Ġ"))
    byte_level_ids = biomic_model.vocabulary.encode(report)

    extended = extend_biomic_model(
        biomic_model, load_recipe("demo").writer, [("a", report), ("b", report)], ["nodule", "hernia"]
    )

    assert extended.tags == ["no finding", "edema", "nodule", "hernia"]
    assert len(extended.vocabulary.encode(report)) < len(byte_level_ids)
    torch.testing.assert_close(compute_logits(extended, features)[:, :-1], before[:, :-1])
