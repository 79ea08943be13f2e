import pytest

from lrta import InputError
from lrta.training.memory_estimate import count_parameters, estimate_training_memory
from lrta.training.meta_models import build_meta_models
from pipelines.cli.dry_run import format_dry_run
from pipelines.recipes import load_recipe


@pytest.mark.parametrize(
    ("recipe", "llm", "billions"),
    [
        ("paper-lrta", "unused", 0.45),
        ("paper-maira", "lmsys/vicuna-7b-v1.5", 6.74),
        ("paper-maira", "lmsys/vicuna-13b-v1.5", 13.02),
        ("paper-maira", "microsoft/Phi-3-mini-4k-instruct", 3.82),
    ],
)
def test_meta_models_of_paper_recipes_have_full_size_and_fit_80_gb(recipe, llm, billions):
    settings = load_recipe(recipe, [f"maira.llm.source={llm}"])
    meta_models = build_meta_models(settings)
    assert count_parameters(meta_models.report_model.model) / 1e9 == pytest.approx(billions, abs=0.02)
    assert all(parameter.is_meta for parameter in meta_models.report_model.model.parameters())
    assert estimate_training_memory(meta_models, settings.finetune, settings.compute).device < 80e9


def test_dry_run_of_large_recipe_lists_stages_and_reports_insufficient_resources(lrta, tmp_path):
    output = lrta("run", "paper-lrta", "--dry-run", "compute.workers=4", "--out", tmp_path / "run").stdout
    for expected in ("tagger, pretrain, finetune", "memory per worker", "Feature cache on disk", "cannot hold it"):
        assert expected in output
    assert not (tmp_path / "run").exists()


def test_dry_run_of_small_recipe_reports_sufficient_resources(phantom_table):
    assert "can hold it" in format_dry_run(load_recipe("demo-maira"), [phantom_table])


def test_meta_models_with_images_exceeding_context_raise_input_error():
    with pytest.raises(InputError, match="context holds 4,096"):
        build_meta_models(load_recipe("paper-maira", ["encoders.image_size=700"]))
