"""Turn a recipe YAML and dotted overrides into settings."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from lrta.errors import InputError, suggest_closest_match
from lrta.settings import Settings
from lrta.storage.io import open_text

_BUILT_IN_RECIPES = {path.stem: path for path in Path(__file__).parent.glob("*.yaml")}
_YAML_NULLS = ("", "~", "null", "Null", "NULL")
_QUOTED_STRING = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^']|'')*'""")
# Stored as a string, but its validator takes a list of names.
_STRING_LIST_KEYS = ("evaluation.metrics",)


def load_recipe(recipe: str, overrides: Sequence[str] = ()) -> Settings:
    """`recipe` is a built-in name or a YAML file."""
    path = _BUILT_IN_RECIPES.get(recipe, Path(recipe))
    if not path.is_file():
        raise InputError(f"{recipe}: no such recipe or file. {suggest_closest_match(recipe, _BUILT_IN_RECIPES)}")
    with open_text(path) as file:
        values = _parse_yaml(file.read(), recipe)
    if not isinstance(values, dict):
        raise InputError(f"{recipe}: a recipe is a YAML mapping, with lines like `seed: 42`.")
    return build_settings(values, overrides)


def build_settings(values: Mapping[str, Any], overrides: Sequence[str] = ()) -> Settings:
    merged = _merge_settings(Settings().model_dump(), values)
    for override in overrides:
        key, separator, text = override.partition("=")
        if not separator:
            raise InputError(f"{override}: a setting is written key=value, such as finetune.epochs=3.")
        value = _parse_override(key, text)
        for name in reversed(key.split(".")):
            value = {name: value}
        merged = _merge_settings(merged, value)
    try:
        return Settings.model_validate(merged)
    except ValidationError as error:
        raise InputError(_format_validation_error(error.errors()[0])) from None


def _parse_override(key: str, text: str) -> Any:
    """A string setting takes `text` verbatim, unless it is null or quoted. Any other setting takes YAML."""
    override = f"{key}={text}"
    if _QUOTED_STRING.fullmatch(text):
        with suppress(json.JSONDecodeError):  # YAML does not join JSON's surrogate pairs.
            return json.loads(text)
        return _parse_yaml(text, override)
    if _is_string_setting(key) and key not in _STRING_LIST_KEYS:
        return None if text in _YAML_NULLS else text
    is_bare_list = "," in text and text[0] not in "[{'\""
    return _parse_yaml(f"[{text}]" if is_bare_list else text, override)


def _is_string_setting(key: str) -> bool:
    """False for a key that the schema does not type, such as one inside a network's `config`."""
    *section_names, field_name = key.split(".")
    section: Any = Settings()
    for name in section_names:
        section = getattr(section, name, None)
    if not isinstance(section, BaseModel):
        return False
    field = type(section).model_fields.get(field_name)
    return field is not None and field.annotation in (str, str | None)


def _parse_yaml(text: str, name: str) -> Any:
    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{name}: not valid YAML. {' '.join(str(error).split())}") from None


def _merge_settings(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, Mapping) and changes):
        return changes
    # The config of a randomly initialized model does not apply to the new source.
    if changes.get("source") and base.get("source", "") is None:
        return changes
    return base | {key: _merge_settings(base.get(key), value) for key, value in changes.items()}


def _format_validation_error(error: Mapping[str, Any]) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        return f"{key}: no such setting. {suggest_closest_match(key, _list_setting_keys(Settings))}"
    return f"{key or 'settings'}: {error['msg'].removeprefix('Value error, ')}."


def _list_setting_keys(section: type[BaseModel], prefix: str = "") -> list[str]:
    keys = []
    for name, field in section.model_fields.items():
        keys.append(prefix + name)
        if isinstance(field.default, BaseModel):
            keys += _list_setting_keys(type(field.default), f"{prefix}{name}.")
    return keys
