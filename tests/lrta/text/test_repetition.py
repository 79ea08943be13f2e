import pytest
from hypothesis import given
from hypothesis import strategies as st

from lrta.text.quality_rules import QUALITY_RULES
from lrta.text.repetition import has_stutter, remove_loops
from lrta.text.sections import ReportSections


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Dark lungs. Thin ribs. dark lungs.", "Dark lungs. Thin ribs."),
        ("The the the ribs are thin.", "The ribs are thin."),
        ("Ribs are thin and long and long and long.", "Ribs are thin and long."),
        ("1. Dark lungs. 2. Dark lungs. 3. Thin ribs.", "1. Dark lungs. 3. Thin ribs."),
        ("Kein Erguss, kein Erguss, kein Erguss.", "Kein Erguss."),
        ("心影增大。心影增大。肺清肺清肺清", "心影增大。肺清"),
    ],
)
def test_remove_loops_looping_text_keeps_one_copy(text, expected):
    assert remove_loops(text) == expected


@pytest.mark.parametrize(
    "text", [" Very  very dark.\n", "XXXX XXXX XXXX XXXX. XXXX. XXXX.", "___ ___ ___", "A 2 x 2 x 2 x 2 cm spot.", ""]
)
def test_remove_loops_text_without_loop_is_unchanged(text):
    assert remove_loops(text) == text


@given(st.lists(st.sampled_from(["dark", "lungs", "lungs.", "ribs,"]), max_size=30).map(" ".join))
def test_remove_loops_any_text_is_idempotent_and_keeps_vocabulary(text):
    result = remove_loops(text)
    assert remove_loops(result) == result
    assert {word.strip(".,") for word in result.split()} == {word.strip(".,") for word in text.split()}


def test_repetition_rule_impression_repeats_findings_is_not_flagged():
    assert not QUALITY_RULES["repetition"](ReportSections("Dark lungs.", "Dark lungs."))


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("Small left pleural effusion and large right pleural effusion.", False),
        ("Right lower lobe opacity and left lower lobe opacity.", False),
        ("Opacity in the left upper lobe, and in the right upper lobe.", False),
        ("No pleural effusion or pleural effusion.", True),
        ("Left pleural effusion and left pleural effusion.", True),
        ("There is mild mild edema.", True),
    ],
)
def test_has_stutter_repeated_phrase_needs_same_side_and_zone(sentence, expected):
    assert has_stutter(sentence) == expected
