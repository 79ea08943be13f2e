"""The headings, titles and signature lines of English reports, and the kind of text that each introduces."""

import re
from difflib import get_close_matches
from functools import lru_cache
from typing import Literal

Kind = Literal[
    "findings",
    "impression",
    "indication",
    "heading",
    "title",
    "metadata",
    "technique",
    "comparison",
    "recommendation",
    "notification",
    "comment",
    "preliminary",
    "addendum",
    "superseded",
    "signature",
]

_HEADINGS: dict[Kind, str] = {
    "preliminary": r"wet ?read(?: version #\d+)?|preliminary (?:report|read(?:ing)?|impression|findings)"
    r"|provisional findings impression \(pfi\)|pfi",
    "addendum": r"(?:final |report )?addend(?:um|a)(?: [^:]{1,50})?|correction",
    "impression": r"findings ?(?:and|/|&) ?(?:impressions?|conclusions?)|(?:final |overall )?impressions?(?:\(s\))?"
    r"|conclusions?|summary|opinion|assessment|impressions? ?(?:and|/|&) ?recommendations?",
    "findings": r"findings?|(?:radiology )?report|description|interpretation|observations?|results?",
    "indication": r"(?:(?:clinical|patient|relevant|past|medical) ){0,2}(?:indications?|history)"
    r"|clinical(?: (?:information|info|details|data|statement|question|diagnosis|notes?))?|hx|question"
    r"|(?:reason|indication) for (?:the |this )?(?:exam(?:ination)?|study|request)|reason|(?:signs and )?symptoms"
    r"|(?:admitting|referring) diagnosis|underlying medical condition|chief complaint",
    "technique": r"(?:type of )?exam(?:ination)?(?: type)?|study|procedure|technique|views?|projection|dose|narrative",
    "comparison": r"comparisons?(?:\(s\))?(?: (?:study|studies|exams?|films?))?|reference exam(?:ination)?"
    r"|(?:priors?|previous)(?: (?:study|studies|exams?))?",
    "recommendation": r"recommendations?(?:\(s\))?|follow-? ?up|advice",
    "notification": r"notifications?|communication|critical results?",
    "comment": r"comments?|notes?",
    "metadata": r"(?:(?:exam|study|report|order) )?(?:date|time|status)(?: of \w+)?|(?:patient )?(?:name|id)|patient|"
    r"mrn|dob|age|sex|gender|accession(?: number| no| ?#)?|(?:referring|ordering) \w+|facility|location|summary code",
    "signature": r"(?:electronically )?(?:signed|dictated|transcribed|approved|verified|reported|read|interpreted|"
    r"reviewed|finali[sz]ed|authori[sz]ed) (?:by|on)|(?:electronically )?signed|dictated|transcribed|signature|"
    r"attestation|(?:attending|resident|reporting|staff)(?: radiologist| physician)?|radiologist|cc",
}
_PATTERNS = {kind: re.compile(pattern) for kind, pattern in _HEADINGS.items()}
# A heading in capitals that contains or misspells one of these is that heading.
_MAIN_HEADINGS: dict[str, Kind] = {
    "impression": "impression",
    "findings": "findings",
    "history": "indication",
    "indication": "indication",
    "comparison": "comparison",
    "addendum": "addendum",
}
_MAX_HEADING_WORDS = 4
_MIN_SIMILARITY = 0.86
# In capitals, these are headings in the middle of a sentence too.
INLINE_HEADING = re.compile(
    r"\b(?:FINDINGS ?(?:AND|/|&) ?IMPRESSIONS?|IMPRESSIONS?|CONCLUSIONS?|FINDINGS|(?:CLINICAL |PATIENT )?"
    r"(?:INDICATIONS?|HISTORY)|REASON FOR EXAM(?:INATION)?|COMPARISONS?|TECHNIQUE|RECOMMENDATIONS?(?:\(S\))?|"
    r"NOTIFICATION|ADDENDUM) ?:"
)

_VIEW_WORD = re.compile(r"chest|thorax|cxr|views?|radiographs?|portable|frontal|lateral|pa|ap|ribs")
_TITLE_WORD = re.compile(
    rf"{_VIEW_WORD.pattern}|lat|x|xr|rays?|xray|radiography|films?|single|one|two|three|v|upright|semi|erect|supine|"
    r"bedside|port|exam|examination|study|performed|obtained|dated|and|of|the|on|at|from|a|p|m|am|pm|hours|x{4}"
)
_SIGNATURE = re.compile(
    r"\W*(?:(?:this |the )?(?:\w+ ){0,2}(?:(?:has been|was|is) )?(?:electronically|digitally) "
    r"(?:signed|verified|approved)"
    r"|(?:signed|dictated|transcribed|approved|verified|reported|interpreted|finali[sz]ed|authori[sz]ed) (?:by|on)\b"
    r"|(?:i|we)\b[^.]{0,80}\b"
    r"(?:personally|agree|attest|certify|(?:reviewed|interpreted) (?:th\w+|all) (?!prior))"
    r"|(?:by my|as the)\b[^.]{0,60}\bi\b"
    r"|(?:this|the) (?:study|exam\w*|images?|report)\b[^.]{0,40}\b(?:reviewed|interpreted|dictated|approved) "
    r"(?:and \w+ )?(?:by|using)\b|this (?:report|document) (?:was|has been) (?:generated|created|produced|signed)"
    r"|(?:this is (?:an?|the) |end of (?:the )?)?final report\b"
    r"|end of (?:report|impression)|thank you for|page \d+ of \d"
    r"|(?-i:(?:Dr\.? )?(?:[A-Z_][\w'.-]{0,30},? ){1,4}(?:M\.?D|D\.O|FRCR|MBBS)\W*$)"
    r"|(?-i:Dr\.?(?: [A-Z_][\w'.-]*){1,3}$))",
    re.IGNORECASE,
)


@lru_cache(maxsize=2**12)
def classify_heading(name: str) -> Kind | None:
    """The kind of text under the heading `name`, which has no colon, or None if it is not a known heading."""
    if kind := match_heading(name):
        return kind
    words = re.findall(r"[a-z]+", name.lower())
    if not name.isupper() or len(words) > _MAX_HEADING_WORDS or "no" in words:
        return None
    contained = [word for word in _MAIN_HEADINGS if word in words]
    matches = contained or get_close_matches(name.lower(), _MAIN_HEADINGS, n=1, cutoff=_MIN_SIMILARITY)
    return _MAIN_HEADINGS[matches[0]] if matches else None


def match_heading(name: str) -> Kind | None:
    """As classify_heading, but for exact names only."""
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.fullmatch(name.lower())), None)


def is_title(text: str) -> bool:
    """Whether `text` only names the examination, as "AP CHEST, 10:11 A.M." does."""
    words = re.findall(r"[^\W\d_]+", text.lower())
    return all(map(_TITLE_WORD.fullmatch, words)) and any(map(_VIEW_WORD.fullmatch, words))


def is_view_heading(name: str) -> bool:
    """MIMIC-CXR often heads the findings with the name of the views, in capitals."""
    words = re.findall(r"[a-z]+", name.lower())
    names_other_subject = bool({"wall", "tube", "tubes", "no"}.intersection(words))
    return name.isupper() and any(map(_VIEW_WORD.fullmatch, words)) and not names_other_subject


def is_signature(sentence: str) -> bool:
    return bool(_SIGNATURE.match(sentence))
