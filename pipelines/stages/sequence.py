"""Run the stages in order, up to the requested one."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from lrta.data.dataset import read_dataset
from lrta.data.phantoms import TABLE, write_phantoms
from lrta.data.training_images import TRAINING_IMAGES, hash_images
from lrta.errors import InputError
from lrta.models.vision.encoders import ImageEncoderConfig, read_encoder_config
from lrta.storage.fingerprint import fingerprint_files
from lrta.storage.io import Location, copy_directory, walk_files
from lrta.storage.layout import ENCODERS, MODEL, TAGGER, WRITER
from pipelines.console import print_status
from pipelines.run.provenance import PRETRAINED, TRAINING_VERSION, get_stage_artifact
from pipelines.run.run_directory import RunDirectory, find_init_directory, get_training_datasets, read_provenance
from pipelines.stages import biomic, maira
from pipelines.stages.detector import add_detector
from pipelines.stages.export import export_model
from pipelines.stages.features import build_initial_encoders, cache_features
from pipelines.stages.overlap import find_excluded_study_ids
from pipelines.stages.prepare import DatasetRef, prepare_for_run
from pipelines.stages.training import train_tagger
from pipelines.stages.training_images import check_not_trained_on, read_training_hashes, record_training_images


@dataclass(frozen=True)
class RunDatasets:
    dataset: DatasetRef
    pretrain_dataset: DatasetRef
    on_phantoms: bool


def prepare_inputs(run: RunDirectory, source: Location | None, pretrain_source: Location | None) -> RunDatasets:
    if not run.model.exists():
        run.save_settings()
    phantom_count = run.settings.phantoms
    seed = run.settings.seed
    table = source
    if table is None:
        phantoms = run.build("phantoms", [phantom_count, seed], lambda path: write_phantoms(path, phantom_count, seed))
        table = phantoms / TABLE
    dataset = prepare_for_run(run, table)
    pretrain_dataset = prepare_for_run(run, pretrain_source, ["train", "validation"]) if pretrain_source else dataset
    return RunDatasets(dataset, pretrain_dataset, source is None)


def run_stages(run: RunDirectory, inputs: RunDatasets, last_stage: str) -> Location:
    """Return the output of `last_stage`: detector, features, tagger, pretrain or model."""
    datasets = [inputs.dataset, inputs.pretrain_dataset]
    init_directory = find_init_directory(run.settings)
    if artifact := get_stage_artifact(last_stage):
        if _should_keep_outdated_artifact(run, artifact, inputs):
            print_status(
                f"{run.directory / artifact}: was trained by an earlier release, and is kept. "
                "--replace trains it again."
            )
            return run.directory / artifact
        run.check_replaceable(artifact, [dataset.key for dataset in datasets])
    components = train_components(run, inputs, last_stage)
    previous_datasets = get_training_datasets(init_directory) if init_directory else []
    if artifact == PRETRAINED:
        return run.publish(artifact, components, datasets, previous_datasets)
    if artifact == MODEL:
        model = export_model(run, inputs.dataset, components, inputs.on_phantoms)
        run.tracker.run.model = model
        return run.publish(artifact, {"": model}, datasets, previous_datasets)
    return components[last_stage]


def _should_keep_outdated_artifact(run: RunDirectory, artifact: str, inputs: RunDatasets) -> bool:
    """Whether a previous release trained `artifact` on these images.

    Its data keys cannot be compared, because splits and report texts differ between releases.
    """
    provenance = read_provenance(run.directory / artifact)
    if run.may_replace or not provenance or provenance.get("training_version") == TRAINING_VERSION:
        return False

    def hash_datasets(datasets: Iterable[Location]) -> set[int]:
        return hash_images(study for dataset in datasets for study in read_dataset(dataset))

    previous_datasets = get_training_datasets(run.directory / artifact)[: len(set(provenance["data_keys"]))]
    is_verifiable = read_training_hashes(run.directory / artifact) is not None
    current_datasets = {inputs.dataset.directory, inputs.pretrain_dataset.directory}
    return is_verifiable and hash_datasets(previous_datasets) == hash_datasets(current_datasets)


def train_components(run: RunDirectory, inputs: RunDatasets, last_stage: str = "model") -> dict[str, Location]:
    """Return the model's components by name, or only the output of `last_stage` if that precedes them."""
    init_directory = find_init_directory(run.settings)
    if init_directory:
        encoders = _copy_initial_encoders(run, inputs.dataset, init_directory)
    else:
        encoders = add_detector(run, inputs.dataset, build_initial_encoders(run))
    if last_stage == "detector":
        return {last_stage: encoders}
    if last_stage == "features":
        return {last_stage: cache_features(run, inputs.dataset, encoders).parent}
    if run.settings.family == "maira":
        return _train_maira_components(run, inputs, encoders, init_directory, last_stage)
    return _train_biomic_components(run, inputs, encoders, init_directory, last_stage)


