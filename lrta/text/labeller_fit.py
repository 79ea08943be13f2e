"""Whether a set of reports is what the labeller was written for: chest X-ray reports in English."""

import re
from collections.abc import Sequence

from lrta.text.labeller import label_findings
from lrta.text.sections import ReportSections

# Words that other languages share, such as pneumothorax, edema and pleural, would prove nothing alone.
_ENGLISH_CHEST_WORD = re.compile(
    r"\b(?:lungs?|heart|chest|cardiac|cardiomegaly|(?:cardio)?pulmonary|effusions?|opacit(?:y|ies)|atelectasis|"
    r"air ?space|mediastinum|ribs?|granulomas|hyperinflat\w+|no (?:acute|active|pneumothorax))\b",
    re.IGNORECASE,
)
_ENGLISH_FUNCTION_WORD = re.compile(r"\b(?:the|there|is seen|are|with|without|left|right|small)\b", re.IGNORECASE)
_FINDINGS_OF_ANY_BODY_PART = {"fracture", "scoliosis", "catheter or line"}
_MIN_MATCHING_FRACTION = 0.5


def is_labeller_applicable(reports: Sequence[ReportSections]) -> bool:
    texts = [report.text for report in reports if report.text]
    return sum(map(_is_english_chest_text, texts)) >= _MIN_MATCHING_FRACTION * len(texts)


def _is_english_chest_text(text: str) -> bool:
    if _ENGLISH_CHEST_WORD.search(text):
        return True
    return bool(_ENGLISH_FUNCTION_WORD.search(text) and label_findings(text).keys() - _FINDINGS_OF_ANY_BODY_PART)
