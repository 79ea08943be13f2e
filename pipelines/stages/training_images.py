"""Record the images that a model is trained on, and keep them out of what it is scored on."""

from collections.abc import Collection
from pathlib import Path

from lrta.data.dataset import fingerprint_studies, is_dataset, read_dataset
from lrta.data.study import Study
from lrta.data.training_images import TRAINING_IMAGES, find_trained_studies, hash_images, load_hashes, save_hashes
from lrta.errors import InputError
from lrta.evaluation.references import filter_by_cohort
from lrta.storage.io import Location
from pipelines.console import print_status
from pipelines.run.run_directory import RunDirectory, get_training_datasets, read_provenance
from pipelines.stages.prepare import DatasetRef


def record_training_images(
    run: RunDirectory,
    dataset: DatasetRef,
    pretrain_dataset: DatasetRef,
    pretrain_excluded_ids: Collection[str],
    init_directory: Location | None,
) -> Location:
    def write_output(directory: Path) -> None:
        hashes = hash_images(read_dataset(dataset.directory, "train"))
        if pretrain_dataset != dataset:
            studies = read_dataset(pretrain_dataset.directory, "train")
            hashes |= hash_images(study for study in studies if study.study_id not in pretrain_excluded_ids)
        save_hashes(hashes | init_hashes, directory)

    init_hashes = (read_training_hashes(init_directory) or set()) if init_directory else set()
    inputs = [dataset.key, pretrain_dataset.key, run.settings.pretrain_share, sorted(init_hashes)]
    return run.build("training-images", inputs, write_output)


def read_training_hashes(model: Location) -> set[int] | None:
    """None for a version 1 model, which has no record, unless its run still has its data sets as they were."""
    if (model / TRAINING_IMAGES).is_dir():
        return load_hashes(model / TRAINING_IMAGES)
    datasets = get_training_datasets(model)
    if not (datasets and all(map(is_dataset, datasets))):
        return None
    # A data set inside the run never changes, but `prepare` can rewrite another.
    main_dataset = datasets[0]
    is_inside_run = main_dataset.parent.parent == model.parent
    if not is_inside_run and fingerprint_studies(read_dataset(main_dataset)) != read_provenance(model)["data_keys"][0]:
        return None
    hashes = hash_images(study for dataset in datasets[1:] for study in read_dataset(dataset, "train"))
    # Pretraining excluded the other data sets' copies of these images.
    hashes -= hash_images(study for study in read_dataset(main_dataset) if study.split != "train")
    return hashes | hash_images(read_dataset(main_dataset, "train"))


def check_not_trained_on(model: Location, dataset: Location, splits: Collection[str]) -> None:
    """Raise InputError if `splits` of the data set hold out images that the model was trained on."""
    hashes = read_training_hashes(model)
    if hashes is None:
        print_status(f"warning: {model} has no record of its training images, so {dataset} cannot be checked for them.")
        return
    studies = read_dataset(dataset)
    # An image that the data set itself repeats across splits is not the caller's error. Scoring excludes it.
    hashes -= hash_images(study for study in studies if study.split == "train")
    if trained_studies := find_trained_studies([study for study in studies if study.split in splits], hashes):
        raise InputError(
            f"{model} was trained on images of {len(trained_studies):,} studies that {dataset} holds out, or of their "
            "patients, which would inflate the scores. Use the data set that it was trained with, or remove them."
        )


def select_test_studies(model: Location, dataset: Location, cohort: str | None) -> tuple[list[Study], list[str]]:
    """The test studies that the model was not trained on, and a warning that counts the others, if any."""
    studies = read_dataset(dataset, "test")
    hashes = read_training_hashes(model)
    if hashes is None:
        warning = "The model has no record of its training images, which may be among these."
        return filter_by_cohort(studies, cohort), [warning]
    trained_ids = {study.study_id for study in find_trained_studies(studies, hashes)}
    requested = filter_by_cohort(studies, cohort)
    selected = [study for study in requested if study.study_id not in trained_ids]
    if len(selected) == len(requested):
        return selected, []
    cause = f"{len(requested) - len(selected):,} of {len(requested):,} test studies"
    if len(selected) < 2:
        raise InputError(f"{dataset}: the model was trained on {cause}. Score it on other studies, with --data.")
    return selected, [f"{cause} are left out: the model was trained on their images or their patients."]
