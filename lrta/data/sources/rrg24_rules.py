"""The RRG24 challenge's rules for MIMIC-CXR and CheXpert studies that are combined with its shards."""

import random

from lrta.data.study import Study

_SHUFFLE_SEED = 42
_VALIDATION_FRACTION = 0.025
# By the prefix of the patient id.
_RESTRICTED_DATA_SETS = {"mimic": "MIMIC-CXR", "chexpert": "CheXpert"}


def exclude_forbidden_studies(studies: list[Study]) -> None:
    """The challenge forbids any use of the official validation and test splits of MIMIC-CXR and CheXpert."""
    for study in studies:
        name = _RESTRICTED_DATA_SETS.get(study.patient_id.partition(" ")[0])
        if name and study.split in ("validation", "test"):
            study.fault = f"RRG24 forbids {name}'s official {study.split} split"


def assign_mimic_splits(studies: list[Study], training_ids: list[str]) -> None:
    """Divide MIMIC-CXR's official training studies into the challenge's training and validation sets.

    training_ids: every official training study, usable or not, in the order of the split table. The challenge's
    make-interpret-mimic-cxr.py shuffles that list, so another order or a subset gives another validation set.
    """
    shuffled_ids = training_ids.copy()
    random.Random(_SHUFFLE_SEED).shuffle(shuffled_ids)
    training_count = len(shuffled_ids) - int(len(shuffled_ids) * _VALIDATION_FRACTION)
    validation_ids = set(shuffled_ids[training_count:])
    for study in studies:
        if study.split == "train":
            study.split = "validation" if study.study_id in validation_ids else "train"
            study.split_rule = "rrg24"
