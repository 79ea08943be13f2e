"""Split by a stable hash, so that a data set can grow without moving training patients into a held-out split."""

import hashlib
import re
import unicodedata
from collections.abc import Collection, Iterable

from lrta.data.study import Split

_MIN_HELD_OUT_COUNT = 2
# Group 1 is an integer, without the zero fraction that a spreadsheet adds or removes.
_INTEGER_PATTERN = re.compile(r"(\d+|\d{1,3}(?:[,. ']\d{3})+)(?:[.,]0{1,2})?")


def split_by_hash(keys: Iterable[str], held_out_splits: Collection[Split], fraction: float = 0.1) -> dict[str, Split]:
    """Map each key to one of `held_out_splits`, or to train.

    Test is the hash interval [0, fraction) and validation is [1 - fraction, 1). A held-out split with fewer than
    min(2, round(key count / 10)) keys takes the nearest training keys. New keys can only displace those into training,
    except where they raise that minimum: at 6 and at 15 keys.
    """
    hashes = {key: _hash_key(key) for key in keys}
    sorted_hashes = sorted(set(hashes.values()))
    min_count = min(_MIN_HELD_OUT_COUNT, round(len(sorted_hashes) / 10))
    splits_by_hash: dict[float, Split] = {}
    for value in sorted_hashes:
        if value < fraction and "test" in held_out_splits:
            splits_by_hash[value] = "test"
        elif value >= 1 - fraction and "validation" in held_out_splits:
            splits_by_hash[value] = "validation"
    for split in held_out_splits:
        nearest_hashes = sorted_hashes if split == "test" else sorted_hashes[::-1]
        for value in nearest_hashes[:min_count]:
            splits_by_hash.setdefault(value, split)
    return {key: splits_by_hash.get(value, "train") for key, value in hashes.items()}


def _hash_key(key: str) -> float:
    """Hash `key` to a value in [0, 1). Any change to this function moves users' patients between splits."""
    text = unicodedata.normalize("NFKC", key).casefold()
    if match := _INTEGER_PATTERN.fullmatch(text):
        text = re.sub(r"\D", "", match[1]).lstrip("0")
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:6]) / 2**48
