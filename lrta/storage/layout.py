"""The file names inside a model directory, and functions that identify a model without loading it."""

from typing import Any

from lrta.storage.io import Location, read_manifest

FORMAT_VERSION = 1
MODEL = "model"  # The model's directory inside a run directory.
MANIFEST = "model.json"  # The file that marks a model directory.
ENCODERS = "encoders"
TAGGER = "tagger"
WRITER = "writer"
ENCODER = "encoder"  # The output directory of RAD-DINO pretraining.
HISTORY = "history.json"  # Each stage's trials and curves.
GATE = "gate.safetensors"


def read_model_manifest(directory: Location) -> dict[str, Any]:
    return read_manifest(directory / MANIFEST, "model", FORMAT_VERSION)


def read_family_name(manifest: dict[str, Any], directory: Location) -> str:
    """Return the family of the model or pretraining in `directory`. The first release's `manifest` has no `family`."""
    return manifest.get("family") or ("maira" if (directory / WRITER / "maira.json").exists() else "lrta")


def find_model(path: Location) -> Location:
    """Return the model directory. `path` is either that directory or its run directory."""
    directory = path / MODEL if (path / MODEL / MANIFEST).is_file() else path
    read_model_manifest(directory)
    return directory
