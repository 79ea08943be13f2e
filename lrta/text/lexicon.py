"""The English terms for each finding. All patterns apply to lower-case text."""

import re
from collections.abc import Iterator

_HEART = r"(?:heart|cardiac (?:silhouette|size|shadow|contour)|cardio-?(?:mediastinal|pericardial) silhouette)"
_GAP = r":?(?: (?!and\b|with\b|normal\b)[\w-]+:?){0,5}?"
_VESSELS = r"(?:vascula(?:ture|rity)|pulmonary vessels)"
_TERMS = {
    "cardiomegaly": rf"cardiomegaly|{_HEART}{_GAP} (?:enlarged|enlargement|(?:large|big)(?! [a-z]+ [a-z]| effusion)\b)"
    rf"|cardiac enlargement|(?:enlarged|large|enlargement of(?: the)?) {_HEART}|borderline (?:heart|cardiac) size"
    r"|heart(?: size)?(?: is|:)? borderline|(?:heart|cardiac) size(?: is|:)?(?: \w+ly| not)? increased"
    r"|(?:heart|cardiac silhouette)(?: \w+){1,2} increased in size",
    "opacity": r"opacit|opacifi",
    "atelectasis": r"atelecta|(?:lobe|lobar|lung|lingular?)(?: (?:is|are|has|remains|appears|not|\w+ly)){0,3} collapse"
    r"|collapsed?(?: of)?(?: (?:the|left|right|upper|middle|lower|entire)){0,4} (?:lobe|lung|lingula)",
    "pleural effusion": r"(?<!pericardial )(?<!joint )effusion|pleural fluid|hydrothorax"
    r"|fluid (?:in|within) the(?: \w+)? pleural",
    "edema": r"(?<!tissue )(?<!subcutaneous )o?edema",
    "vascular congestion": r"congestion|cephali[sz]ation|vascular (?:prominence|engorgement|redistribution)"
    r"(?! (?:is|are|appears?) (?:within|normal))"
    rf"|{_VESSELS}{_GAP} (?:engorged|congested)|{_VESSELS}(?: is| are| appears?|:)(?: \w+ly| not)? prominent"
    rf"|(?:prominent|engorged|prominence of(?: the)?)(?: central)? pulmonary vascula(?:ture|rity)",
    "nodule": r"(?:micro)?nodule|nodular(?= opacit| densit)|(?:mass(?:es)?|lesions?)\b(?![ -](?:effect|like|index))",
    "catheter or line": r"catheter(?! removal)|picc\b(?! removal)|port-?a-?cath"
    r"|(?:chest|infusion|medi|venous|power) ?port\b"
    r"|(?<!side )(?<!side-)port\b(?! (?:chest|ap|film|view))|(?:ett|ngt|cvc)\b|swan-ganz"
    r"|(?:central|venous|jugular|subclavian|ij|arterial) line"
    r"|(?:endotracheal|nasogastric|orogastric|enteric|feeding|chest|tracheostomy|thoracostomy|ng|et) tube"
    r"(?! removal)",
    "emphysema": r"(?<!subcutaneous )(?<!tissue )(?<!surgical )emphysem|hyper-?(?:inflat|expan|aerat)|copd"
    r"|chronic obstructive",
    "scoliosis": r"(?:dextro|levo|kypho|roto){0,3}-?scolio|(?:dextro|levo)-?(?:curv|convex)"
    r"|(?<!kyphotic )curvature of the(?: \w+){0,2} spine",
    "granuloma": r"granulom",
    "fracture": r"(?<!catheter )(?<!wire )(?<!lead )fracture(?!d (?:stern\w+ )?(?:wire|lead|screw))",
    "airspace disease": r"air[ -]?space (?:disease|process)|consolidat|infiltrat|(?:broncho)?pneumonia",
    "pneumothorax": r"(?:hydro|hemo)?pneumothora|ptx\b",
}
FINDINGS = tuple(_TERMS)

# Group n holds the terms of FINDINGS[n - 1].
_ANY_TERM = re.compile(r"\b(?=[a-z])(?:" + "|".join(f"({pattern})" for pattern in _TERMS.values()) + ")")
_OTHER_ORGAN = (
    r"(?:bon[ey]s?|osseous|skeletal|\w*lytic|\w*blastic|sclerotic|lucent|destructive|expansile|ribs?|humer\w+|"
    r"clavic\w+|scapul\w+|vertebra\w*|spine|skin|cutaneous|breast|thyroid|neck|liver|hepatic|renal|adrenal|abdom\w+|"
    r"mediastin\w+|paratracheal|paraspinal|pleural|pericardial|osteo\w+|wall|body|muscle)"
)
_OTHER_ORGAN_BEFORE = re.compile(rf"\b{_OTHER_ORGAN}:? (?:(?!lung|pulmonary|and |or |with )[\w-]+ )?$")
_OTHER_ORGAN_AFTER = re.compile(rf"s? (?:is \w+ )?(?:in|of|within|involving)(?: [\w-]+){{0,4}} {_OTHER_ORGAN}\b")
_LUNG = re.compile(r"\b(?:lung|lobe|apex|base)")
_CONTEXT_LENGTH = 60


def find_terms(text: str) -> Iterator[tuple[str, int, int]]:
    """The finding, start and end of each term in `text`, in order."""
    for match in _ANY_TERM.finditer(text):
        finding = FINDINGS[(match.lastindex or 0) - 1]
        if finding != "nodule" or not _is_outside_lung(text, match.start(), match.end()):
            yield finding, match.start(), match.end()


def _is_outside_lung(text: str, start: int, end: int) -> bool:
    if _OTHER_ORGAN_BEFORE.search(text[max(start - _CONTEXT_LENGTH, 0) : start]):
        return True
    location = _OTHER_ORGAN_AFTER.match(text[end : end + _CONTEXT_LENGTH])
    return location is not None and not _LUNG.search(location[0])
