"""A report's two sections, and their sentences and words."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from lrta.text.lines import join_statements, unwrap_lines

_LIST_NUMBER = re.compile(r"\d(?:(?<=^\d)|(?<=[.!?] \d))\d?[.)] ")
_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?:(?<!\b(?:[Dd]r|DR|vs|VS)\.)(?<!\b(?:e\.g|i\.e)\.)(?<!\bapprox\.)\s+|(?<=[a-z]\.)(?=[A-Z]))"
)
# Scripts without spaces between words: Thai, Lao, Myanmar, Khmer, kana and Han.
UNSPACED_SCRIPTS = (
    "\u0e01-\u0eff\u1000-\u109f\u1780-\u17d3\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u4dbf\u4e00-\u9fff"
    "\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af"
)
_TOKEN = re.compile(rf"\d+\.\d+|[^\W_{UNSPACED_SCRIPTS}]+|[.{UNSPACED_SCRIPTS}]")


@dataclass(frozen=True)
class ReportSections:
    findings: str = ""
    impression: str = ""

    @property
    def text(self) -> str:
        # A section that lacks its full stop must not merge with the next, which would extend a negation's scope.
        sections = (section.strip() for section in (self.findings, self.impression))
        return " ".join(section if section.endswith(".") else f"{section}." for section in sections if section)


def normalize_section(text: str) -> str:
    """`text` on one line: wrapped prose is unwrapped, and each separate statement or bullet ends in a full stop."""
    if len(text.strip().splitlines()) <= 1:
        return " ".join(text.split())
    lines = unwrap_lines(text)
    return lines[0] if len(lines) == 1 else join_statements(lines)


def split_sentences(text: str) -> list[str]:
    """Sentences, without list numbers and stray punctuation."""
    segments = _SENTENCE_END.split(_LIST_NUMBER.sub("", normalize_section(text)))
    return [segment for segment in segments if any(map(str.isalpha, segment))]


def split_words(text: str) -> list[str]:
    """Lower-cased words and full stops: the tokens that text scores count. In UNSPACED_SCRIPTS, characters."""
    return _TOKEN.findall(text.lower())


def count_ngrams(words: list[str], orders: Iterable[int] = (1, 2, 3, 4)) -> Counter[tuple[str, ...]]:
    return Counter(tuple(words[start : start + order]) for order in orders for start in range(len(words) - order + 1))
