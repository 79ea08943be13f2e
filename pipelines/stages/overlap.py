"""Prevent leakage of one stage's validation and test studies into another stage's training data."""

from lrta.data.dataset import read_dataset
from lrta.data.splits import select_pretraining_patients
from lrta.errors import InputError
from pipelines.console import print_status
from pipelines.run.run_directory import RunDirectory
from pipelines.stages.prepare import DatasetRef


def find_excluded_study_ids(
    run: RunDirectory, dataset: DatasetRef, pretrain_dataset: DatasetRef
) -> tuple[set[str], set[str]]:
    """Return the study ids excluded from pretraining, and those excluded from fine-tuning."""
    held_out_ids = _find_held_out_study_ids(dataset, pretrain_dataset)
    pretrain_fraction = run.settings.pretrain_share
    training_studies = read_dataset(pretrain_dataset.directory, "train")
    patients = select_pretraining_patients(training_studies, pretrain_fraction or 1)
    pretrain_ids = {study.study_id for study in training_studies if study.patient_id in patients} - held_out_ids
    remaining_ids = {study.study_id for study in training_studies} - pretrain_ids
    is_partitioned = bool(pretrain_fraction) and dataset == pretrain_dataset
    min_study_count = min(len(pretrain_ids), len(remaining_ids)) if is_partitioned else len(pretrain_ids)
    if min_study_count < run.settings.compute.workers:
        raise InputError(f"{pretrain_dataset.directory}: too few studies are left to train on. Check pretrain_share.")
    return held_out_ids | remaining_ids, (pretrain_ids if is_partitioned else set())


def _find_held_out_study_ids(dataset: DatasetRef, pretrain_dataset: DatasetRef) -> set[str]:
    """The pretraining studies of patients who, by id or by image file, are in the main validation or test split."""
    if dataset == pretrain_dataset:
        return set()
    main_studies = read_dataset(dataset.directory)
    pretrain_studies = read_dataset(pretrain_dataset.directory)
    excluded_study_ids: set[str] = set()
    for split, protected_splits in [("train", ("validation", "test")), ("validation", ("test",))]:
        digests = {image.digest for study in main_studies if study.split in protected_splits for image in study.images}
        patients = {
            study.patient_id for study in pretrain_studies if any(image.digest in digests for image in study.images)
        }
        # The placeholder patient id of a study that has none is not comparable across data sets.
        patients.update(
            study.patient_id
            for study in main_studies
            if study.split in protected_splits and study.patient_id != f"study {study.study_id}"
        )
        excluded_study_ids.update(
            study.study_id for study in pretrain_studies if study.split == split and study.patient_id in patients
        )
    print_status(f"pretrain: left out {len(excluded_study_ids):,} studies of patients whom the main data set holds out")
    return excluded_study_ids
