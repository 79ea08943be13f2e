"""The settings and data behind a run's artifacts, so that a command with other settings does not replace them."""

from collections.abc import Sequence
from typing import Any

from lrta.errors import InputError
from lrta.settings import ComputeSettings, Settings
from lrta.storage.io import Location
from lrta.storage.layout import ENCODER, MODEL

PRETRAINED = "pretrained"
# Increment it when a change to labels, targets or selection invalidates these stages' results and later ones.
TRAINING_VERSION = 2
VERSIONED_STAGES = ("tagger", "writer", "llm", "finetune", "drafts")

_PERFORMANCE_KEYS = [f"compute.{name}" for name in ComputeSettings.model_fields if name != "precision"]
_NON_TRAINING_KEYS = [*_PERFORMANCE_KEYS, "features.cache", "mlflow_uri", "judge", "evaluation", "tags"]
_IGNORED_KEYS_BY_ARTIFACT = {
    MODEL: ["dino"],
    PRETRAINED: ["dino", "finetune", "reward"],
    ENCODER: ["tagger", "writer", "maira", "pretrain", "finetune", "reward", "detector", "decoding"],
}


def get_stage_artifact(last_stage: str) -> str | None:
    """Return the artifact that a command ending with `last_stage` publishes."""
    return {"pretrain": PRETRAINED, "model": MODEL, "evaluate": MODEL, "demo": MODEL}.get(last_stage)


def get_result_affecting_settings(artifact: str, settings: Settings) -> dict[str, Any]:
    return settings.flatten_values(*_NON_TRAINING_KEYS, *_IGNORED_KEYS_BY_ARTIFACT[artifact])


def check_same_provenance(
    run_directory: Location,
    artifact: str,
    provenance: dict[str, Any],
    settings: Settings,
    data_keys: Sequence[str] | None,
) -> None:
    """`data_keys` is None if the data sets have not been read yet."""
    current_settings = get_result_affecting_settings(artifact, settings)
    changes = [
        f"{key}={recorded_value}"
        for key, recorded_value in provenance["settings"].items()
        if current_settings.get(key) != recorded_value
    ]
    if data_keys is not None and list(data_keys) != provenance["data_keys"]:
        changes.append("other data")
    if changes:
        raise InputError(
            f"{run_directory / artifact}: is finished, and was made with {', '.join(changes[:5])}. "
            "Choose another --out, or add --replace to reuse the run's stages and replace it."
        )
