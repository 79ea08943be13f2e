"""A run's directory: its settings, its stages' outputs, and the model and scores that it publishes."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import yaml

from lrta.errors import InputError
from lrta.settings import Settings
from lrta.storage import local_cache
from lrta.storage.fingerprint import compute_fingerprint
from lrta.storage.io import (
    PARTIAL,
    Location,
    atomic_write,
    check_output_directory,
    copy_directory,
    is_complete,
    join_path,
    list_directory,
    parse_path,
    read_json,
    read_manifest,
    resolve_path,
    write_json,
)
from lrta.storage.layout import MODEL, find_model, read_family_name, read_model_manifest
from lrta.storage.output_files import OutputFiles
from pipelines.console import print_status
from pipelines.recipes import build_settings
from pipelines.reporting import EVALUATION_FILES
from pipelines.run.lock import lock_directory
from pipelines.run.provenance import (
    PRETRAINED,
    TRAINING_VERSION,
    VERSIONED_STAGES,
    check_same_provenance,
    get_result_affecting_settings,
)
from pipelines.tracking import ExperimentLogger

if TYPE_CHECKING:
    from pipelines.cluster.resources import ResourcePlan
    from pipelines.stages.prepare import DatasetRef

FORMAT_VERSION = 1
MANIFEST = "run.json"
CONFIG = "config.yaml"
_PRETRAINED_MANIFEST = "pretrained.json"


@dataclass
class RunDirectory:
    directory: Location
    settings: Settings
    tracker: ExperimentLogger
    may_replace: bool = False
    history: dict[str, Any] = field(default_factory=dict)  # By stage, the results of this command's grid searches.
    feature_indexes: dict[tuple["DatasetRef", Location], Location] = field(default_factory=dict)

    @classmethod
    @contextmanager
    def open_directory(cls, directory: Location, settings: Settings, may_replace: bool = False) -> Iterator[Self]:
        """Create or reopen the run in `directory`, and hold its lock."""
        check_output_directory(directory, "run", MANIFEST)
        if (directory / MANIFEST).is_file():  # Before anything is written beside another program's run.json.
            read_manifest(directory / MANIFEST, "run", FORMAT_VERSION)
        with lock_directory(directory):
            if not (directory / MANIFEST).is_file():
                manifest = {"format_version": FORMAT_VERSION, "id": uuid.uuid4().hex, "published": {}}
                write_json(directory / MANIFEST, manifest)
            run_id = read_manifest(directory / MANIFEST, "run", FORMAT_VERSION)["id"]
            # The local cache is named after the run, so that the next command clears that of a killed one.
            os.environ[local_cache.CACHE_ID_VARIABLE] = compute_fingerprint(run_id, directory, os.getuid())
            _remove_partial_writes(directory)
            try:
                with ExperimentLogger(directory, run_id, settings) as tracker:
                    yield cls(directory, settings, tracker, may_replace)
            finally:
                local_cache.clear_local_cache()

    @cached_property
    def plan(self) -> "ResourcePlan":
        from pipelines.cluster.resources import plan_resources

        return plan_resources(self.settings.compute)

    @property
    def model(self) -> Location:
        return self.directory / MODEL

    @property
    def evaluation(self) -> Location:
        return self.directory / "evaluation"

    def get_evaluation_files(self) -> OutputFiles:
        files = OutputFiles("evaluate", self.evaluation, EVALUATION_FILES, self.may_replace)
        # Version 1 kept no records, but left a copy of each file under stages/.
        stages = self.directory / "stages"
        files.adopt_copies([stages / name for name in list_directory(stages) if name.startswith("evaluation-")])
        return files

    def get_stage_directory(self, name: str, *inputs: object) -> Location:
        # Paths are relative, so that moving a run does not change its cache keys.
        key_inputs = [self._get_relative_path(value) if isinstance(value, Location) else value for value in inputs]
        if name in VERSIONED_STAGES:
            key_inputs.append(TRAINING_VERSION)
        return self.directory / "stages" / f"{name}-{compute_fingerprint(*key_inputs)}"

    def build(
        self, name: str, inputs: Sequence[object], write_output: Callable[[Path], object], force: bool = False
    ) -> Location:
        """Return the stage's output for `inputs`. If it is missing, or with `force`, `write_output` creates it."""
        output = self.get_stage_directory(name, *inputs)
        if force or not is_complete(output):
            print_status(f"{name}: working")
            with atomic_write(output) as temporary_path:
                temporary_path.mkdir()
                write_output(temporary_path)
        return output

    def save_settings(self) -> None:
        """Write config.yaml. It has the published model's settings or, until there is one, the latest command's."""
        with atomic_write(self.directory / CONFIG) as temporary_path:
            self._write_settings(temporary_path)

    def check_replaceable(self, artifact: str, data_keys: Sequence[str] | None = None) -> None:
        if not self.may_replace and (provenance := _read_published_artifacts(self.directory).get(artifact)):
            check_same_provenance(self.directory, artifact, provenance, self.settings, data_keys)

    def publish(
        self,
        artifact: str,
        components: Mapping[str, Location],
        datasets: Sequence["DatasetRef"],
        previous_datasets: Sequence[Location] = (),
    ) -> Location:
        """Copy each of `components` to the subdirectory of `artifact` that its key names, and record the provenance.

        `previous_datasets` are the training data sets of the model that this one was initialized from.
        """
        dataset_directories = [*(dataset.directory for dataset in datasets), *previous_datasets]
        provenance = {
            "parts": [self._get_relative_path(component) for component in components.values()],
            "settings": get_result_affecting_settings(artifact, self.settings),
            "training_version": TRAINING_VERSION,
            "data_keys": [dataset.key for dataset in datasets],
            "trained_on": list(dict.fromkeys(self._get_relative_path(path) for path in dataset_directories)),
        }
        target = self.directory / artifact
        previous_provenance = read_provenance(target)
        is_new = previous_provenance.get("parts") != provenance["parts"] or not is_complete(target)
        evaluation_files = self.get_evaluation_files()
        # Every file is written before the first rename, so a full disk leaves the previous artifact published.
        with ExitStack() as renames:
            self._write_manifest(renames.enter_context(atomic_write(self.directory / MANIFEST)), artifact, provenance)
            if artifact == MODEL:
                self._write_settings(renames.enter_context(atomic_write(self.directory / CONFIG)))
            if is_new:
                directory = renames.enter_context(atomic_write(target))
                for name, component in components.items():
                    copy_directory(component, directory / name)
                if artifact == PRETRAINED:
                    manifest = {"format_version": FORMAT_VERSION, "family": self.settings.family}
                    write_json(directory / _PRETRAINED_MANIFEST, manifest)
                # If the process is killed between the renames, the next command copies again.
                if previous_provenance:
                    self._write_manifest(self.directory / MANIFEST, artifact, previous_provenance | {"parts": []})
        if is_new and artifact == MODEL:
            evaluation_files.remove()  # The replaced model's scores. Both stay under stages/.
        return target

    def _write_settings(self, path: Path) -> None:
        path.write_text(yaml.safe_dump(self.settings.model_dump(mode="json"), sort_keys=False))

    def _write_manifest(self, path: Location, artifact: str, provenance: dict[str, Any]) -> None:
        manifest = read_json(self.directory / MANIFEST)
        manifest["published"][artifact] = provenance
        write_json(path, manifest)

    def _get_relative_path(self, path: Location) -> str:
        return str(path).removeprefix(f"{self.directory}/")


