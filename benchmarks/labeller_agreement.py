"""How well the labeller agrees with Open-i's MeSH codes. Its rules were written on the training split alone.

Usage: python benchmarks/labeller_agreement.py OPENI [CHEXPERT_LABELS]

CHEXPERT_LABELS is a CSV file with the columns uid, Reports and CheXpert's 14 labels, as a second source.
"""

import csv
import sys
from pathlib import Path

import numpy as np

from lrta.data.dataset import read_studies
from lrta.data.study import Study
from lrta.evaluation.clinical_metrics import compute_micro_f1, compute_source_tag_metrics
from lrta.evaluation.metric import compute_confidence_intervals
from lrta.text.labeller import collect_tag_findings, extract_findings
from pipelines.reporting.text import format_score

# CheXpert's Lung Opacity and Support Devices are wider than any of the labeller's findings.
CHEXPERT_COLUMNS = {
    "cardiomegaly": ["Cardiomegaly"],
    "nodule": ["Lung Lesion"],
    "edema": ["Edema"],
    "airspace disease": ["Consolidation", "Pneumonia"],
    "atelectasis": ["Atelectasis"],
    "pneumothorax": ["Pneumothorax"],
    "pleural effusion": ["Pleural Effusion"],
    "fracture": ["Fracture"],
}


def format_mesh_f1(studies: list[Study], excluded: set[str]) -> str:
    tags = [collect_tag_findings(study.tags or []) - excluded for study in studies]
    scores = compute_confidence_intervals(compute_source_tag_metrics([study.report for study in studies], tags))
    return format_score(scores, "findings_f1_against_source_tags")


def compute_chexpert_f1(rows: list[dict[str, str]]) -> float:
    """An uncertain label (-1) counts as positive, as it does in `extract_findings`."""
    predicted = [[name in extract_findings(row["Reports"]) for name in CHEXPERT_COLUMNS] for row in rows]
    expected = [
        [any(float(row[column] or 0) for column in columns) for columns in CHEXPERT_COLUMNS.values()] for row in rows
    ]
    return compute_micro_f1(np.array(predicted), np.array(expected))


def main(openi_path: str, chexpert_path: str | None = None) -> None:
    all_studies = [study for study in read_studies([Path(openi_path)]) if study.report.text]
    chexpert_rows = list(csv.DictReader(Path(chexpert_path).read_text().splitlines())) if chexpert_path else []
    for name, splits in {"training": ["train"], "validation and test": ["validation", "test"]}.items():
        studies = [study for study in all_studies if study.split in splits]
        print(f"{name}: {len(studies):,} reports")
        print(f"  MeSH, 14 findings: micro F1 {format_mesh_f1(studies, set())}")
        print(f"  MeSH, without pneumothorax: micro F1 {format_mesh_f1(studies, {'pneumothorax'})}")
        study_ids = {study.study_id.removeprefix("CXR") for study in studies}
        if rows := [row for row in chexpert_rows if row["uid"] in study_ids]:
            print(f"  CheXpert labels of {len(rows):,} reports: micro F1 {compute_chexpert_f1(rows):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
