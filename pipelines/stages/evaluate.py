"""Score a model on a test split, always beside the baselines."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import TypeAdapter

from lrta.data.dataset import read_dataset
from lrta.data.study import Study
from lrta.evaluation import baselines
from lrta.evaluation.metric import compute_confidence_intervals
from lrta.evaluation.optional_metrics import OptionalMetrics
from lrta.evaluation.predictions import write_predictions
from lrta.evaluation.protocols import Scorer
from lrta.evaluation.references import get_source_tags
from lrta.evaluation.results import SCORES_FILE, build_details, write_results
from lrta.evaluation.validation_metrics import compute_basic_metrics
from lrta.inference.generator import GenerationResult
from lrta.inference.judge import Judge
from lrta.inference.model_directory import load_generator
from lrta.models.vision.feature_cache import FeatureCache
from lrta.storage.fingerprint import compute_fingerprint
from lrta.storage.io import Location, copy_directory, ensure_local_path, read_json, write_json
from lrta.storage.layout import ENCODERS, read_model_manifest
from lrta.text.sections import ReportSections
from lrta.training.targets import get_reference_tags
from lrta.utils import split_into_chunks
from pipelines.reporting.html import write_pages
from pipelines.reporting.text import HEADLINE, list_score_names
from pipelines.run.run_directory import RunDirectory
from pipelines.stages.features import cache_features
from pipelines.stages.generation import generate_from_cache
from pipelines.stages.prepare import DatasetRef
from pipelines.stages.training_images import select_test_studies

_CHUNK_STUDIES = 1024


class GeneratedReports(NamedTuple):
    """The model's output, cached separately from its scores so that scoring again does not generate again."""

    candidates: list[list[ReportSections]]
    selected: list[int]
    others: dict[str, list[ReportSections]]  # With oracle tags, and on other studies' images.


_ADAPTER = TypeAdapter(GeneratedReports)


def evaluate(run: RunDirectory, model: Location, dataset: DatasetRef, dataset_name: str, force: bool = False) -> None:
    """`force` recomputes cached scores, for metrics or a judge that were unavailable before."""
    settings = run.settings
    options = settings.evaluation
    output_files = run.get_evaluation_files()
    output_files.check_replaceable()
    test_studies, warnings = select_test_studies(model, dataset.directory, options.studies)
    optional_metrics = OptionalMetrics(options.metrics, len(test_studies))
    generated, generated_directory = generate_test_reports(run, model, dataset, test_studies)

    def write_output(directory: Path) -> None:
        study_ids = [study.study_id for study in test_studies]
        references = [study.report for study in test_studies]
        selectors, selection_details = _compare_selectors(run, generated, references)
        systems = {"model": selectors.get("judge", selectors["local"])}
        # Without indications, a report depends only on its images, so permuting the reports permutes the images.
        shuffled = [systems["model"][row] for row in baselines.sample_derangement(len(test_studies), settings.seed)]
        systems |= _build_baseline_reports(run, model, dataset, test_studies)
        systems["shuffled_images"] = shuffled
        systems |= generated.others
        scorer = Scorer(references, "whole", optional_metrics, get_source_tags(test_studies))
        metrics = {name: scorer.compute_metrics(reports) for name, reports in systems.items()}
        # Drop a metric that failed on any system: the model's value would have no baseline.
        metrics = {name: optional_metrics.drop_failed(system_metrics) for name, system_metrics in metrics.items()}
        scores = {name: compute_confidence_intervals(system_metrics) for name, system_metrics in metrics.items()}
        for name, reports in systems.items():
            file_name = "predictions.csv" if name == "model" else f"{name}.csv"
            write_predictions(directory / file_name, zip(study_ids, reports, strict=True))
        details: dict[str, Any] = build_details(scorer, systems["model"]) | {"data": dataset_name} | selection_details
        details["warnings"] += warnings
        write_results(directory, scores, details, study_ids, metrics["model"])
        write_pages(directory, model, test_studies, systems["model"])

    inputs = [generated_directory, options.metrics, settings.judge.model_dump()]
    output = run.build("evaluation", inputs, write_output, force)
    with output_files.write() as directory:
        copy_directory(output, directory)
    _log_test_scores(run, read_json(output / SCORES_FILE), len(test_studies))


def _log_test_scores(run: RunDirectory, systems: dict[str, dict[str, float]], study_count: int) -> None:
    for name, scores in systems.items():
        record = run.tracker.record(compute_fingerprint(scores), "test", name, {"studies": study_count}, run.settings)
        record.log(0, {key: scores[key] for key in list_score_names(scores)})
        record.status = "FINISHED"
    run.tracker.run.results = {f"test_{name}": systems["model"][name] for name in HEADLINE}


