"""Text functions take time linear in the length of their input, even without full stops."""

import time

import pytest

from lrta.text.cleaning import clean_report
from lrta.text.labeller import label_findings
from lrta.text.quality_rules import QUALITY_RULES
from lrta.text.section_parser import split_report
from lrta.text.sections import ReportSections

SHORT_LENGTH = 2_000
LENGTH_RATIO = 32
# Linear time gives a ratio of 32 and quadratic time one of 1,024.
MAX_TIME_RATIO = 250
MIN_SECONDS = 0.02  # Shorter measurements are too noisy to divide by.


def measure_cpu_seconds(template, length):
    text = "".join(template.format(index) for index in range(length // len(template)))
    start = time.process_time()
    label_findings(text)
    split_report(text)
    clean_report(ReportSections(text, "Fine."))
    for is_violated in QUALITY_RULES.values():
        is_violated(ReportSections(text))
    return time.process_time() - start


@pytest.mark.parametrize(
    "template",
    [
        "effusion {} ",
        "stable left edema {} ",
        "no edema {}, mass or ",
        "Edema {}\n",
        "LUNG {}: ",
        "Left nodule {}. ",
        "vascula",
        "1x",
        "- ",
    ],
)
def test_text_functions_long_input_scale_linearly(template):
    short_seconds = max(measure_cpu_seconds(template, SHORT_LENGTH), MIN_SECONDS)
    assert measure_cpu_seconds(template, SHORT_LENGTH * LENGTH_RATIO) < MAX_TIME_RATIO * short_seconds
