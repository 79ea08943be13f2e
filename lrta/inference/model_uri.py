"""Model locations: a directory, a run, an s3:// path, or models:/NAME/VERSION in MLflow's registry."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lrta.environment import disable_telemetry
from lrta.errors import InputError
from lrta.storage.io import resolve_path
from lrta.storage.layout import MANIFEST, find_model

_REGISTRY_PREFIX = "models:/"


@contextmanager
def fetch_model(location: str) -> Iterator[Path]:
    """Yield the model's directory. A remote model is downloaded to a temporary directory, deleted on exit."""
    model_directory = None if location.startswith(_REGISTRY_PREFIX) else find_model(resolve_path(location))
    if isinstance(model_directory, Path):
        yield model_directory
        return
    with tempfile.TemporaryDirectory(prefix="lrta-model-") as temporary_directory:
        local_copy = Path(temporary_directory, "model")
        if model_directory:
            model_directory.download(local_copy)
        else:
            _download_from_registry(location, "", local_copy)
        yield local_copy


def resolve_model_uri(location: str) -> str:
    """Validate the model's manifest, and return a location that any process can load from."""
    if not location.startswith(_REGISTRY_PREFIX):
        return str(find_model(resolve_path(location)))
    with tempfile.TemporaryDirectory(prefix="lrta-model-") as temporary_directory:
        _download_from_registry(location, MANIFEST, Path(temporary_directory))
    return location


def _download_from_registry(location: str, artifact_path: str, model_directory: Path) -> None:
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        raise InputError(f"{location}: no registry is named. Set MLFLOW_TRACKING_URI.")
    disable_telemetry()
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    # MLflow's default retries an unreachable server for minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    from mlflow.artifacts import download_artifacts
    from mlflow.exceptions import MlflowException

    try:
        download_artifacts(f"{location.rstrip('/')}/{artifact_path}".rstrip("/"), dst_path=str(model_directory))
    except (MlflowException, OSError) as error:
        raise InputError(f"{location}: cannot be read ({error}). Check the name and MLFLOW_TRACKING_URI.") from None
    if not (model_directory / MANIFEST).is_file():
        raise InputError(f"{location}: not a model, as it has no {MANIFEST}. Check the name.")
    find_model(model_directory)