def generate_test_reports(
    run: RunDirectory, model: Location, dataset: DatasetRef, test_studies: list[Study]
) -> tuple[GeneratedReports, Location]:
    settings = run.settings

    def write_output(directory: Path) -> None:
        cache = cache_features(run, dataset, model / ENCODERS)
        use_oracle_tags = settings.tags == "oracle"
        candidate_count = settings.evaluation.candidates
        generated = run.plan.run(
            _generate_from_model, model, cache, test_studies, use_oracle_tags, candidate_count, settings.seed
        )
        write_json(directory / "drafts.json", _ADAPTER.dump_python(generated))

    inputs = [
        read_model_manifest(model)["name"],
        dataset.key,
        compute_fingerprint([study.study_id for study in test_studies]),
    ]
    directory = run.build(
        "drafts", [*inputs, settings.tags, settings.evaluation.candidates, settings.seed], write_output
    )
    return _ADAPTER.validate_python(read_json(directory / "drafts.json")), directory


def _generate_from_model(
    model: Location,
    cache: Location,
    test_studies: list[Study],
    use_oracle_tags: bool,
    candidate_count: int | None,
    seed: int,
    device: str,
) -> GeneratedReports:
    torch_device = torch.device(device)
    generator = load_generator(ensure_local_path(model), torch_device)
    features = FeatureCache(cache)

    def generate(name: str, studies: list[Study], tags: Sequence[Collection[str]] = ()) -> list[GenerationResult]:
        return generate_from_cache(name, generator, features, studies, torch_device, tags, candidate_count)

    results = generate("test", test_studies)
    other_results = {}
    if use_oracle_tags and generator.tagger:
        label_source = read_model_manifest(model)["training"]["tag_labels"]
        known_tags = generator.tagger.tags
        tags = [[tag for tag in get_reference_tags(study, label_source) if tag in known_tags] for study in test_studies]
        other_results["model_with_oracle_tags"] = generate("oracle", test_studies, tags)
    if generator.reads_indications:
        rows = baselines.sample_derangement(len(test_studies), seed)
        shuffled_studies = [
            replace(study, images=test_studies[row].images) for study, row in zip(test_studies, rows, strict=True)
        ]
        other_results["shuffled_images"] = generate("shuffled", shuffled_studies)
    return GeneratedReports(
        [[candidate.report for candidate in result.candidates] for result in results],
        [result.selected for result in results],
        {name: [result.report for result in system_results] for name, system_results in other_results.items()},
    )


def select_reports(candidates: list[list[ReportSections]], indices: list[int]) -> list[ReportSections]:
    """Return, for each study, the candidate at its index in `indices`."""
    return [study_candidates[index] for study_candidates, index in zip(candidates, indices, strict=True)]


def _compare_selectors(
    run: RunDirectory, generated: GeneratedReports, references: list[ReportSections]
) -> tuple[dict[str, list[ReportSections]], dict[str, Any]]:
    """Return each selector's reports, and the details that compare the selectors."""
    selections = {"first_candidate": [0] * len(references), "local": generated.selected}
    decided_by: Counter[str] = Counter()
    if judge := Judge.from_settings(run.settings.judge):
        verdicts = judge.select_all(generated.candidates, generated.selected)
        selections["judge"] = [verdict.selected for verdict in verdicts]
        decided_by = Counter(verdict.selector for verdict in verdicts)
    selections["oracle_best_possible"] = list(map(baselines.select_oracle_candidate, generated.candidates, references))
    reports = {name: select_reports(generated.candidates, indices) for name, indices in selections.items()}
    if max(map(len, generated.candidates)) == 1:
        return reports, {}
    scores = {
        name: compute_confidence_intervals(compute_basic_metrics(selected_reports, references))
        for name, selected_reports in reports.items()
    }
    return reports, {"selectors": scores, "decided_by": decided_by}


def _build_baseline_reports(
    run: RunDirectory, model: Location, dataset: DatasetRef, test_studies: list[Study]
) -> dict[str, list[ReportSections]]:
    """Without a training split, the baselines use the test reports, which inflates their scores."""
    training_studies = read_dataset(dataset.directory, "train")
    source_studies = training_studies or test_studies
    cache = FeatureCache(cache_features(run, dataset, model / ENCODERS))

    def read_embeddings(studies: list[Study]) -> Iterator[np.ndarray]:
        chunks = split_into_chunks([study.main_images[0] for study in studies], _CHUNK_STUDIES)
        return (cache.read_field("clip", paths).numpy() for paths in chunks)

    test_embeddings = np.concatenate(list(read_embeddings(test_studies)))
    nearest_rows = baselines.find_nearest_rows(
        test_embeddings, read_embeddings(source_studies), but_itself=not training_studies
    )
    reports = [study.report for study in source_studies]
    return {
        "constant": [baselines.build_constant_report(reports)] * len(test_studies),
        "constant_findings": [baselines.build_constant_findings(reports)] * len(test_studies),
        "nearest_image": [reports[row] for row in nearest_rows],
    }
