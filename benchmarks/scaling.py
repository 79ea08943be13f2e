"""Peak memory and time per study, on a source and on ten copies of it. Usage: scaling.py SOURCE

It uses the demo's tiny networks, so that the per-study overhead dominates. A baseline run on very few
studies measures the start-up time, which is then subtracted.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from lrta.data.csv_io import write_table
from lrta.data.sources import read_source

BASELINE_STUDY_COUNT = 40
SETTINGS = ["compute.workers=1", "tagger.epochs=1", "tagger.validations=1", "tagger.min_studies=1", "pretrain.epochs=0"]
SETTINGS += ["finetune.epochs=1", "decoding.samples=0", "writer.max_tokens=32"]


def write_copies(directory, studies, copies):
    """Each copy's images are uniquely named symlinks, so that none is a cache hit."""
    directory.mkdir()
    rows = []
    for copy in range(copies):
        for study in studies:
            for index, image in enumerate(study.images):
                (link := directory / f"{copy}-{study.study_id}-{index}").symlink_to(image.path)
                rows.append([f"{copy}-{study.study_id}", link.name, image.view, study.findings, study.impression])
    write_table(directory / "table.csv", ["study_id", "image", "view", "findings", "impression"], rows)
    return directory / "table.csv"


def measure_command(*arguments):
    """Return the seconds and the peak PSS of the command's process tree, in which shared pages count once."""
    started, peak = time.perf_counter(), 0
    command = psutil.Popen([sys.executable, "-m", "pipelines", *map(str, arguments)], stdout=subprocess.DEVNULL)
    while True:
        with suppress(psutil.NoSuchProcess):
            peak = max(
                peak, sum(process.memory_full_info().pss for process in [command, *command.children(recursive=True)])
            )
        with suppress(psutil.TimeoutExpired):
            if command.wait(2):
                sys.exit(f"lrta {arguments[0]} failed")
            seconds = time.perf_counter() - started
            print(f"lrta {arguments[0]}: {seconds:.0f} s, {peak / 1e9:.2f} GB", file=sys.stderr)
            return seconds, peak


def measure_stages(directory, studies, copies):
    table = write_copies(directory, studies, copies)
    run = ["demo", "--data", table, "--out", directory / "run", *SETTINGS]
    return {
        "prepare and features": measure_command("features", *run),
        "training": measure_command("train", *run),
        "predict": measure_command("predict", directory / "run", table, "--out", directory / "predictions.csv"),
    }


source_studies = read_source(Path(sys.argv[1]).resolve())
studies = [
    study for study in source_studies if study.images and all(Path(image.path).is_file() for image in study.images)
]
with tempfile.TemporaryDirectory() as temporary_directory:
    sizes = {"few": (studies[:BASELINE_STUDY_COUNT], 1), "once": (studies, 1), "tenfold": (studies, 10)}
    baseline, once, tenfold = (measure_stages(Path(temporary_directory, name), *size) for name, size in sizes.items())
print(f"{len(studies):,} studies, and ten times as many")
for stage, (startup_seconds, _) in baseline.items():
    (seconds, peak), (tenfold_seconds, tenfold_peak) = once[stage], tenfold[stage]
    net_ratio = (
        (tenfold_seconds - startup_seconds)
        / (10 * len(studies) - BASELINE_STUDY_COUNT)
        / ((seconds - startup_seconds) / (len(studies) - BASELINE_STUDY_COUNT))
    )
    print(
        f"{stage:21} memory {peak / 1e9:.2f} to {tenfold_peak / 1e9:.2f} GB ({tenfold_peak / peak:.2f} times); "
        f"{seconds:.0f} to {tenfold_seconds:.0f} s ({tenfold_seconds / seconds / 10:.2f} times per study; "
        f"{net_ratio:.2f} without {startup_seconds:.0f} s of start-up)"
    )
