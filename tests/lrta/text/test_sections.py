import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lrta.text.sections import normalize_section, split_sentences, split_words


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  - no edema \t big heart\n", "- no edema big heart"),
        ("No edema\nBig heart", "No edema. Big heart."),
        ("- no edema\n- a heart that is\n  big", "no edema. a heart that is big."),
        ("1. No edema\n2. Big heart", "1. No edema. 2. Big heart."),
        ("Edema: no\r\nHeart:\r\nbig", "Edema: no. Heart: big."),
        ("There is no sign\nof edema", "There is no sign of edema"),
        ("NO SIGN OF\nEDEMA", "NO SIGN OF EDEMA"),
        ("No edema\n\nbig heart", "No edema. big heart."),
        ("\n \n", ""),
    ],
)
def test_normalize_section_line_breaks_are_unwrapped_or_end_statements(text, expected):
    assert normalize_section(text) == expected


SENTENCES = [
    "No consolidation, effusion or pneumothorax.",
    "A right-sided Hickman line ends 3 cm above the T4 level.",
    "Dr. Roe was told on Monday (by phone).",
]


@given(st.lists(st.sampled_from(SENTENCES), min_size=1), st.integers(35, 100), st.sampled_from([str, str.upper]))
def test_normalize_section_wrapped_prose_equals_unwrapped(sentences, width, change_case):
    text = change_case(" ".join(sentences))
    assert normalize_section(textwrap.fill(text, width)) == text


def test_split_sentences_abbreviation_does_not_end_sentence():
    assert split_sentences("1. Scar vs. nodule. 2. Dr. Roe knows.") == ["Scar vs. nodule.", "Dr. Roe knows."]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("心影增大3.5cm", ["心", "影", "增", "大", "3.5", "cm"]),
        ("胸水なし", ["胸", "水", "な", "し"]),
        ("หัวใจ", list("หัวใจ")),
        ("A 1.5-cm ___ spot.", ["a", "1.5", "cm", "spot", "."]),
    ],
)
def test_split_words_unspaced_script_gives_one_token_per_character(text, expected):
    assert split_words(text) == expected
