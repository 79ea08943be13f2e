"""Quality rules: content that a report generated from one study's images must not contain."""

import re
from collections.abc import Callable

from lrta.text.contradictions import ONE_SIDED, OPACITIES, ClaimHistory, find_false_denials, get_claims, get_denials
from lrta.text.denials import IMPORTANT
from lrta.text.labeller import extract_findings
from lrta.text.repetition import remove_loops
from lrta.text.sections import ReportSections, split_sentences

_PRIOR = re.compile(
    r"\b(?:priors?|previous(?:ly)?|unchanged|stable|stability|interval|again|compar(?:ed|isons?)|since|"
    r"re-?demonstrat\w+|persist\w*|improv\w+|worse\w*|resol(?:ved|ving)|(?<!high[ -])resolution|"
    r"new(?:ly)?|remain(?:s|ed)?|"
    r"continue[sd]|similar|(?:in|de)creasing|(?:has|have)(?: \w+)? (?:(?:in|de)creased|developed|cleared|removed)|"
    r"no longer|now|before|(?:no|without)(?: \w+){0,2} change|"
    r"not(?: \w+)? changed|(?:last|earlier) (?:exam|study)\w*)\b",
    re.IGNORECASE,
)
_MEASUREMENT = re.compile(r"\d[ -]?[cm]m\b|\b(?:centi|milli)met|\d ?(?:%|degrees?\b)", re.IGNORECASE)
_REDACTION = re.compile(r"x{3}|_{3}", re.IGNORECASE)


def has_unverifiable_content(text: str) -> bool:
    """Whether `text` refers to a prior study, states a measurement or contains a redaction."""
    return any(pattern.search(text) for pattern in (_PRIOR, _MEASUREMENT, _REDACTION))


def extract_negated_findings(sentence: str) -> frozenset[str]:
    """The findings that `sentence` denies on both sides and in every size."""
    return frozenset(denial.finding for denial in get_denials(sentence) if len(denial.sides) != 1 and not denial.sizes)


def has_contradiction(report: ReportSections) -> bool:
    sections = [split_sentences(report.findings), split_sentences(report.impression)]
    claims = {claim for sentences in sections for sentence in sentences for claim in get_claims(sentence)}
    if not claims:
        return False
    history = ClaimHistory()
    for sentences in sections:
        for sentence in sentences:
            if find_false_denials(sentence, claims) or history.find_changes(sentence):
                return True
            history.add(sentence)
        history.start_impression()
    return False


def has_repetition(report: ReportSections) -> bool:
    """Each section is checked alone, since an impression may repeat a sentence of the findings."""
    return any(remove_loops(text) != text for text in (report.findings, report.impression))


def extract_lateralized_findings(text: str) -> set[tuple[str, str]]:
    """Each finding with each side that is stated for it, and with the side ""."""
    lateralized_findings = set()
    for sentence in split_sentences(text):
        for claim in get_claims(sentence):
            lateralized_findings.add((claim.finding, ""))
            if claim.finding in ONE_SIDED:
                lateralized_findings.update((claim.finding, side) for side in claim.sides)
    return lateralized_findings


def find_omitted_findings(findings: frozenset[str], impression_findings: frozenset[str]) -> frozenset[str]:
    """The important `findings` that are not in `impression_findings`. Any of OPACITIES accounts for "opacity"."""
    omitted_findings = (findings & IMPORTANT) - impression_findings
    if impression_findings & OPACITIES:
        omitted_findings -= {"opacity"}
    return omitted_findings


def find_missing_impression_findings(report: ReportSections) -> frozenset[str]:
    if not report.impression:
        return frozenset()
    return find_omitted_findings(extract_findings(report.findings), extract_findings(report.impression))


QUALITY_RULES: dict[str, Callable[[ReportSections], object]] = {
    "prior_study": lambda report: _PRIOR.search(report.text),
    "measurement": lambda report: _MEASUREMENT.search(report.text),
    "redaction": lambda report: _REDACTION.search(report.text),
    "incomplete_impression": find_missing_impression_findings,
    "contradiction": has_contradiction,
    "repetition": has_repetition,
}
