import json

import pytest

from lrta import InputError
from pipelines.recipes import load_recipe


def test_override_is_typed_and_keeps_other_settings():
    settings = load_recipe("demo", ["finetune.learning_rate=3e-4,3e-5", "finetune.batch_size=8"])
    assert (settings.finetune.learning_rate, settings.finetune.batch_size) == ([3e-4, 3e-5], [8])
    assert settings.finetune.early_stopping


def test_override_of_source_or_empty_config_clears_random_config():
    assert load_recipe("demo-maira", ["maira.llm.source=some/llm"]).maira.llm.config == {}
    assert load_recipe("paper-lrta", ["encoders.clip.source=mine.bin"]).encoders.clip.config
    assert load_recipe("paper-lrta", ["encoders.clip.config={}"]).encoders.clip.config == {}


def test_openi_recipe_has_grid_with_early_stopping():
    grid = load_recipe("openi").finetune
    assert len(grid.learning_rate) >= 2
    assert len(grid.batch_size) >= 2
    assert grid.early_stopping


@pytest.mark.parametrize(
    ("recipe", "override", "message"),
    [
        ("demo", "finetune.epoch=3", "no such setting. Did you mean finetune.epochs?"),
        ("demo", "compute.zero_stage=4", "compute.zero_stage: Input should be less than or equal to 3"),
        ("demo", "features.augment=true", "need features.mode=stream"),
        ("demo", "finetune.batch_size=1", "at least compute.workers"),
        ("demo", "finetune.rates.llm=0", "not one of its parts: bart, guide"),
        ("demo-maira", "finetune.rates={llm: 0, adapter: 0}", "would freeze all"),
        ("demo-maira", "tags=oracle", "maira.tags=true"),
        ("demo", "judge.url=api.example.org", "not an address"),
        ("demo", "epochs", "key=value"),
        ("openi.", "seed=1", "Did you mean openi?"),
    ],
)
def test_load_recipe_with_invalid_input_names_the_error(recipe, override, message):
    with pytest.raises(InputError) as raised:
        load_recipe(recipe, [override])
    assert message in str(raised.value)


@pytest.mark.parametrize("key", ["maira.system", "features.cache", "encoders.resnet.source", "judge.model"])
@pytest.mark.parametrize(
    "text",
    [
        "You are a radiologist, be brief.",
        "/data/site a,b/cache",
        "Role: radiologist",
        "Use scanner #2",
        "2024",
        "1e-4",
        "2024-05-01",
        "no",
        "[INST] Be brief",
        "{name}",
        '"Normal" means no finding, not "unsure"',
        "* Be brief.\n* Be exact, too.",
        "a=b",
    ],
)
def test_override_of_string_setting_stays_text(key, text):
    assert load_recipe("openi", [f"{key}={text}"]).flatten_values()[key] == text


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("maira.system", "null", None),
        ("maira.system", "", None),
        ("maira.system", '"null"', "null"),
        ("maira.system", "'It''s brief, too'", "It's brief, too"),
        ("maira.system", json.dumps('Say "no", \U0001fac1\n'), 'Say "no", \U0001fac1\n'),
        ("evaluation.metrics", "meteor,bertscore", "meteor,bertscore"),
        ("evaluation.metrics", "[meteor, bertscore]", "meteor,bertscore"),
        ("encoders.mean", "0.5,0.4,0.3", [0.5, 0.4, 0.3]),
        ("encoders.resnet.config.depths", "1,1,2", [1, 1, 2]),
    ],
)
def test_override_with_null_quotes_or_list_is_parsed(key, text, expected):
    assert load_recipe("openi", [f"{key}={text}"]).flatten_values()[key] == expected
