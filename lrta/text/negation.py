"""The scope of negation and uncertainty in an English sentence, in time linear in its length.

A sentence is split into clauses, and a clause into phrases. A negation before a finding extends over the
phrases that continue its list. A negation after a finding extends back over the other subjects of its verb.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from lrta.text.lexicon import find_terms

Status = Literal["absent", "uncertain", "present"]


class Mention(NamedTuple):
    finding: str
    status: Status
    term: str  # The words that name the finding, in lower case.
    context: str  # Its phrase, with the adjacent phrases that only modify it.


_SEEN = r"(?:seen|identified|present|visuali[sz]ed|visible|evident|apparent|appreciated|demonstrated|detected|noted)"
# Applied in order. They leave "not" and "no" only where these words negate a finding.
_SUBSTITUTIONS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\bcan[ '\u2019]?(?:no)?t\b", "can not"),
        (r"n['\u2019]t\b", " not"),
        (r"\bw/o\b", "without"),
        (r"\b(?:not|difficult to|unable to)(?: \w+){0,3} (?:exclude|rule)d?\b(?: out)?", "hedged"),
        (
            r"\b(?:no|without)(?: (?!or\b|and\b)\w+){0,3} (?:changes?|increase|decrease|progression|improvement)\b"
            r"(?!(?<=s) of\b| to suggest\b| or\b)|\b(?:no|absent|absence of|without)(?: \w+){1,2} markings\b(?! or\b)"
            r"|\bnot(?: \w+){0,2} (?:changed|resolved|cleared|improved|increased(?! in)|removed)"
            r"|\b(?:partial(?:ly)?|incomplete(?:ly)?|near(?:ly)?|almost|mostly|largely|some)"
            r"(?:[ -]\w+)? (?:resol|clear(?:ed|ing))\w*"
            rf"|\bnot(?: \w+)? {_SEEN} (?:previously|before|(?:on|in)(?: the)? (?:prior|previous|earlier|last))"
            rf"|\bnot previously {_SEEN}|\bnot only\b"
            r"|\b(?:no|without)(?: \w+)? (?:priors?|previous|comparisons?)\b(?! (?:rib )?(?:fractur|granulom))",
            "stable",
        ),
    ]
]
# For speed: every match of _SUBSTITUTIONS contains one of these.
_SUBSTITUTION_TRIGGER = re.compile(
    r"not|n['\u2019]?t\b(?<!ent)|w/o|exclude|rule|change|crease|progression|"
    r"improvement|markings|resol|clear[ei]|prior|previous|comparison"
)
_CLAUSE_BREAK = re.compile(
    r"\b(?:but|however|although|though|whereas|while|except|aside from|apart from|other than|besides|otherwise|"
    r"despite|following|after|since the|once|status post|s/p|"
    r"(?:limited|obscured) (?:by|due to|secondary to)|because of)\b|\u2022"
)
_SEPARATOR = re.compile(
    r"[,;:(|=]| [-\u2013\u2014]+ |\b(?:and/or|and|n?or|which)\b"
    r"|(?<!consistent )(?<!compatible )(?<!keeping )(?<!associated )\bwith\b"
    # Two statements that lost the punctuation between them.
    r"|(?:(?<=thorax)|(?<=effusion)|(?<=effusions)|(?<=consolidation)|(?<=edema)|(?<=disease))"
    r" (?=(?:small|large (?:left|right|bilateral)|mild|moderate|severe|stable|there|the|heart)\b)"
    r"|(?<=present) (?=effusion|pneumo|edema|consolidation)"
)
_FIELD_SEPARATORS = frozenset([":", "=", "-", "--", "\u2013", "\u2014", "("])
_LIST_SEPARATORS = frozenset([",", ";", "and", ""])
_DISJUNCTIONS = frozenset(["or", "nor", "and/or"])

_NEGATION = re.compile(
    r"\b(?:no(?! longer)|not|neither|without|negative for|(?:free|clear|absence|lack|none|resolution|removal|clearing)"
    r" of|rather than|no longer (?:any|an?|shows?|evidence))\b"
    r"|\bclear(?= air ?space)|^\W*(?:(?:interval|now|\w+ly) )?(?:resolved|absent|removed)(?= \w)"
)
# Advice about what to look for is not an observation.
_HYPOTHETICAL = re.compile(
    r"\b(?:if|(?:evaluat|assess|monitor|screen)\w* for|history of|sensitiv\w+|to (?:detect|identify)|"
    r"(?:could|may|might|can) (?:obscure|mask|hide)|exclude|rule out|r/o|"
    r"(?:evaluation|assessment|detection) of(?! (?:the|this|these|known)\b))\b"
)
# These negate a predicate, so their scope ends with it: "The heart is not enlarged, cardiomegaly ...".
_COMPLETE_NEGATION = re.compile(rf"\bnot\b(?! (?:show|demonstrate|reveal|see|identify|any|an?)\b)|\b{_SEEN}\W*$")
# The phrase ends before its noun, as in "no acute, displaced fracture".
_INCOMPLETE_PHRASE = re.compile(r"\b(?:acute|displaced|focal|new|large|suspicious|definite|discrete|visible)\s*$")
_REMOVAL = re.compile(r"\b(?:removal|resolution) of\b")
_NEGATION_AFTER = re.compile(
    rf"\b(?:(?:not|no longer)(?: \w+){{0,2}} (?:{_SEEN}|in place|suspected|observed|found|shown)|resolved|removed|"
    r"cleared|absent|ruled out|excluded|unlikely|disappeared|withdrawn(?! \w))\b|\b(?:none|negative)\W*$"
)
_NEGATIVE_VALUE = re.compile(
    r"\W*(?:there (?:is|are) |(?:\w+ ){1,3}(?:is|are) (?=normal|clear))?"
    r"(?:no|none|nil|negative|absent|not|n/a|normal|clear|unremarkable)\b"
)
_LOCATION = re.compile(r"\b(?:in|at|on) (?:the (?:left|right)|both)\b")
_ONLY_PREDICATE = re.compile(r"\W*(?:(?:is|are|has|have|been|now|since|\w+ly) ){0,4}")
_VERB = re.compile(
    r"\b(?:is|are|was|were|has|have|appears?|persists?|remains?|shows?|lies|projects|terminates|ends|may|could|"
    r"in place|present|noted|unchanged)\b"
)
_PASSIVE_VERB = re.compile(rf"\b(?:(?:is|are) (?:\w+ly )?)?{_SEEN}\b")
_SINGULAR_VERB = re.compile(r"\b(?:is|was|has)\b")
# Reports do not deny a finding with these modifiers, so they start a new statement.
_ASSERTION = re.compile(
    r"\W*(?:there|the|only|just|small|tiny|trace|minimal|mild(?:ly)?|slight(?:ly)?|stable|unchanged|persist\w+|residual|"
    r"improv\w+|probabl[ey]|possibl[ey]|likely|again|redemonstrat\w+|positive for|known|old|healed)\b"
)
# These start a new statement, except in a list that ends with "or".
_WEAK_ASSERTION = re.compile(
    r"\W*(?:an?|large|moderate(?:ly)?|severe|marked|massive|extensive|left|right|bilateral|bibasilar|basilar|new|patchy|"
    r"diffuse|multiple|scattered|worsening|increas\w+|decreas\w+|chronic|calcified|heart|cardiac|enlarged|"
    r"hyper\w+|lungs? (?:is|are)|\d+)\b"
)
_UNCERTAINTY = re.compile(
    r"\b(?:may|might|could|possibl[ey]|probabl[ey]|likely|question\w*|suspect\w*|suspicio\w+|suggest\w*|"
    r"concern\w*|worrisome|versus|vs|borderline|equivocal|hedged)\b"
)
_UNCERTAINTY_AFTER = re.compile(
    r"\b(?:versus|vs|hedged|(?:may|might|could) (?:also )?be (?:present|seen))\b|\?"
    r"|\b(?:possible|probable|likely|questioned|suspected|suggested|equivocal)\W*$"
)


@dataclass
class _Phrase:
    separator: str  # The conjunction or punctuation before the phrase.
    text: str
    end: int  # In the clause, as are the other offsets.
    terms: list[tuple[str, int, int]] = field(default_factory=list)
    negated_from: int | None = None
    negated_until: int = -1

    @property
    def start(self) -> int:
        return self.end - len(self.text)


def find_mentions(sentence: str) -> list[Mention]:
    text = sentence.lower()
    if next(find_terms(text), None) is None:
        return []
    if _SUBSTITUTION_TRIGGER.search(text):
        for pattern, replacement in _SUBSTITUTIONS:
            text = pattern.sub(replacement, text)
    return [mention for clause in _CLAUSE_BREAK.split(text) for mention in _read_clause(clause)]


def _read_clause(clause: str) -> Iterator[Mention]:
    phrases = _split_phrases(clause)
    _mark_forward_negations(phrases)
    _mark_backward_negations(phrases)
    uncertainty = _UNCERTAINTY.search(clause)
    for phrase, context in zip(phrases, _get_contexts(phrases, clause), strict=True):
        if not phrase.terms:
            continue
        uncertain_until = _find_last(_UNCERTAINTY_AFTER, phrase)
        for finding, start, end in phrase.terms:
            status: Status = "present"
            if end <= phrase.negated_until or (phrase.negated_from is not None and phrase.negated_from < end):
                status = "absent"
            elif end <= uncertain_until or (uncertainty and uncertainty.start() < end):
                status = "uncertain"
            yield Mention(finding, status, _complete_word(clause, start, end), context)


def _split_phrases(clause: str) -> list[_Phrase]:
    """Each term belongs to the phrase in which it ends."""
    phrases = []
    separator, position = "", 0
    for match in _SEPARATOR.finditer(clause):
        text = clause[position : match.start()]
        if text.strip():
            phrases.append(_Phrase(separator, text, match.start()))
        separator, position = match[0].strip(), match.end()
    phrases.append(_Phrase(separator, clause[position:], len(clause)))
    index = 0
    for finding, start, end in find_terms(clause):
        while phrases[index].end < end:
            index += 1
        phrases[index].terms.append((finding, start, end))
    return phrases


def _mark_forward_negations(phrases: list[_Phrase]) -> None:
    precedes_or = [False] * len(phrases)
    for index in reversed(range(len(phrases) - 1)):
        separator = phrases[index + 1].separator
        precedes_or[index] = separator in _DISJUNCTIONS or (separator in (",", ";") and precedes_or[index + 1])
    is_negated = False
    for index, phrase in enumerate(phrases):
        is_field_name = index + 1 < len(phrases) and phrases[index + 1].separator == ":"
        if is_negated and not is_field_name:
            is_negated = _continues_negation(phrases[index - 1], phrase, precedes_or[index])
        else:
            is_negated = False
        if is_negated or phrase.separator == "nor":
            phrase.negated_from = phrase.start
        elif cues := [cue for pattern in (_NEGATION, _HYPOTHETICAL) if (cue := pattern.search(phrase.text))]:
            phrase.negated_from = phrase.start + min(cue.start() for cue in cues)
        is_negated = phrase.negated_from is not None


def _continues_negation(previous: _Phrase, phrase: _Phrase, precedes_or: bool) -> bool:
    if phrase.separator in _DISJUNCTIONS or phrase.separator == "which":
        return True
    if phrase.separator in _FIELD_SEPARATORS:
        is_example = phrase.separator == "(" and not _ASSERTION.match(phrase.text)
        return is_example or previous.text.rstrip().endswith((" of", " for"))
    if phrase.separator not in _LIST_SEPARATORS or _ASSERTION.match(phrase.text):
        return False
    if previous.separator == ":" and previous.text.strip() == "no":
        return False
    if not previous.terms and _INCOMPLETE_PHRASE.search(previous.text):
        return True
    is_list_item = precedes_or or "/" in phrase.text or (phrase.separator == "and" and _REMOVAL.search(previous.text))
    if is_list_item and not _VERB.search(phrase.text):
        return True
    if phrase.separator == ";" or _WEAK_ASSERTION.match(phrase.text) or _COMPLETE_NEGATION.search(previous.text):
        return False
    if phrase.separator == "," and previous.separator != "," and previous.terms and _LOCATION.search(phrase.text):
        return False
    # In "No edema and effusion is seen", the verb belongs to the whole list.
    shares_verb = phrase.separator == "and" or previous.separator == ","
    return not _VERB.search(_PASSIVE_VERB.sub("", phrase.text) if shares_verb else phrase.text)


def _mark_backward_negations(phrases: list[_Phrase]) -> None:
    # What the phrase on the right passes on: a predicate that lacks its subject, or a list of subjects.
    pending: Literal["predicate", "field", "list"] | None = None
    for phrase in reversed(phrases):
        is_subject = pending == "list" and _is_bare_subject(phrase)
        if pending in ("predicate", "field") or is_subject:
            phrase.negated_until = phrase.end
            is_listed = phrase.separator in (",", "and", "or", "nor") and pending != "predicate"
            pending = "list" if is_listed else None
        else:
            pending = None
        cue = _NEGATION_AFTER.search(phrase.text)
        if cue:
            phrase.negated_until = max(phrase.negated_until, _find_last(_NEGATION_AFTER, phrase))
        if phrase.separator in _FIELD_SEPARATORS:
            pending = "field" if _is_negative_value(phrase, cue) else None
        elif cue and _has_no_subject(phrase, cue):
            pending = "predicate" if phrase.separator in (",", "which") else None
        elif cue and _ends_subject_list(phrase):
            pending = "list"


def _is_bare_subject(phrase: _Phrase) -> bool:
    is_field_value = phrase.separator in _FIELD_SEPARATORS and not phrase.terms
    return not (is_field_value or _VERB.search(phrase.text) or _ASSERTION.match(phrase.text.replace("the ", "", 1)))


def _ends_subject_list(phrase: _Phrase) -> bool:
    is_plural = phrase.separator == "and" and not _SINGULAR_VERB.search(phrase.text)
    return is_plural or phrase.separator in _DISJUNCTIONS


def _is_negative_value(phrase: _Phrase, cue: re.Match[str] | None) -> bool:
    if cue and _has_no_subject(phrase, cue):
        return True
    # "Effusion - no pneumothorax" is two statements; "Effusion: no fluid" and "Effusion - no" are fields.
    is_value = phrase.separator == ":" or len(phrase.text.split()) == 1
    return is_value and bool(_NEGATIVE_VALUE.match(phrase.text))


def _has_no_subject(phrase: _Phrase, cue: re.Match[str]) -> bool:
    return not phrase.terms and bool(_ONLY_PREDICATE.fullmatch(phrase.text, 0, cue.start()))


def _find_last(pattern: re.Pattern[str], phrase: _Phrase) -> int:
    """The offset in the clause of the last match in `phrase`, or -1."""
    return max((phrase.start + match.start() for match in pattern.finditer(phrase.text)), default=-1)


def _get_contexts(phrases: list[_Phrase], clause: str) -> list[str]:
    """For each phrase with a term, its text and that of its modifiers: "small left and large right effusions"."""
    contexts = [""] * len(phrases)
    is_modifier = [
        not (phrase.terms or _VERB.search(phrase.text) or _NEGATION.search(phrase.text)) for phrase in phrases
    ]
    for index, phrase in enumerate(phrases):
        if not phrase.terms:
            continue
        first = last = index
        while first > 0 and is_modifier[first - 1] and phrases[first].separator in ("and", "or", ":"):
            first -= 1
        while last + 1 < len(phrases) and is_modifier[last + 1] and phrases[last + 1].separator != "with":
            last += 1
        contexts[index] = clause[phrases[first].start : phrases[last].end].strip()
    return contexts


def _complete_word(text: str, start: int, end: int) -> str:
    """text[start:end], extended to the end of its last word. Terms such as "atelecta" are prefixes."""
    while end < len(text) and text[end].isalpha():
        end += 1
    return text[start:end]
