"""The findings that a sentence denies, by name or by a sweeping phrase such as "the lungs are clear"."""

import re
from functools import lru_cache

from lrta.text.labeller import FINDINGS, extract_findings, label_findings

# A reader who sees only the impression must learn of these, and "Normal chest" denies them.
IMPORTANT = frozenset(FINDINGS) - {"atelectasis", "catheter or line", "emphysema", "scoliosis", "granuloma"}

_NORMAL = r"(?:normal|unremarkable)"
_BONES = r"(?:bones?|bony|osseous|skeletal|skeleton|ribs?)"
_ACUTE_FINDINGS = ["pleural effusion", "edema", "airspace disease", "pneumothorax"]
_SWEEPING_DENIALS = [
    (re.compile(pattern), frozenset(findings))
    for pattern, findings in [
        (r"\blungs?,?(?: [\w,-]+){0,7} clear|\bclear lungs", ["opacity", "atelectasis", "airspace disease", "edema"]),
        (rf"\b(?:heart|cardiac \w+|cardio[ -]?mediastinal \w+),?(?: [\w,]+){{0,9}} {_NORMAL}", ["cardiomegaly"]),
        (r"\bnormal(?: \w+)? (?:heart|cardi)", ["cardiomegaly"]),
        (rf"\b(?:\w{{0,9}}vascula\w{{1,6}}|vessels),?(?: [\w,]+){{0,7}} {_NORMAL}", ["vascular congestion"]),
        (r"\bnormal pulmonary vascula", ["vascular congestion"]),
        (
            r"\b(?:no|negative for|without)(?: \w+){0,3} (?:acute|active) (?:radiographic )?"
            r"(?:cardio ?pulmonary|pulmonary|intrathoracic|process|disease|abnormalit|finding)",
            _ACUTE_FINDINGS,
        ),
        (
            rf"\b(?:pleurae?|pleural (?:spaces?|surfaces?)),?(?: [\w,]+){{0,5}} (?:clear|{_NORMAL})",
            ["pleural effusion", "pneumothorax"],
        ),
        (r"\bcostophrenic(?: \w+){0,4} (?:sharp|clear)", ["pleural effusion"]),
        (rf"\b{_BONES},?(?: [\w,]+){{0,9}} (?:intact|{_NORMAL})", ["fracture"]),
        (rf"^(?:negative|{_NORMAL})(?: \w+)? (?:chest|exam|study)|^(?:negative|normal)\W*$", IMPORTANT),
    ]
]
# "The bones are without acute abnormality" says nothing about the lungs.
_ABOUT_BONES = re.compile(rf"^(?:\w+ ){{0,2}}{_BONES}\b")


def find_sweeping_denials(sentence: str) -> frozenset[str]:
    text = sentence.lower()
    denied = frozenset().union(*(findings for pattern, findings in _SWEEPING_DENIALS if pattern.search(text)))
    return denied & {"fracture"} if _ABOUT_BONES.match(text) and not re.search("lung|heart|pleura", text) else denied


@lru_cache(maxsize=2**16)
def find_denials(sentence: str) -> frozenset[str]:
    """Qualified denials count too: "No large effusion" denies an effusion."""
    named = frozenset(name for name, status in label_findings(sentence).items() if status == "absent")
    return (named | find_sweeping_denials(sentence)) - extract_findings(sentence)
