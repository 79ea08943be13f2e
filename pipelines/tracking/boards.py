"""TensorBoard's event files, one directory for each trial."""

from collections.abc import Sequence
from pathlib import Path

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.summary import scalar, text

from lrta.storage.io import Location, remove_directory
from lrta.storage.local_cache import get_local_cache_directory
from lrta.storage.s3 import S3Path
from pipelines.tracking.records import RunRecord


class TensorBoardLogger:
    name = "TensorBoard's directory"

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._written: dict[str, tuple[EventsWriter, Path, int]] = {}

    def push(self, records: Sequence[RunRecord]) -> None:
        for record in filter(lambda record: record.points, records):
            folder = self._folder / record.stage / f"{record.name},id={record.key[:4]}"
            if record.key not in self._written:
                if record.is_earlier and folder.is_dir():
                    continue
                self._written[record.key] = (*_begin(record, folder), -1)
            writer, files, last_step = self._written[record.key]
            if points := record.after(last_step):
                for step, time, metrics in points:
                    for name, value in metrics.items():
                        writer.write_event(
                            Event(wall_time=time, step=step, summary=scalar(_grouped(record, name), value))
                        )
                writer.flush()
                self._written[record.key] = writer, files, points[-1].step
                if isinstance(folder, S3Path):
                    for file in files.iterdir():
                        (folder / file.name).upload(file)


def _grouped(record: RunRecord, metric: str) -> str:
    """TensorBoard sorts the groups by name, so the score that chooses the winner comes first."""
    groups = {"score": "chooses_the_winner", "loss": "training"}
    return f"{'test' if record.stage == 'test' else groups.get(metric, 'validation')}/{metric}"


def _begin(record: RunRecord, folder: Location) -> tuple[EventsWriter, Path]:
    remove_directory(folder)  # A resumed trial tells its whole curve again.
    files = folder if isinstance(folder, Path) else get_local_cache_directory() / f"board-{record.key}"
    remove_directory(files)
    files.mkdir(parents=True)
    # SummaryWriter would write from a thread, and block for ever once a full disk has ended that.
    writer = EventsWriter(str(files / "events"))
    listed = "  \n".join(f"{key}: {value}" for key, value in record.parameters.items())
    writer.write_event(Event(summary=text("parameters", listed)))
    return writer, files
