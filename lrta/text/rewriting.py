"""Rewrite a sentence without its comparisons, measurements and redactions, and keep its findings."""

import re
from collections.abc import Collection
from itertools import takewhile

from lrta.text.contradictions import ONE_SIDED, get_claims
from lrta.text.labeller import extract_findings, get_mentions, label_findings
from lrta.text.quality_rules import has_unverifiable_content

_SAME = r"(?:(?:grossly|relatively|essentially|overall) )?(?:stable|unchanged|persistent)"
_TREND = r"(?:(?:slightly|mildly|markedly) )?(?:worsening|worsened|improving|improved|resolving|(?:in|de)creasing)"
_SIZE = r"(?:approximately |about )?(?:[\d.]{1,6} ?(?:[cm]m )?(?:x|by) ?){0,2}[\d.]{1,6}[ -]?[cm]m"
_PRIOR_STUDY = r"(?:(?:as |when )?compared (?:to|with)|in comparison (?:to|with)|since)"
# Most abnormal sentences compare or measure in passing. Dropping them whole would teach fewer findings.
_REWRITES = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in [
        (rf"^[^,:]{{0,60}}?\b{_PRIOR_STUDY} (?:[^,:]|:\d){{1,80}}[,:] ", ""),
        (r"[,;] (?:and )?(?:recommend|suggest follow|consider|follow-? ?up)[^,;]{0,200}?(?=\.?$)", ""),
        (rf", (?:{_SAME}|similar)(?: (?:from|since|to|compared|when|in)\b[^,]*?)?(?=\.?$)", ""),
        (rf"\b(is|are) {_SAME}(?:,| and) ", r"\1 "),
        (
            rf"(^|\b(?:there (?:is|are)|with|and) )(an? )?(?:{_SAME}|{_TREND}|new)(?: appearance of|,)? "
            r"(?!(?:from|since|in|of|and|or|but)\b)",
            r"\1\2",
        ),
        (r"^(?:re-?demonstration of|redemonstrated|again,?(?: seen| noted)?(?: is| are)?) ", ""),
        (r"^interval (?:development|placement) of ", ""),
        (r" again\b|,? as before", ""),
        (r"\bremains(?= \w)", "is"),
        (r"\bremain(?= \w)", "are"),
        (rf",? (?:measuring|which measures|that measures) (?:up to )?{_SIZE}(?: in \w+)?", ""),
        (rf"(^|\ban? ){_SIZE} (?!above|below|from)", r"\1"),
        (r"\b(?:x{4}|_{3}) (?=opacit|atelecta|pleural effusion)", ""),
        (r"\ban (?=[b-df-hj-np-tv-z])", "a "),
        (r"\b(a) (?=[aeio])", r"\1n "),
    ]
]
_DESCRIPTION = re.compile(r"\b(?:normal|clear|unremarkable|mild|tortuous|degenerat)")
_MODIFIER = (
    r"(?:small|tiny|trace|minimal|mild|moderate|large|severe|marked|left|right|bilateral|bibasilar|basilar|apical|"
    r"(?:upper|middle|lower) (?:lobe|lung)|(?:peri)?hilar|retrocardiac|patchy|streaky|diffuse|focal|interstitial|"
    r"airspace|subsegmental|calcified|pulmonary|pleural|vascular|venous|central|old|healed|rib|compression|thoracic)"
)
_SIZE_WORD = re.compile(r"small|tiny|trace|minimal|mild|moderate|large|severe|marked|to|old|healed|patchy|calcified")
_MAX_MODIFIER_LENGTH = 80
_TRAILING_MODIFIERS = re.compile(rf"(?:\b{_MODIFIER}(?:-sided)? (?:to (?=moderate|large|severe))?)+$")
_LOCATION = re.compile(
    r"(?: \w+){0,3}? (?:in|at|within|of|over|overlying) the "
    r"((left|right)(?: (?:upper|middle|mid|lower|lung))* (?:lobe|lung|midlung|base|apex|zone))\b"
)
_DEGREE = re.compile(r"\b(mild|moderate|severe|marked)(?:ly)? enlarge")
# Terms that are not noun phrases, such as "heart is enlarged", are replaced with the finding's name.
_NOT_A_NOUN = re.compile(r"\b(?:is|are|has|appears?|remains?|the)\b|(?:ed|ic|ous|ive|ar|ent)$")
_ACRONYM = re.compile(r"\b(?:picc|copd|cvc|ett?|ngt?|ij|ptx)\b")
_NOUNS = {"catheter or line": "catheter", "vascular congestion": "pulmonary vascular congestion"}


