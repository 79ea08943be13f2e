import re
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lrta.text.section_parser import split_report, split_spans

WRAPPED = """\
 WET READ: ___ ___ 3:00 AM
  IMPRESSION: A first guess.
 ______________________________________________________________________________
                                 FINAL REPORT
 EXAMINATION:  CHEST (PA AND LAT)

 INDICATION:  ___ who
 coughs

 COMPARISON:  ___

 FINDINGS:

 Both lungs
 look dark.

 IMPRESSION:

 Nothing to note.

 RECOMMENDATION(S):  Rest.
"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (WRAPPED, ("Both lungs look dark.", "Nothing to note.", "___ who coughs")),
        ("Findings: Dark lungs. Impression: Fine.", ("Dark lungs.", "Fine.", "")),
        ("FINDINGS: dark lungs IMPRESSION: fine", ("dark lungs", "fine", "")),
        ("Findings\r\nDark lungs.\r\nConclusion\r\nFine.", ("Dark lungs.", "Fine.", "")),
        ("Dark lungs. IMPRESSION: Fine.", ("Dark lungs.", "Fine.", "")),
        ("CHEST RADIOGRAPH\nIMPRESSION: Fine.", ("", "Fine.", "")),
        ("Dark lungs, and no other findings: fine.", ("Dark lungs, and no other findings: fine.", "", "")),
        (" HISTORY: Cough.\n CHEST, TWO VIEWS: Dark lungs.\n CONCLUSION: Fine.", ("Dark lungs.", "Fine.", "Cough.")),
        (" FINDINGS AND IMPRESSION: Fine.", ("", "Fine.", "")),
        (" IMPRESSION: Wrong.\n IMPRESSION: Right.", ("", "Right.", "")),
        ("FINDINGS:\nLUNGS: Dark.\nCHEST WALL: Whole.", ("LUNGS: Dark. CHEST WALL: Whole.", "", "")),
        (" HISTORY: Cough.\n\n Dark lungs.\n\n Small heart.", ("Dark lungs. Small heart.", "", "Cough.")),
        (" HISTORY: Cough.", ("", "", "Cough.")),
    ],
)
def test_split_report_example_text_returns_expected_sections(text, expected):
    assert split_report(text) == expected


SENTENCES = st.lists(st.sampled_from(["Dark lungs.", "No such findings.", "A 1.5 cm spot.", "___."]), min_size=1)


@given(SENTENCES, SENTENCES, st.sampled_from([" ", "\n ", "\r\n\r\n"]), st.sampled_from([str.upper, str.title]))
def test_split_report_any_heading_spacing_and_case_returns_same_sections(findings, impression, separator, change_case):
    text = separator.join(
        [
            change_case("comparison:"),
            "None.",
            change_case("findings:"),
            *findings,
            change_case("impression:"),
            *impression,
        ]
    )
    assert split_report(text)[:2] == (" ".join(findings), " ".join(impression))


BODY = "FINDINGS: Dark lungs.\nIMPRESSION: Fine.\n"


@pytest.mark.parametrize(
    "footer",
    [
        "*** FINAL REPORT ***\nJane Roe, MD\n2020-01-01 10:00",
        "This is a FINAL REPORT.",
        "ADDENDUM 3/4/2020:\nFINDINGS: As above.\nIMPRESSION: The ward was called.",
        "FINAL REPORT\nADDENDUM:\nIMPRESSION: The ward was called.",
        "I have personally reviewed the images and agree\nwith this report.",
        "Electronically signed by A. B. Roe, M.D. on 1/2/2020 10:11 AM.",
        "Dictated by: J. Roe\nWard: 4B",
        "SUMMARY: 2-ABNORMAL\nACCESSION NUMBER: 123",
    ],
)
def test_split_report_footer_or_addendum_leaves_sections_unchanged(footer):
    assert split_report(BODY + footer) == ("Dark lungs.", "Fine.", "")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            " FINDINGS: The trachea is central.  Findings\n were phoned to the ward.",
            ("The trachea is central. Findings were phoned to the ward.", "", ""),
        ),
        ("AP CHEST, 9:05 P.M.\nDark lungs.\nIMPRESSION: Fine.", ("Dark lungs.", "Fine.", "")),
        (" AP CHEST, 9:05 P.M., ___\n \n HISTORY: Fever.\n \n IMPRESSION: Fine.", ("", "Fine.", "Fever.")),
        ("AP CHEST, 9:05 P.M.: Dark lungs.", ("Dark lungs.", "", "")),
        ("HISTORY: Fever.\nPLEURA: Thick.\nBONES: Thin.", ("PLEURA: Thick. BONES: Thin.", "", "Fever.")),
        ("History: Fever. Appearances: Dark lungs.", ("Appearances: Dark lungs.", "", "Fever.")),
        ("Hx: Fever.\nDescription: Dark lungs.\nSummary: Fine.", ("Dark lungs.", "Fine.", "Fever.")),
        ("History: fever\nThe lungs are dark.", ("The lungs are dark.", "", "fever")),
        (" COMPARISON: None.\n \n Dark lungs.\n \n IMPRESSION: Fine.", ("Dark lungs.", "Fine.", "")),
        ("Findings: Dark lungs.\nFindings: Thin ribs.", ("Dark lungs. Thin ribs.", "", "")),
        ("FINDINGS: Dark lungs.\nOTHER FINDINGS: None.", ("Dark lungs. OTHER FINDINGS: None.", "", "")),
        (" FINDNGS: Dark lungs.\n IMPRESION: Fine.", ("Dark lungs.", "Fine.", "")),
        ("ADDENDUM: The ward was called.\n\n" + BODY, ("Dark lungs.", "Fine.", "")),
        (
            "Indication: Fall. Rule out: fracture.\nFindings - Thin ribs.",
            ("Thin ribs.", "", "Fall. Rule out: fracture."),
        ),
        ("## Findings\n- **Lungs:** dark\n- Thin ribs\n## Impression\nFine", ("Lungs: dark. Thin ribs.", "Fine", "")),
        ("Name: A Roe\nMRN: 1\nWard: 4B\nReport:\nNo edema\nBig heart", ("No edema. Big heart.", "", "")),
    ],
)
def test_split_report_other_layouts_keep_findings(text, expected):
    assert split_report(text) == expected


def test_split_spans_repeated_mimic_heading_marks_first_as_superseded():
    spans = split_spans(" IMPRESSION: Wrong.\n IMPRESSION: Right.")
    assert [span for span in spans if span.kind != "heading"] == [("superseded", "Wrong."), ("impression", "Right.")]


PROSE = [
    "The trachea is central.",
    "Findings were phoned to Dr. Roe at 10:11 a.m. on ___.",
    "Comparison with the lateral view shows no such findings.",
    "A Swan-Ganz catheter ends 2.5 cm beyond the hilum.",
    "History of surgery explains the clips, in my impression.",
    "NO FOCAL CONSOLIDATION, EFFUSION OR PNEUMOTHORAX IS SEEN.",
    "Study quality limits the examination.",
    "Kerley lines and a left-sided PICC are present.",
]
PARAGRAPHS = st.lists(st.sampled_from(PROSE), min_size=1, max_size=6).map(" ".join)
OTHER_LINES = ["FINDINGS:", "Impression", "HISTORY:", "ADDENDUM:", "FINAL REPORT", "PLEURA:", "COMPARISON: None", ""]
OTHER_LINES += ["AP CHEST, 9:05 P.M.", "Signed by: A Roe", "- thin ribs", "WET READ:", "CHEST, TWO VIEWS:", "1. Clips"]


@given(PARAGRAPHS, PARAGRAPHS, st.integers(30, 100), st.sampled_from(["", " "]))
def test_split_report_any_line_width_returns_same_sections(findings, impression, width, indent):
    paragraphs = ["INDICATION: Fever.", f"FINDINGS: {findings}", f"IMPRESSION: {impression}"]
    wrapped = [textwrap.fill(text, width, initial_indent=indent, subsequent_indent=indent) for text in paragraphs]
    assert split_report("\n\n".join(wrapped)) == (findings, impression, "Fever.")


@given(st.lists(st.sampled_from(PROSE + OTHER_LINES), max_size=12), st.sampled_from([" ", "\n", "\n ", "\n\n"]))
def test_split_spans_any_layout_keeps_every_word_in_order(lines, separator):
    text = separator.join(lines)
    span_text = " ".join(span.text for span in split_spans(text))
    assert re.findall(r"\w+", span_text) == re.findall(r"\w+", text)


@given(PARAGRAPHS, st.sampled_from(["PLEURA", "Appearances", "SOFT TISSUES", "REPORT"]), st.sampled_from(" \n"))
def test_split_report_any_heading_after_indication_starts_findings(text, heading, separator):
    parsed_report = split_report(f"INDICATION: Fever.{separator}{heading}: {text}")
    assert parsed_report.findings.endswith(text)
    assert parsed_report.indication == "Fever."
