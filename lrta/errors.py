"""User-facing exceptions, and helpers that format their messages."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches

# Matched against the message, because each library raises its own exception type for a full disk.
_DISK_FULL_PATTERN = re.compile(
    r"no space left|not enough free space|quota exceeded|requested and \d+ written", re.IGNORECASE
)


class InputError(ValueError):
    """Invalid user input. The message names the input, the problem and the fix."""

    def __init__(self, message: str, reason: str = "bad input") -> None:
        super().__init__(message)
        self.reason = reason  # Contains no file name or patient id, so it can be counted and logged.


class StorageError(Exception):
    """A storage failure that no file or trial caused. Callers must not skip an input because of it."""


def describe_storage_error(error: BaseException) -> str | None:
    """Return a user-facing message if `error` is a storage failure, otherwise None."""
    if isinstance(error, StorageError):
        return str(getattr(error, "cause", error))
    if _DISK_FULL_PATTERN.search(str(error)):
        return "The disk is full: the output's, or the one for temporary files (TMPDIR). Free disk space."
    return None


def suggest_closest_match(word: str, choices: Iterable[str]) -> str:
    sorted_choices = sorted(choices)
    matches = get_close_matches(word, sorted_choices, n=1)
    return f"Did you mean {matches[0]}?" if matches else f"Choose from: {', '.join(sorted_choices)}."


def format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items()) or "none"
