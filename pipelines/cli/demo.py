"""Serve a model that was trained on phantoms, and request a report for a new phantom."""

import tempfile
from pathlib import Path

import httpx

from lrta.data.phantoms import write_phantoms
from lrta.data.sources import read_source
from lrta.inference.schemas import Report
from pipelines.cli.serve import serve_model
from pipelines.cluster.connection import LOOPBACK, find_free_port
from pipelines.console import print_status
from pipelines.run.run_directory import RunDirectory


def post_phantom(run: RunDirectory) -> None:
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        serve_model(str(run.model), LOOPBACK, find_free_port(), run.settings.judge) as address,
    ):
        new_studies = read_source(write_phantoms(Path(temporary_directory), 10, seed=run.settings.seed + 1))
        study = max(new_studies, key=lambda study: len(study.tags or []))
        drawn_findings = ", ".join(study.tags or ["nothing"])
        print_status(f"\nPosting a new phantom to {address}/v1/reports. Drawn in it: {drawn_findings}.\n")
        files = [("images", (Path(image.path).name, Path(image.path).read_bytes())) for image in study.images]
        response = httpx.post(f"{address}/v1/reports", files=files, timeout=120, trust_env=False).raise_for_status()
        print_status(str(Report.model_validate_json(response.content)))
