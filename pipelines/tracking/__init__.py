"""Log parameters, curves and results to MLflow and TensorBoard. Only numbers and settings: no reports, no ids.

Stages update records, and a background thread sends the changes. So a slow or unavailable tracker does not
block the run, and receives the backlog when it recovers.
"""

import shlex
import threading
from collections.abc import Mapping
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from lrta.settings import Settings
from lrta.storage.fingerprint import compute_fingerprint
from lrta.storage.io import Location
from lrta.storage.layout import MODEL
from pipelines.console import print_status
from pipelines.run.provenance import get_result_affecting_settings
from pipelines.tracking.records import BOARDS, STORE, RunRecord

_SYNC_INTERVAL_SECONDS = 15
# URLs can contain passwords, and a cohort's file name can identify its patients.
_PRIVATE_KEYS = ("mlflow_uri", "judge.url", "evaluation.studies")


class ExperimentLogger:
    def __init__(self, directory: Location, run_id: str, settings: Settings) -> None:
        self._directory = directory
        self._uri = settings.mlflow_uri
        key = compute_fingerprint(run_id, directory, get_result_affecting_settings(MODEL, settings))
        self.run = RunRecord(key, "", directory.name, settings.flatten_values(*_PRIVATE_KEYS))
        self._records = [self.run]
        self._sinks: list[Any] = []
        self._failing_sinks: set[str] = set()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._sync_periodically, daemon=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if not self._sinks:
            return
        for record in self._records:
            if record.status != "RUNNING":
                continue
            if not error:
                record.status = "FINISHED"
            elif isinstance(error, Exception):
                record.status = "FAILED"
            else:
                record.status = "KILLED"
        self._closing.set()
        self._thread.join()
        self._sync()
        for name in self._failing_sinks:
            print_status(
                f"{name} is missing some results. Run the same command again to send them: no stage is repeated."
            )

    def record(
        self, key: str, stage: str, name: str, parameters: Mapping[str, object], settings: Settings
    ) -> RunRecord:
        """Return the record of a trial or scored system. It lists the `settings` that differ from the run's."""
        if not self._sinks:
            from pipelines.tracking.boards import TensorBoardLogger
            from pipelines.tracking.mlflow_runs import MlflowLogger

            self._sinks = [TensorBoardLogger(self._directory / BOARDS), MlflowLogger(self._uri, self._directory)]
            self._thread.start()
        values = settings.flatten_values(*_PRIVATE_KEYS)
        overrides = {setting: value for setting, value in values.items() if value != self.run.parameters.get(setting)}
        record = RunRecord(compute_fingerprint(key, name), stage, name, {"stage": stage, **parameters, **overrides})
        if matches := [existing for existing in self._records if existing.key == record.key]:
            return matches[0]
        self._records.append(record)
        return record

    def get_viewer_commands(self) -> list[str]:
        store = self._directory / STORE
        tensorboard_directory = self._directory / BOARDS
        download_commands = []
        if not isinstance(self._directory, Path):
            source = shlex.quote(str(self._directory))
            download_commands = [f"aws s3 sync {source} . --exclude '*' --include '{BOARDS}/*' --include {STORE}"]
            store = Path(STORE)
            tensorboard_directory = Path(BOARDS)
        # Without a connection pool, MLflow reopens the file for each request, and so reads its replacement.
        variables = "MLFLOW_DISABLE_TELEMETRY=true MLFLOW_SQLALCHEMYSTORE_POOLCLASS=NullPool"
        viewer = f"{variables} mlflow ui --backend-store-uri {shlex.quote(f'sqlite:///{store}')}"
        server = self._uri and f"MLflow at {self._uri.rpartition('@')[2]}"
        return [*download_commands, server or viewer, f"tensorboard --logdir {shlex.quote(str(tensorboard_directory))}"]

    def _sync_periodically(self) -> None:
        while not self._closing.wait(_SYNC_INTERVAL_SECONDS):
            self._sync()

    def _sync(self) -> None:
        for sink in self._sinks:
            try:
                sink.push(list(self._records))
                self._failing_sinks.discard(sink.name)
            except Exception as error:  # No tracker error may stop training.
                if sink.name not in self._failing_sinks:
                    print_status(f"{sink.name} cannot be written ({type(error).__name__}). The run goes on.")
                self._failing_sinks.add(sink.name)