def rewrite_sentence(sentence: str) -> str:
    """A version of `sentence` that one study's images can support, or `sentence` itself if there is none.

    A sentence with a finding always has such a version: at the least, a plain statement of each finding.
    """
    if not has_unverifiable_content(sentence):
        return sentence
    findings = extract_findings(sentence)
    text = sentence
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    # "Stable chest." and "No new opacity." say nothing once they compare nothing.
    is_informative = findings or _DESCRIPTION.search(text)
    if is_informative and extract_findings(text) == findings and not has_unverifiable_content(text):
        return text[:1].upper() + text[1:]
    return " ".join(write_statements(sentence, findings)) or sentence


def write_statements(sentence: str, findings: Collection[str]) -> list[str]:
    """A short sentence for each of `findings` that `sentence` claims, such as "Small left effusion."."""
    statuses = label_findings(sentence)
    statements = []
    stated = set()
    for finding, status, term, context in get_mentions(sentence):
        if finding not in findings or status != statuses.get(finding) or status == "absent":
            continue
        if (finding, context) in stated:
            continue
        stated.add((finding, context))
        phrase = _write_phrase(finding, term, context)
        statement = f"Possible {phrase}." if status == "uncertain" else f"{phrase[0].upper()}{phrase[1:]}."
        if finding not in extract_findings(statement) or has_unverifiable_content(statement):
            statement = f"Possible {finding}." if status == "uncertain" else f"{finding.capitalize()}."
        statements.append(statement)
    return list(dict.fromkeys(statements))


def _get_noun(finding: str, term: str) -> str:
    if finding == "emphysema" and term.startswith("hyper"):
        return "hyperinflation"
    if finding == "cardiomegaly" or _NOT_A_NOUN.search(term):
        return _NOUNS.get(finding, finding)
    return _ACRONYM.sub(lambda match: match[0].upper(), term)


def _write_phrase(finding: str, term: str, context: str) -> str:
    """The finding with the modifiers directly before `term`, and with its location or side."""
    noun = _get_noun(finding, term)
    before_term, _, after_term = context.partition(term) if term in context else ("", "", "")
    if finding == "cardiomegaly" and (degree := _DEGREE.search(context)):
        return f"{degree[1]} {noun}"
    match = _TRAILING_MODIFIERS.search(before_term[-_MAX_MODIFIER_LENGTH:])
    modifiers = [word for word in match[0].split() if word not in noun.split()] if match else []
    sides = {side for claim in get_claims(context) if claim.finding == finding for side in claim.sides}
    stated_sides = {"left", "right"}.intersection(word.removesuffix("-sided") for word in modifiers)
    if finding not in ONE_SIDED or not sides or sides == stated_sides or {"bilateral", "bibasilar"} & set(modifiers):
        return " ".join([*modifiers, noun])
    if stated_sides:  # As in "small left and large right effusions": the adjacent modifiers describe one side only.
        return f"bilateral {noun}"
    location = _LOCATION.match(after_term)
    if location and sides == {location[2]}:
        return " ".join([*modifiers, noun, "in the", location[1]])
    size_count = len(list(takewhile(_SIZE_WORD.fullmatch, modifiers)))
    modifiers.insert(size_count, "bilateral" if len(sides) == 2 else sides.pop())
    return " ".join([*modifiers, noun])
