"""An n-gram table that proposes draft tokens for speculative decoding. The model verifies every proposal."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

from lrta.storage.io import read_json
from lrta.text.privacy import MIN_PHRASE_PATIENTS, count_patients

_TABLE_FILE = "phrases.json"
_CONTEXT_SIZES = (5, 3, 2, 1)


class NgramProposer:
    def __init__(self, rows: Iterable[Sequence[float]] = ()) -> None:
        """Each row is an n-gram's token ids, then the probability of its last token given the others."""
        self._continuations = {
            tuple(map(int, context)): (int(token), probability) for *context, token, probability in rows
        }

    @classmethod
    def count(cls, reports: Iterable[tuple[str, Sequence[int]]]) -> Self:
        """Each of `reports` is a patient id and a report's token ids."""
        patient_counts = count_patients((patient_id, _iterate_ngrams(ids)) for patient_id, ids in reports)
        totals: Counter[tuple[int, ...]] = Counter()
        for ngram, count in patient_counts.items():
            totals[ngram[:-1]] += count
        # The most frequent continuation of a context sorts last, so it overwrites the others.
        common = sorted((count, ngram) for ngram, count in patient_counts.items() if count >= MIN_PHRASE_PATIENTS)
        return cls([*ngram, round(count / totals[ngram[:-1]], 2)] for count, ngram in common)

    @classmethod
    def load(cls, directory: Path) -> Self:
        return cls(read_json(directory / _TABLE_FILE))

    def save(self, directory: Path) -> None:
        (directory / _TABLE_FILE).write_text(
            json.dumps([[*context, *continuation] for context, continuation in self._continuations.items()])
        )

    def propose_tokens(self, tokens: Sequence[int], min_probability: float) -> Iterator[int]:
        """Yield draft tokens while their joint probability is at least `min_probability`."""
        context = tuple(tokens[-_CONTEXT_SIZES[0] :])
        joint_probability = 1.0
        while continuation := self._find_continuation(context):
            token, probability = continuation
            joint_probability *= probability
            if joint_probability < min_probability:
                return
            yield token
            context = (*context, token)[-_CONTEXT_SIZES[0] :]

    def _find_continuation(self, context: tuple[int, ...]) -> tuple[int, float] | None:
        """Return the next token and its probability, backing off from the longest context size."""
        for size in _CONTEXT_SIZES:
            if continuation := self._continuations.get(context[-size:]):
                return continuation
        return None


def _iterate_ngrams(ids: Sequence[int]) -> Iterator[tuple[int, ...]]:
    return (tuple(ids[start : start + size + 1]) for size in _CONTEXT_SIZES for start in range(len(ids) - size))
