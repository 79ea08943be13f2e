"""Text scores as R2Gen computes them on Open-i, which most papers since have followed."""

import re
from collections import Counter
from collections.abc import Sequence

_MIN_OCCURRENCES = 3
_MAX_WORDS = 59
_PUNCTUATION_TABLE = str.maketrans("", "", "\"'/\\.,?;*!%^&_+():<=>@[]{}")


def tokenize_report(text: str) -> list[str]:
    """Split a report into words and full stops."""
    text = re.sub(r"\.{2,8}", ".", text).replace("1. ", "")
    text = re.sub(r"\.? [2-5]\. ", ". ", text)
    return [
        word
        for sentence in text.strip().lower().split(". ")
        for word in (*sentence.translate(_PUNCTUATION_TABLE).split(), ".")
    ]


def tokenize_references(references: Sequence[str], training_reports: Sequence[str]) -> list[list[str]]:
    """Tokenize as R2Gen does: truncate to _MAX_WORDS, and replace words that are rare in training with <unk>."""
    word_counts = Counter(word for report in training_reports for word in tokenize_report(report))
    truncated = (tokenize_report(report)[:_MAX_WORDS] for report in references)
    return [[word if word_counts[word] >= _MIN_OCCURRENCES else "<unk>" for word in words] for words in truncated]
