"""Assign each study to a split. No patient is in two splits, except within RRG24's official splits."""

import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from lrta.data.hash_splits import split_by_hash
from lrta.data.study import SPLITS, Split, Study
from lrta.storage.io import Location

SPLIT_SEED = 42
_HELD_OUT_SPLITS: list[Split] = ["test", "validation"]
_RRG24_HELD_OUT_FRACTION = 0.025  # The fraction of studies in the challenge's official validation set.


def assign_splits(sources: Sequence[list[Study]]) -> None:
    """Keep the splits that the sources specify, and sample the others independently for each source.

    This runs before any study is dropped, so a damaged image moves no patient to another split.
    """
    rrg24_splits = _complete_rrg24_splits(
        [study for studies in sources for study in studies if study.split_rule == "rrg24"]
    )
    sources = [[study for study in studies if study.split_rule != "rrg24"] for studies in sources]
    source_splits: dict[str, Split] = {}
    for studies in sources:
        _fill_missing_splits(studies)
        for study in studies:
            if study.split:
                previous = source_splits.get(study.patient_id, "train")
                source_splits[study.patient_id] = max(study.split, previous, key=SPLITS.index)
    patient_splits = _split_unassigned_patients(sources) | source_splits
    for studies in sources:
        for study in studies:
            if splits := rrg24_splits.get(study.patient_id):
                study.split = study.split or max(splits, key=SPLITS.index)
                if splits != {study.split}:
                    study.fault = study.fault or "patient is in another split of RRG24"
            else:
                study.split = study.split or patient_splits[study.patient_id]
                # Moving the study would change a published test split, and keeping it would leak held-out data.
                if study.split != patient_splits[study.patient_id]:
                    study.fault = study.fault or "patient is in a held-out split"


def split_image_paths(names: Collection[str], root: Location | None = None) -> dict[str, Split]:
    """Split image paths that have no patient ids. Paths are hashed relative to `root`, so that it can be moved."""
    keys = {name: name.removeprefix(f"{root}/") if root else name for name in names}
    splits = split_by_hash(keys.values(), _HELD_OUT_SPLITS)
    return {name: splits[key] for name, key in keys.items()}


def select_pretraining_patients(training_studies: Iterable[Study], fraction: float) -> set[str]:
    """Return the ids of the pretraining patients. As in the paper, the other training patients are for fine-tuning."""
    patients = _shuffle_patient_ids(study.patient_id for study in training_studies)
    return set(patients[: round(fraction * len(patients))])


def _complete_rrg24_splits(studies: list[Study]) -> dict[str, set[Split]]:
    """Sample the held-out splits for which RRG24's `studies` have no reports, and return each patient's splits.

    The hidden test set has no reports. Only patients whose studies are all in training can be sampled.
    """
    existing_splits = {study.split for study in studies if study.report.text}
    held_out_patients = {study.patient_id for study in studies if study.split != "train"}
    candidates = [study for study in studies if study.patient_id not in held_out_patients]
    missing_splits = [split for split in _HELD_OUT_SPLITS if split not in existing_splits]
    sampled_splits = split_by_hash((study.split_key for study in candidates), missing_splits, _RRG24_HELD_OUT_FRACTION)
    for study in candidates:
        study.split = sampled_splits[study.split_key]
        if study.split != "train":
            study.notes |= {f"moved from RRG24's training set to {study.split}, as no {study.split} reports were given"}
    patient_splits: dict[str, set[Split]] = defaultdict(set)
    for study in studies:
        if study.split:
            patient_splits[study.patient_id].add(study.split)
    return patient_splits


def _fill_missing_splits(studies: list[Study]) -> None:
    """If a source has no test or no validation split, sample that split from its training patients."""
    existing_splits = {study.split for study in studies}
    training_studies = [study for study in studies if study.split == "train"]
    missing_splits = [split for split in _HELD_OUT_SPLITS if split not in existing_splits]
    sampled_splits = _split_patients(training_studies, missing_splits)
    for study in training_studies:
        study.split = sampled_splits[study.patient_id]


def _split_unassigned_patients(sources: Sequence[list[Study]]) -> dict[str, Split]:
    """Return a split for each patient with an unassigned study. A published source's result takes precedence."""
    published_splits: dict[str, Split] = {}
    hashed_splits: dict[str, Split] = {}
    for studies in sources:
        unassigned = [study for study in studies if not study.split]
        for patient_id, split in _split_patients(unassigned, _HELD_OUT_SPLITS).items():
            if unassigned[0].split_rule == "published":
                published_splits.setdefault(patient_id, split)
            else:
                # Sources disagree only if a small one's held-out split was padded to its minimum size.
                # The patient then stays in training.
                hashed_splits[patient_id] = min(split, hashed_splits.get(patient_id, split), key=SPLITS.index)
    return hashed_splits | published_splits


def _split_patients(studies: list[Study], held_out_splits: list[Split]) -> dict[str, Split]:
    """Map the patient ids of one source's `studies` to splits, by that source's rule."""
    if any(study.split_rule == "hash" for study in studies):
        splits = split_by_hash((study.split_key for study in studies), held_out_splits)
        return {study.patient_id: splits[study.split_key] for study in studies}
    splits = _sample_held_out_patients((study.patient_id for study in studies), held_out_splits)
    return {study.patient_id: splits.get(study.patient_id, "train") for study in studies}


def _sample_held_out_patients(patient_ids: Iterable[str], splits: list[Split]) -> dict[str, Split]:
    """Assign a random 10% of the patients to each of `splits`."""
    patients = _shuffle_patient_ids(patient_ids)
    split_size = round(len(patients) / 10)
    return {
        patient: split
        for index, split in enumerate(splits)
        for patient in patients[index * split_size : (index + 1) * split_size]
    }


def _shuffle_patient_ids(patient_ids: Iterable[str]) -> list[str]:
    patients = sorted(set(patient_ids))
    random.Random(SPLIT_SEED).shuffle(patients)
    return patients
