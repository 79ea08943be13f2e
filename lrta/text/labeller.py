"""A rule-based labeller of the findings in an English report, with negation and uncertainty."""

import re
from collections.abc import Iterable
from functools import lru_cache

from lrta.text.lexicon import FINDINGS
from lrta.text.negation import Mention, Status, find_mentions
from lrta.text.sections import split_sentences

_STATUS_PRECEDENCE: list[Status] = ["absent", "uncertain", "present"]
# MeSH and CheXpert tags whose finding has another name in reports.
_FINDING_BY_TAG = {"support devices": "catheter or line", "tube, inserted": "catheter or line", "lung lesion": "nodule"}
# "Pneumothorax? No." is a field of a template, not two sentences.
_ANSWERED_QUESTION = re.compile(r"\?(?=\s+(?:yes|no|none|negative|absent)[ \t]*(?:[.,;\r\n]|$))", re.IGNORECASE)


@lru_cache(maxsize=2**16)
def get_mentions(sentence: str) -> tuple[Mention, ...]:
    """Each mention of a finding in one sentence, in order."""
    return tuple(find_mentions(sentence))


def label_findings(text: str) -> dict[str, Status]:
    """The status of each finding that the text mentions. Mentions combine by _STATUS_PRECEDENCE."""
    statuses: dict[str, Status] = {}
    for sentence in split_sentences(_ANSWERED_QUESTION.sub(":", text)):
        for name, status, _, _ in get_mentions(sentence):
            statuses[name] = max(status, statuses.get(name, "absent"), key=_STATUS_PRECEDENCE.index)
    return statuses


@lru_cache(maxsize=2**16)
def extract_findings(text: str) -> frozenset[str]:
    """The findings that are present or uncertain."""
    return frozenset(name for name, status in label_findings(text).items() if status != "absent")


def extract_tag_findings(tag: str) -> frozenset[str]:
    """The findings that a tag stands for, such as cardiomegaly for `Cardiomegaly/mild`."""
    if tag in FINDINGS or tag in _FINDING_BY_TAG:
        return frozenset([_FINDING_BY_TAG.get(tag, tag)])
    return extract_findings(tag)


def collect_tag_findings(tags: Iterable[str]) -> frozenset[str]:
    return frozenset().union(*map(extract_tag_findings, tags))
