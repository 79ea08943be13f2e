"""What a model directory may hold of the training reports: only items that several patients' reports share."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import TypeVar

Item = TypeVar("Item", bound=Hashable)

MIN_WORD_PATIENTS = 2  # For words, tokens and tags.
MIN_PHRASE_PATIENTS = 5


def count_patients(items_by_study: Iterable[tuple[str, Iterable[Item]]]) -> Counter[Item]:
    """In how many patients each item occurs. Each input pair is a patient id and the items of one study."""
    studies_by_patient = defaultdict(list)
    for patient_id, items in items_by_study:
        studies_by_patient[patient_id].append(items)
    return Counter(item for studies in studies_by_patient.values() for item in set().union(*studies))


def find_shared_items(items_by_study: Iterable[tuple[str, Iterable[Item]]]) -> set[Item]:
    return {item for item, count in count_patients(items_by_study).items() if count >= MIN_WORD_PATIENTS}
