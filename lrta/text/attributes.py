"""The sides, zones and sizes that an English sentence states, and how to write the sentence without them."""

import re
from collections.abc import Collection

# The words of each attribute. Words that mean the same have one entry.
SIDES = {
    "left": r"left(?:ward)?|levo(?=-?[a-z])",
    "right": r"right(?:ward)?|dextro(?=-?[a-z])",
    "bilateral": r"bilateral(?:ly)?|both",
    "bibasilar": r"bibas(?:il)?a[lr]",
    "biapical": r"biapical",
    "unilateral": r"unilateral",
}
ZONES = {
    "upper": r"upper(?! limit| normal)",
    "middle": r"mid(?:dle)?|mid-?(?:lungs?|zones?|thoracic)",
    "lower": r"lower",
    "base": r"bases?|bas(?:il)?a[lr]",
    "apex": r"apex|apices|apical",
    "lingula": r"lingular?",
    "hilum": r"(?:peri|infra|supra|para)?-?hil(?:ar|um|a)",
    "retrocardiac": r"retrocardiac|retrosternal|para(?:tracheal|mediastinal|spinal)|subcarinal",
    "costophrenic": r"(?:costo|cardio)phrenic",
    "peripheral": r"peripheral|periphery|subpleural",
    "direction": r"(?:medial|lateral(?! (?:view|exam|radiograph|film|image|projection))"
    r"|(?:an|pos)terior|(?:sup|inf)erior|(?:antero|postero)\w+|proximal|distal)(?:ly)?",
    "diffuse": r"diffuse(?:ly)?",
    "level": r"[ctl]\d\d?|\d\d?(?:st|nd|rd|th)|first|second|third|(?:four|fif|six|seven|eigh|nin|ten|eleven|twelf)th",
    "tip position": r"svc|cava|cavoatrial|atrium|carina",
}
SIZES = {
    "trace": r"trace|tiny|minimal(?:ly)?|subcentimeter|punctate",
    "small": r"small",
    "mild": r"mild(?:ly)?|slight(?:ly)?",
    "moderate": r"moderate(?:ly)?",
    "large": r"large|massive|extensive",
    "severe": r"severe(?:ly)?|marked(?:ly)?|significant(?:ly)?",
}
_PATTERNS = {
    name: re.compile(rf"\b(?:{words})(?:\b|(?<=levo)|(?<=dextro))", re.IGNORECASE)
    for name, words in (SIDES | ZONES | SIZES).items()
}
_ANY = "|".join((SIDES | ZONES | SIZES).values())
# "The heart is large" names the finding, not its size.
_LARGE_HEART = re.compile(r"\blarge(?= (?:heart|cardiac))|(?<=heart is )large", re.IGNORECASE)
_SITE = (
    r"(?:lobes?|lungs?|zones?|fields?|regions?|areas?|hemithorax|chest|sides?|angles?|sulc(?:us|i)|segments?|aspect)"
)
_LOCATION = re.compile(
    r",? (?:(?:most|more) (?:prominent|pronounced|notable) |predominantly |(?:projecting|located) )?"
    rf"(?:in|at|on|within|over|overlying|of|along|near|involving|through(?:out)?) (?:the )?"
    rf"(?:(?:{_ANY}|{_SITE})(?:,? (?:and|or|to)(?: the)?)? ){{0,8}}(?:{_ANY}|{_SITE})"
    r"(?=[,.;]|$| (?:which|that|with)\b"
    r"| (?:is|are|may|could|likely|consistent|compatible|suggest|concerning|represent))",
    re.IGNORECASE,
)
_COMPARED_SIDES = re.compile(
    r",? (?:left|right) (?:\w+ ){1,2}than (?:left|right)(?:,(?= (?:is|are)\b))?", re.IGNORECASE
)
_AMOUNT = re.compile(r"\b(?:an? )?\w+ amounts? of ", re.IGNORECASE)
_MODIFIER = rf"(?:{_ANY})(?:[ -](?:sided|sized|lobes?|zones?|lung)\b)?"
_MODIFIERS = re.compile(
    rf"\b(?:very )?{_MODIFIER}(?:(?:,? (?:and |or |to )?|-to-|-){_MODIFIER}){{0,8}}(?:\b,?|(?<=levo)-?|(?<=dextro)-?)",
    re.IGNORECASE,
)
_REPAIRS = [
    (r" +", " "),
    (r"[ ,]+(?=[,.])", ""),
    (r"\b(?:lies|projects|is located|is situated)(?=[,.])", "is present"),
    (r"\b(a)n (?=[b-df-hj-np-tv-z])", r"\1 "),
    (r"\b(a) (?=[aeio])", r"\1n "),
]
# What is left when a removed word was a noun, or the predicate.
_UNGRAMMATICAL = re.compile(
    r"\b(?:an?|the|in|at|on|of|to|over|overlying|within|along|and|or|is|are|with|than|projecting|located)(?: ?[,.;]|$)"
    r"|\b(?:be|level|portion|greater|worse|primarily|predominantly|particularly|especially)[,.;]|\bmost in\b"
    r"|\b(?:the|an?|in|on|at) (?:and|or|in|on|at|near|is|are|with|of|which|that|there|may|could|cannot|consistent)\b"
    r"|\b(?:the|an?) (?:the|an?|\w+ly \w+ (?:by|on|in))\b|^(?:(?:and|or|is|are)\b|,)"
    r"|\b(?:lobes?|zones?|sided|sized|than|tip|angles?)\b",
    re.IGNORECASE,
)


def find_attributes(text: str) -> set[str]:
    """The keys of SIDES, ZONES and SIZES that `text` states."""
    text = _LARGE_HEART.sub("", text)
    return {name for name, pattern in _PATTERNS.items() if pattern.search(text)}


def remove_attributes(sentence: str, supported: Collection[str]) -> str | None:
    """The sentence with only the `supported` attributes, or None if that would not be grammatical."""

    def rewrite_location(match: re.Match[str]) -> str:
        attributes = find_attributes(match[0])
        if attributes <= set(supported):
            return match[0]
        side = next((side for side in ("left", "right") if side in attributes and side in supported), None)
        return "" if side is None else f" in the {side} lung" if re.search("lung|lobe", match[0]) else f" on the {side}"

    def rewrite_modifiers(match: re.Match[str]) -> str:
        if find_attributes(match[0]) <= set(supported):
            return match[0]
        words = re.findall(r"\w+", match[0])
        return " ".join(word for word in words if find_attributes(word) and find_attributes(word) <= set(supported))

    text = _LARGE_HEART.sub("enlarged", sentence)
    text = _COMPARED_SIDES.sub("", text)
    text = _AMOUNT.sub(lambda match: match[0] if find_attributes(match[0]) <= set(supported) else "", text)
    text = _LOCATION.sub(rewrite_location, text)
    text = _MODIFIERS.sub(rewrite_modifiers, text)
    for pattern, replacement in _REPAIRS:
        text = re.sub(pattern, replacement, text.strip(), flags=re.IGNORECASE)
    if not any(map(str.isalpha, text)) or _UNGRAMMATICAL.search(text) or not find_attributes(text) <= set(supported):
        return None
    return text[0].upper() + text[1:]
