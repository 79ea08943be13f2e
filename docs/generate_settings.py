"""Print the settings reference from the schema: python docs/generate_settings.py > docs/settings.md"""

import json

from pydantic import BaseModel

from lrta.settings import Settings

HEADER = """\
# Settings reference

Every key of a recipe, with its type and its default. [Training](training.md#settings) says what each does, and a
recipe's own values replace these. `docs/generate_settings.py` generates this page from `lrta/settings.py`.
"""
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def format_type(schema):
    if "anyOf" in schema:
        return " or ".join(map(format_type, schema["anyOf"]))
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    if "$ref" in schema:
        return "network (`source`, `config`)"
    if "prefixItems" in schema:
        return f"list of {len(schema['prefixItems'])} × {format_type(schema['prefixItems'][0])}"  # noqa: RUF001
    if schema["type"] == "array":
        return f"list of {format_type(schema['items'])}"
    if schema["type"] == "object":
        return f"mapping to {format_type(schema['additionalProperties'])}"
    bounds = [f"{sign} {schema[key]}" for key, sign in BOUNDS.items() if key in schema]
    return f"{schema['type']} {', '.join(bounds)}".strip()


def is_section(value):
    return isinstance(value, BaseModel) and "source" not in type(value).model_fields


def format_table(section, prefix=""):
    schemas, defaults = section.model_json_schema()["properties"], section.model_dump(mode="json")
    rows = [
        f"| `{prefix}{name}` | {format_type(schemas[name])} | `{json.dumps(defaults[name])}` |"
        for name, value in section
        if not is_section(value)
    ]
    return "\n".join(["| Key | Type | Default |", "| --- | --- | --- |", *rows])


if __name__ == "__main__":
    settings = Settings()
    print(HEADER, format_table(settings), sep="\n")
    for name, value in settings:
        if is_section(value):
            print(f"\n## `{name}`\n\n{format_table(value, f'{name}.')}")
