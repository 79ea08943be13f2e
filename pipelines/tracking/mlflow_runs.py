"""One MLflow run with its trials nested, and its model in the registry."""

import logging
import os
import re
import shutil
import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from lrta.storage.io import Location, atomic_write, ensure_local_path, remove_directory
from lrta.storage.layout import read_model_manifest
from lrta.storage.local_cache import get_local_cache_directory
from pipelines.tracking.records import STORE, RunRecord

EXPERIMENT = "lrta"
ALIAS = "best"
# MLflow's UI hides tags that begin with "mlflow.".
_KEY_TAG = "mlflow.lrta.key"
_LAST_STEP_TAG = "mlflow.lrta.last_step"
_MODEL_TAG = "lrta.model"
# Without this tag, the UI opens on its views for chat applications.
_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}


@dataclass
class _SyncState:
    run_id: str
    last_step: int
    summary: object = None
    model: Location | None = None


class MlflowLogger:
    """Without a tracking server, it writes to a copy of the run's SQLite store on the local disk.

    SQLite's locks are not safe on network file systems, so the run's store is only ever replaced as a whole.
    """

    name = "MLflow"

    def __init__(self, uri: str | None, directory: Location) -> None:
        self._uri = uri
        self._directory = directory
        self._sync_states: dict[str, _SyncState] = {}
        self._is_saved = True
        # The next push is the retry.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
        os.environ.update(MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT="true", MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR="false")
        for logger_name in ("mlflow", "alembic", "urllib3"):
            logging.getLogger(logger_name).setLevel(logging.ERROR)

    def push(self, records: Sequence[RunRecord]) -> None:
        """The first record is the parent."""
        parent = self._push_record(records[0], None)
        for record in records[1:]:
            self._push_record(record, parent.run_id)
        if (model := records[0].model) and model != parent.model:
            self._register_model(model, parent.run_id)
            parent.model = model
            self._is_saved = False
        if not (self._uri or self._is_saved):
            with (
                atomic_write(self._directory / STORE) as temporary_path,
                closing(sqlite3.connect(self._working_copy)) as store,
            ):
                store.execute("vacuum into ?", [str(temporary_path)])
            self._is_saved = True

    @cached_property
    def _working_copy(self) -> Path:
        directory = get_local_cache_directory() / "mlflow"
        remove_directory(directory)
        directory.mkdir()
        if (self._directory / STORE).is_file():
            shutil.copyfile(ensure_local_path(self._directory / STORE), directory / STORE)
        return directory / STORE

    @cached_property
    def _client(self) -> MlflowClient:
        uri = self._uri or f"sqlite:///{self._working_copy}"
        return MlflowClient(uri, uri)

    @cached_property
    def _experiment_id(self) -> str:
        existing = self._client.get_experiment_by_name(EXPERIMENT)
        artifacts = None if self._uri else str(self._directory / "mlflow-artifacts")
        return str(
            existing.experiment_id
            if existing
            else self._client.create_experiment(EXPERIMENT, artifacts, _EXPERIMENT_TAGS)
        )

    def _push_record(self, record: RunRecord, parent_id: str | None) -> _SyncState:
        if record.key not in self._sync_states:
            self._sync_states[record.key] = self._find_or_create_run(record, parent_id)
        sync_state = self._sync_states[record.key]
        summary = record.status, record.results, record.labels
        status, results, labels = summary
        if (points := record.after(sync_state.last_step)) or summary != sync_state.summary:
            last_step = points[-1].step if points else sync_state.last_step
            now = time.time()
            metrics = [
                Metric(name, value, int(1000 * timestamp), step)
                for step, timestamp, values in [*points, (0, now, results)]
                for name, value in values.items()
            ]
            tags = [RunTag(name, value) for name, value in {**labels, _LAST_STEP_TAG: str(last_step)}.items()]
            self._is_saved = False
            self._client.log_batch(sync_state.run_id, metrics=metrics, tags=tags)
            sync_state.last_step = last_step
            if status == "RUNNING":
                self._client.update_run(sync_state.run_id, status)
            else:
                self._client.set_terminated(sync_state.run_id, status)
            sync_state.summary = summary
        return sync_state

    def _find_or_create_run(self, record: RunRecord, parent_id: str | None) -> _SyncState:
        tags = {_KEY_TAG: f"{parent_id or ''}{record.key}"}
        if parent_id:
            tags["mlflow.parentRunId"] = parent_id
        existing = self._client.search_runs(
            [self._experiment_id], f"tags.`{_KEY_TAG}` = '{tags[_KEY_TAG]}'", max_results=1
        )
        name = f"{record.stage} {record.name}".strip()
        run = existing[0] if existing else self._client.create_run(self._experiment_id, tags=tags, run_name=name)
        if not run.data.params:
            self._client.log_batch(
                run.info.run_id, params=[Param(key, str(value)) for key, value in record.parameters.items()]
            )
        sync_state = _SyncState(run.info.run_id, int(run.data.tags.get(_LAST_STEP_TAG, -1)))
        if record.is_earlier and run.info.status == record.status and record.labels.items() <= run.data.tags.items():
            sync_state.summary = record.status, record.results, record.labels
        return sync_state

    def _register_model(self, model: Location, run_id: str) -> None:
        """Register `model` under the run's name. A run's own store refers to its path; a server gets a copy."""
        client = self._client
        model_name = read_model_manifest(model)["name"]
        name = re.sub(r"[^\w.-]+", "-", self._directory.name)
        if not client.search_registered_models(f"name = '{name}'"):
            client.create_registered_model(name, description="Drafts chest X-ray reports, for research only.")
        versions = [
            version
            for version in client.search_model_versions(f"name = '{name}'")
            if version.tags.get(_MODEL_TAG) == model_name
        ]
        if not versions:
            source = str(model)
            if self._uri:
                client.log_artifacts(run_id, str(ensure_local_path(model)), model_name)
                source = f"{client.get_run(run_id).info.artifact_uri}/{model_name}"
            versions = [client.create_model_version(name, source, run_id, tags={_MODEL_TAG: model_name})]
        client.set_registered_model_alias(name, ALIAS, versions[0].version)
