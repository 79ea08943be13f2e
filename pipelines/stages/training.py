"""Run one stage's grid, and the tagger, which both families can use."""

from collections.abc import Callable, Sequence
from functools import partial

from lrta.settings import TrainingStageSettings
from lrta.storage.io import Location
from lrta.storage.layout import TAGGER
from lrta.training.tagger_task import TaggerTask
from lrta.training.task import TrainingTask
from pipelines.run.run_directory import RunDirectory
from pipelines.stages.features import cache_features
from pipelines.stages.prepare import DatasetRef
from pipelines.training.loaders import BatchLoader, CachedFeatureLoader, StreamingImageLoader
from pipelines.training.tuner import run_grid


def train_tagger(
    run: RunDirectory, dataset: DatasetRef, encoders: Location, init_directory: Location | None
) -> Location:
    initial_tagger = init_directory / TAGGER if init_directory and (init_directory / TAGGER).exists() else None
    build_task = partial(TaggerTask, run.settings, dataset.directory, encoders, initial_tagger)
    return train_on_images(run, "tagger", build_task, dataset, encoders, []) / TAGGER


def train_on_images(
    run: RunDirectory,
    stage: str,
    build_task: Callable[[], TrainingTask],
    dataset: DatasetRef,
    encoders: Location,
    inputs: Sequence[object],
) -> Location:
    features = run.settings.features
    build_loader: Callable[[], BatchLoader]
    if features.mode == "cache":
        build_loader = partial(CachedFeatureLoader, cache_features(run, dataset, encoders))
    else:
        train_encoder = stage == "finetune" and run.settings.trains_encoder
        build_loader = partial(StreamingImageLoader, encoders, features.augment, train_encoder)
    return train_stage(
        run, stage, build_task, build_loader, [dataset.key, encoders, features.mode, features.augment, *inputs]
    )


def train_stage(
    run: RunDirectory,
    stage: str,
    build_task: Callable[[], TrainingTask],
    build_loader: Callable[[], BatchLoader],
    inputs: Sequence[object],
) -> Location:
    """`stage` is the name of its section in the settings. Return the best trial's weights."""
    settings = run.settings
    stage_settings: TrainingStageSettings = getattr(settings, stage)
    # The rest of `compute` changes the speed, not the result.
    directory = run.get_stage_directory(
        stage, *inputs, stage_settings.model_dump(), settings.seed, settings.compute.precision
    )
    return run_grid(run, stage, directory, stage_settings, build_task, build_loader)
