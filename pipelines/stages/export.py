"""Export the best trial as a model directory. Sampling stays enabled only if it improves the validation score."""

import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from lrta.data.dataset import read_dataset
from lrta.data.study import Study
from lrta.evaluation.validation_metrics import Scores, score_reports
from lrta.inference.model_directory import build_generator, write_model
from lrta.inference.ood_detector import OutOfDistributionDetector
from lrta.inference.sampling import DecodingConfig
from lrta.models.vision.feature_cache import FeatureCache
from lrta.registry import get_family
from lrta.storage.io import Location, ensure_local_path, write_json
from lrta.storage.layout import ENCODERS, HISTORY, WRITER
from lrta.training.targets import select_label_source
from lrta.training.task import sample_studies
from pipelines.console import print_status
from pipelines.run.run_directory import RunDirectory
from pipelines.stages.features import cache_features
from pipelines.stages.generation import generate_from_cache
from pipelines.stages.prepare import DatasetRef
from pipelines.training.job import read_scores

_MAX_OOD_IMAGE_COUNT = 8192


def export_model(
    run: RunDirectory, dataset: DatasetRef, components: dict[str, Location], on_phantoms: bool
) -> Location:
    settings = run.settings
    best_weights = components[WRITER].parent

    def write_output(directory: Path) -> None:
        training_studies = read_dataset(dataset.directory, "train")
        validation_studies = read_dataset(dataset.directory, "validation")
        cache = cache_features(run, dataset, components[ENCODERS])
        decoding_config = get_family(settings.family).build_decoding_config(settings, training_studies)
        scores = read_scores(best_weights)
        scores_key = "validation_scores_of_the_decoder_alone"
        if decoding_config.samples:
            studies = sample_studies(validation_studies, settings.finetune.validation_studies)
            scores_by_sample_count = run.plan.run(
                _score_sample_counts, settings.family, components, decoding_config, cache, studies
            )
            for count, sample_scores in scores_by_sample_count.items():
                summary = ", ".join(
                    f"{name} {sample_scores[name]:.3f}" for name in ("findings_f1", "bleu_4", "rouge_l")
                )
                print_status(f"  {count} samples: {summary}, score {sample_scores['score']:.3f}")
            best_count = max(scores_by_sample_count, key=lambda count: scores_by_sample_count[count]["score"])
            decoding_config = replace(decoding_config, samples=best_count)
            scores = scores_by_sample_count[best_count]
            scores_key = "validation_scores"
        training_metadata = {
            "data": "drawn phantoms, not X-rays" if on_phantoms else "the given source",
            "training_studies": len(training_studies),
            "tag_labels": select_label_source(settings.tagger, training_studies),
            "parts": ["an earlier model"]
            if settings.init
            else [model_settings.name for model_settings in settings.parts],
            "best_trial": best_weights.parent.name,
            scores_key: {name: round(scores[name], 4) for name in ("findings_f1", "bleu_4", "rouge_l")},
        }
        features = FeatureCache(cache)
        ood_detector = OutOfDistributionDetector.fit(
            _sample_embeddings(features, training_studies, settings.seed),
            _sample_embeddings(features, validation_studies, settings.seed),
        )
        write_model(directory, settings.family, components, ood_detector, decoding_config, training_metadata)
        write_json(directory / HISTORY, run.history)

    return run.build("model", [components[WRITER], list(run.history), settings.decoding.model_dump()], write_output)


def _sample_embeddings(cache: FeatureCache, studies: Sequence[Study], seed: int) -> torch.Tensor:
    paths = [path for study in studies for path in study.main_images]
    return cache.read_field("clip", random.Random(seed).sample(paths, min(len(paths), _MAX_OOD_IMAGE_COUNT)))


def _score_sample_counts(
    family_name: str,
    components: dict[str, Location],
    decoding_config: DecodingConfig,
    cache: Location,
    studies: list[Study],
    device: str,
) -> dict[int, Scores]:
    """Return the validation scores by sample count, for 0 and for `decoding_config.samples`."""
    torch_device = torch.device(device)
    local_components = {name: ensure_local_path(component) for name, component in components.items()}
    generator = build_generator(family_name, local_components, decoding_config, torch_device)
    all_results = generate_from_cache("validation", generator, FeatureCache(cache), studies, torch_device)
    results_by_count = {0: [result.without_samples() for result in all_results], decoding_config.samples: all_results}
    references = [study.report for study in studies]
    return {
        count: score_reports([result.report for result in results], references)
        for count, results in results_by_count.items()
    }
