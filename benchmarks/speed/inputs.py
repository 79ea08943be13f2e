"""The command-line arguments, and helpers to read the source and run lrta."""

import os
import subprocess
import sys
from pathlib import Path

from lrta.data.csv_io import write_table
from lrta.data.dataset import read_studies
from lrta.environment import disable_telemetry

disable_telemetry()
LRTA_RUN, MAIRA_RUN, SOURCE = (Path(argument).resolve() for argument in sys.argv[1:4])
LRTA = [sys.executable, "-m", "pipelines"]


def read_split(split):
    """Return the studies of `split` with a report, one frontal image and at most one other image."""
    return [
        study
        for study in read_studies([SOURCE])
        if study.split == split
        and study.report.text
        and 0 < len(study.images) <= 2
        and all(os.path.isfile(image.path) for image in study.images)
        and [image.view for image in study.images].count("lateral") < len(study.images)
    ]


def get_image_paths(study):
    return [image.path for image in study.images]


def write_study_table(path, studies):
    rows = (
        [study.study_id, image.path, image.view, study.findings, study.impression, study.split]
        for study in studies
        for image in study.images
    )
    write_table(path, ["study_id", "image", "view", "findings", "impression", "split"], rows)
    return path


def run_lrta_command(*arguments):
    process = subprocess.run([*LRTA, *map(str, arguments)], capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
