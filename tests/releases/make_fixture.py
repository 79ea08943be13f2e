"""Store a model of each family, a data set and a finished run, with their outputs, as the installed lrta makes them.

Run it with a release installed: python make_fixture.py WORK_DIRECTORY version-N.tar.xz
WORK_DIRECTORY must not exist. Its path is stored in the data sets, so choose a neutral one.
"""

import json
import shutil
import subprocess
import sys
import tarfile
from dataclasses import asdict
from pathlib import Path

from lrta import Reporter
from lrta.data.dataset import read_dataset
from lrta.data.phantoms import write_phantoms
from lrta.data.sources import read_source

SMALL_RUN = [
    *("phantoms=40", "tagger.min_studies=2", "tagger.batch_size=8", "pretrain.epochs=30", "decoding.samples=0"),
    *("writer.bart.config.d_model=32", "writer.encoder_layers=1", "writer.decoder_layers=1"),
]


def run_lrta(*arguments):
    subprocess.run([sys.executable, "-m", "pipelines", *map(str, arguments)], check=True)


def remove_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def make_fixture(directory, archive_path):
    expected = {}
    studies = read_source(write_phantoms(directory / "phantoms", 12, seed=7))
    for family, recipe in [("lrta", "demo"), ("maira", "demo-maira")]:
        run_lrta("train", recipe, "--out", directory / "scratch", "compute.workers=1", "features.mode=cache")
        model = shutil.move(directory / "scratch/model", directory / f"{family}-model")
        shutil.rmtree(directory / "scratch")
        reporter = Reporter.load(model)
        reports = {study.study_id: reporter.generate([image.path for image in study.images]) for study in studies}
        expected[f"{family}-model"] = {study_id: report.model_dump() for study_id, report in reports.items()}

    run_lrta("run", "demo", "--out", directory / "run", "compute.workers=1", *SMALL_RUN)
    for events in directory.glob("run/tensorboard/*/*/events.*"):  # Their names end in the host name.
        events.rename(events.with_name("events.out.tfevents.0"))
    run_lrta("prepare", directory / "phantoms/studies.csv", "--out", directory / "dataset")
    expected["dataset"] = list(map(asdict, read_dataset(directory / "dataset")))

    (directory / "expected.json").write_text(json.dumps(expected, indent=1))
    with tarfile.open(archive_path, "w:xz", preset=9) as archive:
        for path in sorted(directory.iterdir()):
            archive.add(path, path.name, filter=remove_owner)


if __name__ == "__main__":
    make_fixture(Path(sys.argv[1]), Path(sys.argv[2]))
