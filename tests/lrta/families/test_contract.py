"""The contract that every registered model family must satisfy."""

import json
import shutil

import pytest

from lrta import InputError, Reporter
from lrta.registry import FAMILIES
from lrta.training.memory_estimate import count_parameters
from lrta.training.meta_models import build_meta_models
from pipelines.recipes import load_recipe

DEBUG_RECIPES = {"lrta": "demo", "maira": "demo-maira"}


@pytest.mark.parametrize("family_name", FAMILIES)
def test_generate_batch_equals_single_generation(version_1, phantoms, family_name):
    reporter = Reporter.load(version_1 / f"{family_name}-model")
    studies = [[image.path for image in study.images] for study in phantoms[:6]]
    batched = [report.sections for report in reporter.generate_batch(list(map(reporter.read_study, studies)))]
    assert batched == [reporter.generate(paths).sections for paths in studies]
    assert len(set(batched)) > 1


@pytest.mark.parametrize("family_name", FAMILIES)
def test_meta_model_has_parameters_but_no_memory(family_name):
    model = build_meta_models(load_recipe(DEBUG_RECIPES[family_name])).report_model.model
    assert count_parameters(model) > 100_000
    assert all(parameter.is_meta for parameter in model.parameters())


def test_load_unknown_family_raises_input_error(version_1, tmp_path):
    manifest_path = shutil.copytree(version_1 / "lrta-model", tmp_path / "model") / "model.json"
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | {"family": "future"}))
    with pytest.raises(InputError, match="no such model family"):
        Reporter.load(manifest_path.parent)
