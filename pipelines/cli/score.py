"""Score and compare prediction files, without a model or Ray."""

import json
import re
import sys
from pathlib import Path

from lrta.data.sources import r2gen
from lrta.errors import InputError
from lrta.evaluation.diagnostics import diagnose_predictions, diagnose_references
from lrta.evaluation.metric import CorpusMetric, compute_confidence_intervals
from lrta.evaluation.optional_metrics import OptionalMetrics
from lrta.evaluation.predictions import read_predictions
from lrta.evaluation.protocols import Protocol, Scorer
from lrta.evaluation.references import ReferenceSet, get_source_tags, read_references
from lrta.evaluation.results import DETAILS_FILE, SCORES_FILE, STUDIES_FILE, build_details, write_results
from lrta.evaluation.significance import run_paired_bootstrap, run_t_test
from lrta.storage.io import Location
from lrta.storage.output_files import OutputFiles
from lrta.text.sections import ReportSections
from pipelines.reporting.text import format_full_table, format_method_notes, format_table, format_warnings


class PredictionFileScorer:
    def __init__(self, references: Location, cohort: str | None, protocol: Protocol, metrics: str) -> None:
        self._references = read_references(references, cohort)
        scored_studies = self._references.scored_studies
        training_reports = _get_r2gen_training_reports(self._references, references) if protocol == "r2gen" else []
        optional_metrics = OptionalMetrics(metrics, len(scored_studies))
        self._scorer = Scorer(
            [study.report for study in scored_studies],
            protocol,
            optional_metrics,
            get_source_tags(scored_studies),
            training_reports,
        )

    def score(self, predictions: Location, output_directory: Location | None, replace: bool, as_json: bool) -> str:
        output = output_directory and OutputFiles(
            "score", output_directory, [SCORES_FILE, DETAILS_FILE, STUDIES_FILE], replace
        )
        if output:
            output.check_replaceable()
        reports = self._read_reports(predictions)
        metrics = self._scorer.compute_metrics(reports)
        scores = compute_confidence_intervals(metrics)
        details = build_details(self._scorer, reports)
        if output:
            study_ids = [study.study_id for study in self._references.scored_studies]
            with output.write() as directory:
                write_results(directory, scores, details, study_ids, metrics)
        print(format_method_notes(details), *format_warnings(details["warnings"]), sep="\n", file=sys.stderr)
        if as_json:
            return json.dumps(scores, indent=2)
        return f"{format_full_table(scores)}\n\n{format_table(details['per_finding'])}"

    def compare(self, first_path: Location, second_path: Location, as_json: bool) -> str:
        systems = [self._read_reports(path) for path in (first_path, second_path)]
        first_metrics, second_metrics = map(self._scorer.compute_metrics, systems)
        assert isinstance(first_metrics["bleu_4"], CorpusMetric) and isinstance(second_metrics["bleu_4"], CorpusMetric)
        rows = run_paired_bootstrap(first_metrics, second_metrics)
        t_test = run_t_test(first_metrics["bleu_4"], second_metrics["bleu_4"])
        warnings = diagnose_references(self._scorer.references)
        for path, reports in zip((first_path, second_path), systems, strict=True):
            warnings += [f"{path}: {warning}" for warning in diagnose_predictions(reports, self._scorer.references)]
        notes = format_method_notes(build_details(self._scorer, systems[0]))
        print(notes, *format_warnings(warnings), sep="\n", file=sys.stderr)
        if as_json:
            return json.dumps({"paired_bootstrap": rows, "t_test_bleu_4": t_test}, indent=2)
        return (
            f"{format_table({name: row for name, row in rows.items() if '_section_' not in name})}\n\n"
            "A paired bootstrap: a small p says that the first is higher. For a rate of faults, lower is better.\n"
            "A row without p is a score with no per-study values, or one that only one system has.\n"
            f"One-tailed paired t-test on per-study BLEU-4: t = {t_test['t']:.2f}, p = {t_test['p']:.4f}"
        )

    def _read_reports(self, path: Location) -> list[ReportSections]:
        reports_by_id = read_predictions(path)
        reports = self._references.match(reports_by_id, path)
        if unused_count := len(reports_by_id) - len(reports):
            print(f"{path}: {unused_count:,} predictions are outside the test split or the cohort.", file=sys.stderr)
        return reports


def _get_r2gen_training_reports(references: ReferenceSet, path: Location) -> list[ReportSections]:
    first_study = references.scored_studies[0]
    if not (re.fullmatch(r2gen.MARKER, Path(first_study.source).name) and first_study.patient_id.startswith("openi")):
        raise InputError(f"{path}: the r2gen protocol needs R2Gen's annotation.json of Open-i. Name that file.")
    return [study.report for study in references.others if study.split == "train"]
