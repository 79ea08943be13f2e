"""Find the sentences of a report that contradict another: by a denial, or by a change of side or size."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from lrta.text.denials import find_sweeping_denials
from lrta.text.labeller import extract_findings, get_mentions

OPACITIES = frozenset(["opacity", "atelectasis", "airspace disease", "edema", "nodule"])
ONE_SIDED = OPACITIES - {"edema"} | {"pleural effusion", "pneumothorax", "granuloma", "fracture"}
# A side has at most one of each of these, so it has one size. Two nodules can differ in size.
_SINGLE_SIZED = frozenset(["cardiomegaly", "pleural effusion", "pneumothorax", "edema", "vascular congestion"])

_SIDES = {
    side: re.compile(rf"\b(?:{side}|both|bilateral(?:ly)?|bibasilar|bibasal|biapical)\b") for side in ("left", "right")
}
_SIZES = {
    "small": re.compile(r"\b(?:small|tiny|trace|(?:minimal|mild|slight)(?:ly)?)\b"),
    "moderate": re.compile(r"\bmoderate(?:ly)?\b"),
    "large": re.compile(r"\b(?:large(?! heart| cardiac)(?<!heart is large)|(?:massive|severe|marked)(?:ly)?)\b"),
}
# A denial with one of these leaves room for the finding elsewhere, or in another form.
_EXCEPTION = re.compile(r"\b(?:other|otherwise|remain\w+|additional|else|elsewhere|suspicious|displaced)\b")
_SUBTYPE = re.compile(
    r"\b(?:new|tension|upper|middle|mid|lower|apical|apex|bases?|basilar|acute (?:\w+ )?fractures?)\b"
)
_CLEAR_LUNG = re.compile(r"\b(left|right) lung (?:is |appears |remains )?(?:\w+ly )?clear\b")
# "The effusion is on the right" describes a finding that an earlier sentence introduced.
_BACK_REFERENCE = re.compile(r"(?:the|this) (?!left|right)(?:\w+ ){1,2}(?:is|lies)\b")


class Statement(NamedTuple):
    """A claim or a denial. Empty `sides` or `sizes` mean that it states none."""

    finding: str
    sides: frozenset[str] = frozenset()
    sizes: frozenset[str] = frozenset()
    is_back_reference: bool = False


@lru_cache(maxsize=2**16)
def get_claims(sentence: str) -> frozenset[Statement]:
    return frozenset(
        _parse_statement(finding, context)
        for finding, status, _, context in get_mentions(sentence)
        if status != "absent"
    )


@lru_cache(maxsize=2**16)
def get_denials(sentence: str) -> frozenset[Statement]:
    text = sentence.lower()
    if _EXCEPTION.search(text):
        return frozenset()
    sentence_sides = _find_keys(_SIDES, text)
    denials = set()
    for finding, context in {(m.finding, m.context) for m in get_mentions(sentence) if m.status == "absent"}:
        denial = _parse_statement(finding, context)
        if not _has_subtype(context):
            # In "No left effusion or pneumothorax", the side applies to both.
            denials.add(denial._replace(sides=denial.sides or sentence_sides))
    sweeping = set()
    for side in _CLEAR_LUNG.findall(text):
        sweeping |= {Statement(finding, frozenset([side])) for finding in ONE_SIDED & OPACITIES - {"nodule"}}
    if len(sentence_sides) != 1 and not _CLEAR_LUNG.search(text):
        sweeping |= set(map(Statement, find_sweeping_denials(text)))
    # "No effusion on the left, small effusion on the right" denies and claims one finding without contradiction.
    claimed = extract_findings(sentence)
    return frozenset(denial for denial in denials | sweeping if denial.finding not in claimed)


def find_false_denials(sentence: str, claims: Iterable[Statement]) -> frozenset[str]:
    """The findings that `sentence` denies for a side and size that one of `claims` states."""
    denials = get_denials(sentence)
    return frozenset(claim.finding for claim in claims for denial in denials if _covers(denial, claim))


class ClaimHistory:
    """The claims of a report so far, against which its next sentence is checked for a change of side or size."""

    def __init__(self) -> None:
        self._claims: dict[str, set[Statement]] = defaultdict(set)
        self._sides_in_findings: dict[str, frozenset[str]] = {}

    def add(self, sentence: str) -> None:
        for claim in get_claims(sentence):
            self._claims[claim.finding].add(claim)

    def start_impression(self) -> None:
        """The findings may add a second side in a later sentence. The impression may not."""
        self._sides_in_findings = {finding: self._get_sides(finding) for finding in self._claims}

    def find_changes(self, sentence: str) -> frozenset[str]:
        """The findings whose side or size `sentence` changes."""
        claims = get_claims(sentence)
        return frozenset(claim.finding for claim in claims if self._changes_side(claim) or self._changes_size(claim))

    def _get_sides(self, finding: str) -> frozenset[str]:
        return frozenset(side for claim in self._claims[finding] for side in claim.sides)

    def _changes_side(self, claim: Statement) -> bool:
        if claim.finding not in ONE_SIDED:
            return False
        sides = (
            self._get_sides(claim.finding) if claim.is_back_reference else self._sides_in_findings.get(claim.finding)
        )
        return sides is not None and bool(sides) and not claim.sides <= sides

    def _changes_size(self, claim: Statement) -> bool:
        if claim.finding not in _SINGLE_SIZED or not claim.sizes:
            return False
        comparable = [
            earlier
            for earlier in self._claims[claim.finding]
            if earlier.sizes and (earlier.sides & claim.sides or not (earlier.sides and claim.sides))
        ]
        return bool(comparable) and not any(earlier.sizes & claim.sizes for earlier in comparable)


def _covers(denial: Statement, claim: Statement) -> bool:
    covers_side = len(denial.sides) != 1 or denial.sides <= claim.sides
    covers_size = not denial.sizes or (bool(claim.sizes) and claim.sizes <= denial.sizes)
    return denial.finding == claim.finding and covers_side and covers_size


# Both are cached because many mentions can share one long context.
@lru_cache(maxsize=2**12)
def _parse_statement(finding: str, context: str) -> Statement:
    sides, sizes = _find_keys(_SIDES, context), _find_keys(_SIZES, context)
    return Statement(finding, sides, sizes, is_back_reference=bool(_BACK_REFERENCE.match(context)))


@lru_cache(maxsize=2**12)
def _has_subtype(context: str) -> bool:
    return bool(_SUBTYPE.search(context))


def _find_keys(patterns: dict[str, re.Pattern[str]], text: str) -> frozenset[str]:
    return frozenset(key for key, pattern in patterns.items() if pattern.search(text))