def _copy_initial_encoders(run: RunDirectory, dataset: DatasetRef, init_directory: Location) -> Location:
    existing_config = read_encoder_config(init_directory / ENCODERS)
    requested_features = ImageEncoderConfig.get_optional_features(run.settings)
    for name, setting in [("token_side", "maira.token_side"), ("last_blocks", "tagger.trainable_blocks")]:
        existing_value = getattr(existing_config, name)
        if requested_features[name] != existing_value:
            raise InputError(
                f"{init_directory}: its encoders stay, so {setting} cannot change. Set it to {existing_value}."
            )
    check_not_trained_on(init_directory, dataset.directory, ["validation", "test"])
    # Every later stage's key includes this one's, and so depends on every file of the initial model.
    key = fingerprint_files(sorted(map(str, walk_files(init_directory))))
    return run.build("encoders", [key], partial(copy_directory, init_directory / ENCODERS))


def _train_biomic_components(
    run: RunDirectory, inputs: RunDatasets, encoders: Location, init_directory: Location | None, last_stage: str
) -> dict[str, Location]:
    settings = run.settings
    dataset = inputs.dataset
    pretrain_dataset = inputs.pretrain_dataset
    # Before the long stages, so that an invalid model name or missing tags fail early.
    pretrain_excluded_ids, finetune_excluded_ids = find_excluded_study_ids(run, dataset, pretrain_dataset)
    report_model = biomic.build_initial_model(
        run, dataset, pretrain_dataset, pretrain_excluded_ids, encoders, init_directory
    )

    tagger = train_tagger(run, dataset, encoders, init_directory)
    if last_stage == "tagger":
        return {TAGGER: tagger}
    if "pretrain" in settings.training_stages:
        report_model = biomic.run_pretraining(
            run, pretrain_dataset, pretrain_excluded_ids, encoders, tagger, report_model
        )
    if last_stage != "pretrain":
        report_model = biomic.run_finetuning(run, dataset, finetune_excluded_ids, encoders, tagger, report_model)
        if settings.reward.epochs:
            report_model = biomic.run_grpo(run, dataset, finetune_excluded_ids, encoders, tagger, report_model)
    training_images = record_training_images(run, dataset, pretrain_dataset, pretrain_excluded_ids, init_directory)
    return {ENCODERS: encoders, TAGGER: tagger, WRITER: report_model, TRAINING_IMAGES: training_images}


def _train_maira_components(
    run: RunDirectory, inputs: RunDatasets, encoders: Location, init_directory: Location | None, last_stage: str
) -> dict[str, Location]:
    settings = run.settings
    dataset = inputs.dataset
    llm = maira.prepare_initial_llm(run, dataset, init_directory)
    components = {TAGGER: train_tagger(run, dataset, encoders, init_directory)} if settings.has_tagger else {}
    if last_stage == "tagger":
        return components
    report_model = maira.run_finetuning(run, dataset, encoders, components.get(TAGGER), llm, init_directory)
    components[TRAINING_IMAGES] = record_training_images(run, dataset, dataset, (), init_directory)
    if settings.trains_encoder:
        encoders = report_model.parent / ENCODERS
    return components | {ENCODERS: encoders, WRITER: report_model}