def read_finished_settings(directory: Location, overrides: Sequence[str]) -> Settings:
    if MODEL not in _read_published_artifacts(directory):
        raise InputError(f"{directory}: has no model yet. Run `lrta tune` or `lrta train` first.")
    return build_settings(yaml.safe_load((directory / CONFIG).read_bytes()), overrides)


def find_init_directory(settings: Settings) -> Location | None:
    """Return the directory that `settings.init` refers to: a model, a run's model, or else its pretraining."""
    if settings.init is None:
        return None
    path = resolve_path(settings.init)
    directory = path / PRETRAINED if (path / PRETRAINED).exists() and not (path / MODEL).exists() else path
    if (directory / _PRETRAINED_MANIFEST).exists():
        manifest = read_manifest(directory / _PRETRAINED_MANIFEST, "pretraining", FORMAT_VERSION)
    else:
        directory = find_model(path)
        manifest = read_model_manifest(directory)
    if read_family_name(manifest, directory) != settings.family:
        raise InputError(f"{directory}: is not of the recipe's family, {settings.family}. Use the recipe that made it.")
    return directory


def get_training_datasets(artifact: Location) -> list[Location]:
    """Return the training data sets of `artifact`, the main one first, if it is inside its run directory."""
    return [
        parse_path(join_path(str(artifact.parent), path)) for path in read_provenance(artifact).get("trained_on", [])
    ]


def read_provenance(artifact: Location) -> dict[str, Any]:
    """Return the run manifest's entry for `artifact`. It is empty if that is unpublished, or outside a run."""
    run_directory = artifact.parent
    return (
        _read_published_artifacts(run_directory).get(artifact.name, {}) if (run_directory / MANIFEST).is_file() else {}
    )


def _read_published_artifacts(directory: Location) -> dict[str, Any]:
    artifacts: dict[str, Any] = read_manifest(directory / MANIFEST, "run", FORMAT_VERSION)["published"]
    return artifacts


def _remove_partial_writes(directory: Location) -> None:
    """Remove a killed command's temporary files, except in feature caches, which another run may be writing."""
    if isinstance(directory, Path):
        for prefix in ("", "stages/", "stages/*/lr=*/"):
            for partial_path in directory.glob(f"{prefix}{PARTIAL}*"):
                shutil.rmtree(partial_path, ignore_errors=True)
