"""The commands that need Ray. Each validates its input first, and imports its stages after connecting."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from lrta.data import dataset
from lrta.data.sources import SourceOptions, read_source
from lrta.data.study import Split
from lrta.data.summary import format_summary
from lrta.errors import InputError
from lrta.inference.judge import Judge
from lrta.inference.model_uri import resolve_model_uri
from lrta.settings import ComputeSettings, JudgeSettings, Settings
from lrta.storage.fingerprint import compute_fingerprint
from lrta.storage.io import Location, list_directory, remove_directory, resolve_path
from lrta.storage.layout import ENCODER, MODEL, find_model, read_model_manifest
from lrta.storage.output_files import OutputFiles
from pipelines.cli.summary import format_evaluation_summary
from pipelines.cluster.connection import check_port_available, connect_to_ray, is_in_ray_job
from pipelines.console import print_status
from pipelines.recipes import build_settings
from pipelines.run.lock import lock_directory
from pipelines.run.provenance import get_stage_artifact
from pipelines.run.run_directory import (
    MANIFEST,
    RunDirectory,
    find_init_directory,
    get_training_datasets,
    read_finished_settings,
)
from serve.auth import get_api_key


def train(
    settings: Settings,
    data_path: str | None,
    pretrain_data_path: str | None,
    output_path: str,
    last_stage: str,
    replace: bool = False,
) -> None:
    _check_training(settings, data_path, pretrain_data_path, last_stage)
    run_directory = _resolve_output_path(output_path)
    source = _resolve_existing_path(data_path) if data_path else None
    pretrain_source = _resolve_existing_path(pretrain_data_path) if pretrain_data_path else None
    with _open_run_on_cluster(run_directory, settings, get_stage_artifact(last_stage), replace) as run:
        from pipelines.stages.sequence import prepare_inputs, run_stages

        inputs = prepare_inputs(run, source, pretrain_source)
        if last_stage == "ablations":
            from pipelines.stages.ablations import run_ablations

            run_ablations(run, inputs)
            return
        output = run_stages(run, inputs, last_stage)
        if last_stage in ("evaluate", "demo"):
            _evaluate_run_model(run, force=False)
        else:
            next_command = (
                f"lrta evaluate {run_directory}" if last_stage == "model" else "the same command, with `lrta run`"
            )
            print_status(f"Done: {output}\nNext:\n  {next_command}")
        if last_stage == "demo":
            from pipelines.cli.demo import post_phantom

            post_phantom(run)


def print_dry_run(settings: Settings, data_path: str | None, pretrain_data_path: str | None) -> None:
    sources = [_resolve_existing_path(path) for path in (data_path, pretrain_data_path) if path]
    from pipelines.cli.dry_run import format_dry_run

    print_status(format_dry_run(settings, sources))


def pretrain_encoder(
    settings: Settings, data_path: str | None, image_paths: list[str], output_path: str, replace: bool
) -> None:
    if not (data_path or image_paths or settings.phantoms):
        raise InputError("There are no images to learn from. Add --data SOURCE, or --images DIRECTORY.")
    source = _resolve_existing_path(data_path) if data_path else None
    image_directories = [_resolve_existing_path(path) for path in image_paths]
    with _open_run_on_cluster(_resolve_output_path(output_path), settings, ENCODER, replace) as run:
        from pipelines.stages import encoder as stage
        from pipelines.stages.sequence import prepare_inputs

        labelled_dataset = None
        if source or not image_directories:
            labelled_dataset = prepare_inputs(run, source, None).dataset
        output = stage.pretrain_encoder(run, labelled_dataset, image_directories)
    print_status(
        f"Done: {output}\nNext, with either family's recipe:\n  encoders.clip.source={shlex.quote(str(output))}"
    )


def prepare(
    sources: list[str], output_path: str, mimic_tags: Literal["negbio", "chexpert"] | None, partial: bool
) -> None:
    output_directory = _resolve_output_path(output_path)
    paths = [_resolve_existing_path(source) for source in sources]
    dataset.check_dataset_output(output_directory)
    if prepared_datasets := list(filter(dataset.is_dataset, paths)):
        raise InputError(
            f"{prepared_datasets[0]}: is a prepared data set already. Use it as it is, or name its source."
        )
    with lock_directory(output_directory):
        studies = dataset.read_studies(paths, SourceOptions(output_directory / dataset.UNPACKED, mimic_tags))
        source_key = compute_fingerprint(dataset.fingerprint_source(studies, paths), paths)
        has_summary = (output_directory / dataset.SUMMARY).exists()
        if not (has_summary and dataset.read_summary(output_directory)["source_key"] == source_key):
            with connect_to_ray():
                from pipelines.cluster.resources import plan_resources
                from pipelines.stages import prepare as stage

                plan_resources(ComputeSettings(device="cpu"))  # On a cluster with no CPU, the stage would block.
                stage.prepare_dataset(studies, paths, output_directory, source_key, partial)
    print_status(
        f"{format_summary(dataset.read_summary(output_directory))}\n"
        f"Each dropped study is named in {output_directory / dataset.DROPPED}\n"
        f"Next:\n  lrta run openi --data {shlex.quote(str(output_directory))} --out RUN"
    )


def evaluate(run_path: str, overrides: list[str], replace: bool) -> None:
    run_directory = _resolve_output_path(run_path)
    if run_directory.name == MODEL and run_directory.with_name(MANIFEST).exists():
        run_directory = run_directory.parent
    settings = read_finished_settings(run_directory, overrides)
    _check_evaluation(settings)
    # The worker count of training does not apply to the cluster that evaluates the model.
    settings = build_settings(settings.model_dump(), ["compute.workers=1"])
    with _open_run_on_cluster(run_directory, settings, replace=replace) as run:
        from pipelines.stages.training_images import read_training_hashes

        if read_training_hashes(run.model) is None:
            raise InputError(
                f"{run_directory}: its data set has changed or moved since training, and its model has no record of "
                "its training images. Score it on studies that it has not seen, with --data."
            )
        _evaluate_run_model(run, force=True)


def evaluate_on_source(
    model: str, data_path: str, output_path: str | None, overrides: list[str], replace: bool
) -> None:
    model_directory = find_model(resolve_path(model))
    source = _resolve_existing_path(data_path)
    settings = build_settings({"features": {"mode": "stream"}}, overrides)
    _check_evaluation(settings)
    output_directory = _resolve_output_path(
        output_path or f"runs/{read_model_manifest(model_directory)['name']}-on-{source.stem}"
    )
    if (output_directory / MODEL).exists():
        raise InputError(
            f"{output_directory}: is a training run, whose own scores would be replaced. Name a new --out."
        )
    with _open_run_on_cluster(output_directory, settings, replace=replace) as run:
        from pipelines.cluster.nodes import check_shared_locations
        from pipelines.stages import evaluate as stage
        from pipelines.stages.prepare import prepare_for_run
        from pipelines.stages.training_images import check_not_trained_on

        check_shared_locations([model_directory])
        test_dataset = prepare_for_run(run, source, ["test"])
        check_not_trained_on(model_directory, test_dataset.directory, ["test"])
        stage.evaluate(run, model_directory, test_dataset, "a source named for this evaluation", force=True)
        print_status(format_evaluation_summary(run, model_directory))


def predict(
    model: str, source: str, output_path: str, split: Split | None, judge: JudgeSettings, replace: bool
) -> None:
    model_directory = find_model(resolve_path(model))
    source_path = _resolve_existing_path(source)
    output_file = _resolve_output_path(output_path)
    if output_file == source_path or output_file.is_dir():
        raise InputError(f"{output_file}: is the source or a directory. Name a new file with --out.")
    output = OutputFiles("predict", output_file.parent, [output_file.name, f"{output_file.stem}.skipped.csv"], replace)
    output.check_replaceable()
    _check_judge(judge)
    with _open_work_directory(output_file) as work_directory:
        options = SourceOptions(unpack_to=work_directory / dataset.UNPACKED)
        if split or dataset.is_dataset(source_path):
            studies = [study for study in dataset.read_studies([source_path], options) if split in (None, study.split)]
        else:
            studies = read_source(source_path, options)
        if not studies:
            raise InputError(f"{source_path}: has no {split} split. Leave out --split.")
        with connect_to_ray():
            from pipelines.stages import predict as stage

            stage.predict(model_directory, studies, output, work_directory, judge)


@contextmanager
def _open_work_directory(output_file: Location) -> Iterator[Location]:
    """Yield a private directory beside `output_file`, which every node can access. On failure, results are kept."""
    directory = output_file.with_name(f".{output_file.name}.unfinished")
    is_needed = True
    try:
        with lock_directory(directory):
            try:
                yield directory
                is_needed = False
            except BaseException:
                is_needed = any(name.endswith(".json") for name in list_directory(directory))
                raise
    finally:
        if not is_needed:
            remove_directory(directory)


def serve(model: str, host: str, port: int, judge: JudgeSettings) -> None:
    location = resolve_model_uri(model)
    get_api_key(host)
    check_port_available(host, port)
    with connect_to_ray():
        from pipelines.cli.serve import serve_until_stopped

        serve_until_stopped(location, host, port, judge)


@contextmanager
def _open_run_on_cluster(
    directory: Location, settings: Settings, artifact: str | None = None, replace: bool = False
) -> Iterator[RunDirectory]:
    """Open the run and connect to a cluster that can schedule it and access `directory`.

    `artifact` is the name of what the command will publish.
    """
    with RunDirectory.open_directory(directory, settings, replace) as run:
        if artifact:
            run.check_replaceable(artifact)
        with connect_to_ray():
            from pipelines.cluster.nodes import check_shared_output

            print_status(f"Working on {run.plan.device}. Results go to {directory}")
            check_shared_output(directory)
            yield run


def _evaluate_run_model(run: RunDirectory, force: bool) -> None:
    from pipelines.stages import evaluate as stage
    from pipelines.stages.prepare import open_dataset

    training_dataset = open_dataset(run, get_training_datasets(run.model)[0])
    stage.evaluate(run, run.model, training_dataset, read_model_manifest(run.model)["training"]["data"], force)
    print_status(format_evaluation_summary(run, run.model))


def _check_training(settings: Settings, data_path: str | None, pretrain_data_path: str | None, last_stage: str) -> None:
    if data_path is None and not settings.phantoms:
        raise InputError("This recipe needs data. Add --data SOURCE.")
    required_stage = "pretrain" if pretrain_data_path or last_stage == "ablations" else last_stage
    if required_stage in ("tagger", "pretrain") and required_stage not in settings.training_stages:
        raise InputError(f"These settings have no {required_stage} stage, only: {', '.join(settings.training_stages)}.")
    find_init_directory(settings)
    _check_evaluation(settings)


def _check_evaluation(settings: Settings) -> None:
    """Validate the evaluation settings now, so that an invalid one does not fail after training."""
    from lrta.evaluation.optional_metrics import OptionalMetrics

    OptionalMetrics(settings.evaluation.metrics)
    if settings.evaluation.studies:
        _resolve_existing_path(settings.evaluation.studies)
    _check_judge(settings.judge)


def _check_judge(settings: JudgeSettings) -> None:
    """The judge is called only for candidates that differ, so an invalid API key could otherwise go undetected."""
    if judge := Judge.from_settings(settings):
        judge.check_access()


def _resolve_output_path(location: str) -> Location:
    path = resolve_path(location)
    if is_in_ray_job() and isinstance(path, Path) and not Path(location).expanduser().is_absolute():
        raise InputError(
            f"{location}: a Ray job runs in a temporary directory, where this would be lost. Make it absolute."
        )
    return path


def _resolve_existing_path(location: str) -> Location:
    path = resolve_path(location)
    if not path.exists():
        job_advice = ", and make it absolute" if is_in_ray_job() else ""
        raise InputError(f"{path}: no such file or directory. Check the path{job_advice}.")
    return path
