"""Render the two HTML pages. Each is a self-contained file."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader

from lrta.data.study import Study
from lrta.evaluation.baselines import compute_agreement
from lrta.evaluation.results import DETAILS_FILE, SCORES_FILE
from lrta.images.io import read_image
from lrta.inference.schemas import NOTICE
from lrta.storage.io import Location, read_json
from lrta.storage.layout import HISTORY, read_model_manifest
from lrta.text.labeller import extract_findings
from lrta.text.sections import ReportSections
from pipelines.reporting import CASES, REPORT
from pipelines.reporting import text as tables
from pipelines.reporting.charts import render_curves_chart, render_systems_chart

_CASES_PER_GROUP = 8
_PREVIEW_SIZE = 384


def write_pages(
    output_directory: Path, model: Location, test_studies: list[Study], predictions: list[ReportSections]
) -> None:
    templates = Environment(loader=PackageLoader("pipelines", "reporting"), autoescape=True)
    templates.globals.update(
        notice=NOTICE, tables=tables, extract_findings=extract_findings, pictures=_build_preview_urls
    )
    manifest = read_model_manifest(model)
    systems = read_json(output_directory / SCORES_FILE)
    stages = {name: _build_stage_context(trials) for name, trials in read_json(model / HISTORY).items()}
    context = {
        "manifest": manifest,
        "systems": systems,
        "details": read_json(output_directory / DETAILS_FILE),
        "stages": stages,
    }
    page = templates.get_template(REPORT).render(
        **context, chart=_build_data_url(render_systems_chart(systems), "svg+xml")
    )
    (output_directory / REPORT).write_text(page, encoding="utf-8")

    ranked_cases = sorted(
        zip(test_studies, predictions, strict=True), key=lambda case: compute_agreement(case[1], case[0].report)
    )
    case_count = min(_CASES_PER_GROUP, len(ranked_cases) // 2)
    groups = {"Best cases": ranked_cases[::-1][:case_count], "Worst cases": ranked_cases[:case_count]}
    (output_directory / CASES).write_text(templates.get_template(CASES).render(groups=groups), encoding="utf-8")


def _build_stage_context(history: dict[str, Any]) -> dict[str, Any]:
    trials = history["trials"]
    scores = [trial["score"] for trial in trials.values()]
    for name, trial in trials.items():
        trial |= {
            "heat": (trial["score"] - min(scores)) / (max(scores) - min(scores) or 1),
            "won": name == history["best"],
        }
    return history | {
        "rates": sorted({trial["learning_rate"] for trial in trials.values()}, reverse=True),
        "sizes": sorted({trial["batch_size"] for trial in trials.values()}),
        "cells": {(trial["learning_rate"], trial["batch_size"]): trial for trial in trials.values()},
        "chart": _build_data_url(
            render_curves_chart({name: trial["curves"] for name, trial in trials.items()}), "svg+xml"
        ),
    }


def _build_preview_urls(study: Study) -> list[str]:
    previews = (read_image(path, _PREVIEW_SIZE).encode_preview(_PREVIEW_SIZE, "JPEG") for path in study.main_images)
    return [_build_data_url(preview, "jpeg") for preview in previews]


def _build_data_url(content: bytes, subtype: str) -> str:
    return f"data:image/{subtype};base64,{base64.b64encode(content).decode()}"
