"""The output files of an evaluation: scores, details and per-study values."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from lrta.data.csv_io import write_table
from lrta.evaluation.clinical_metrics import compute_per_finding_scores
from lrta.evaluation.diagnostics import diagnose_predictions, diagnose_references
from lrta.evaluation.metric import RESAMPLE_COUNT, CorpusMetric, Metrics
from lrta.evaluation.protocols import LABELLER_DESCRIPTION, Scorer
from lrta.storage.io import Location, write_json
from lrta.text.sections import ReportSections

SCORES_FILE = "scores.json"
DETAILS_FILE = "details.json"
STUDIES_FILE = "studies.csv"


def build_details(scorer: Scorer, predictions: Sequence[ReportSections]) -> dict[str, Any]:
    return {
        "protocol": scorer.protocol,
        "studies": len(predictions),
        "intervals": f"95%, from {RESAMPLE_COUNT:,} bootstrap samples of the studies",
        "findings_f1": LABELLER_DESCRIPTION,
        "chexbert": "CheXbert; averaged as its key says, over 14 or 5 labels; uncertain counts as present",
        "not_computed": scorer.optional_metrics.not_computed,
        "warnings": diagnose_references(scorer.references) + diagnose_predictions(predictions, scorer.references),
        "per_finding": compute_per_finding_scores(predictions, scorer.references),
    }


def write_results(
    output_directory: Location,
    scores: Mapping[str, object],
    details: dict[str, Any],
    study_ids: Sequence[str],
    metrics: Metrics,
) -> None:
    """Write SCORES, DETAILS and STUDIES. STUDIES has a study_id column, so it is also a valid cohort file."""
    write_json(output_directory / SCORES_FILE, scores)
    write_json(output_directory / DETAILS_FILE, details)
    columns = {name: metric.per_study_values for name, metric in metrics.items() if isinstance(metric, CorpusMetric)}
    rounded_columns = (
        ["" if math.isnan(value) else round(float(value), 6) for value in column] for column in columns.values()
    )
    write_table(output_directory / STUDIES_FILE, ["study_id", *columns], zip(study_ids, *rounded_columns, strict=True))
