"""The stages of LRTA's report model: initialization, pretraining, fine-tuning with regions, and optional GRPO."""

from collections.abc import Collection
from functools import partial
from pathlib import Path

import torch

from lrta.data.dataset import read_dataset
from lrta.families.biomic.builder import build_biomic_model, extend_biomic_model
from lrta.families.biomic.grpo_task import GrpoTask
from lrta.families.biomic.model import BiomicModel
from lrta.families.biomic.task import BiomicTask
from lrta.models.vision.encoders import ImageEncoders
from lrta.settings import DecodingSettings
from lrta.storage.io import Location, ensure_local_path
from lrta.storage.layout import WRITER
from lrta.training.targets import build_target_report, find_frequent_tags
from pipelines.console import print_status
from pipelines.run.run_directory import RunDirectory
from pipelines.stages.features import fingerprint_weights
from pipelines.stages.prepare import DatasetRef
from pipelines.stages.training import train_on_images
from pipelines.training.job import read_scores

# The settings that greedy validation does not read.
_SAMPLING_KEYS = {"samples", "temperature"}


def build_initial_model(
    run: RunDirectory,
    dataset: DatasetRef,
    pretrain_dataset: DatasetRef,
    excluded_study_ids: Collection[str],
    encoders: Location,
    init_directory: Location | None,
) -> Location:
    settings = run.settings
    model_settings = settings.writer

    def write_output(directory: Path) -> None:
        splits = [read_dataset(dataset.directory, "train")]
        if pretrain_dataset != dataset:
            pretrain_studies = read_dataset(pretrain_dataset.directory, "train")
            splits.append([study for study in pretrain_studies if study.study_id not in excluded_study_ids])
        tags = sorted({tag for studies in splits for tag in find_frequent_tags(settings.tagger, studies)})
        reports = [
            (study.patient_id, build_target_report(study, settings.decoding.clean))
            for studies in splits
            for study in studies
        ]
        torch.manual_seed(settings.seed)
        if init_directory:
            previous_model = BiomicModel.load(ensure_local_path(init_directory / WRITER))
            model = extend_biomic_model(previous_model, model_settings, reports, tags)
        else:
            feature_dims = ImageEncoders.load(ensure_local_path(encoders)).dims
            model = build_biomic_model(model_settings, reports, tags, feature_dims)
        model.save(directory)

    model_inputs = (
        model_settings.model_dump(exclude={"regions", "fusion"}),
        fingerprint_weights(model_settings.bart, model_settings.tag_encoder),
    )
    tagger_inputs = settings.tagger.model_dump(include={"labels", "min_studies"})
    # Every later stage is keyed by this one's output.
    inputs = [dataset.key, pretrain_dataset.key, settings.pretrain_share, settings.decoding.clean, settings.seed]
    return run.build("writer", [*inputs, encoders, model_inputs, tagger_inputs], write_output)


def run_pretraining(
    run: RunDirectory,
    dataset: DatasetRef,
    excluded_study_ids: Collection[str],
    encoders: Location,
    tagger: Location,
    initial_model: Location,
) -> Location:
    # Validate with the default decoding settings, so that changing them does not repeat the longest stage.
    settings = run.settings.model_copy(update={"decoding": DecodingSettings(clean=run.settings.decoding.clean)})
    task = partial(BiomicTask, settings, dataset.directory, encoders, tagger, initial_model, False, excluded_study_ids)
    return train_on_images(run, "pretrain", task, dataset, encoders, [initial_model, tagger]) / WRITER


def run_finetuning(
    run: RunDirectory,
    dataset: DatasetRef,
    excluded_study_ids: Collection[str],
    encoders: Location,
    tagger: Location,
    initial_model: Location,
) -> Location:
    settings = run.settings
    task = partial(BiomicTask, settings, dataset.directory, encoders, tagger, initial_model, True, excluded_study_ids)
    inputs = [initial_model, tagger, settings.decoding.model_dump(exclude=_SAMPLING_KEYS), settings.writer.model_dump()]
    return train_on_images(run, "finetune", task, dataset, encoders, inputs) / WRITER


def run_grpo(
    run: RunDirectory,
    dataset: DatasetRef,
    excluded_study_ids: Collection[str],
    encoders: Location,
    tagger: Location,
    initial_model: Location,
) -> Location:
    """Return `initial_model` unless GRPO improves the validation score."""
    settings = run.settings
    task = partial(GrpoTask, settings, dataset.directory, encoders, tagger, initial_model, excluded_study_ids)
    best_weights = train_on_images(
        run, "reward", task, dataset, encoders, [initial_model, tagger, settings.decoding.temperature]
    )
    scores = read_scores(best_weights)
    is_improved = scores["score"] > scores["score_before"]
    outcome = "kept" if is_improved else "not kept"
    print_status(f"reward: {outcome}, at {scores['score']:.3f} against {scores['score_before']:.3f}")
    return best_weights / WRITER if is_improved else initial_model
