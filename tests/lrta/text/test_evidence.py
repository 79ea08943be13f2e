import pytest
from hypothesis import given
from hypothesis import strategies as st

from lrta.text.attributes import find_attributes
from lrta.text.denials import find_denials
from lrta.text.evidence import NO_FINDING_SENTENCE, fill_emptied_sections, restrict_to_evidence
from lrta.text.labeller import FINDINGS, extract_findings
from lrta.text.sections import ReportSections, split_sentences

DETECTABLE = ["cardiomegaly", "opacity", "pleural effusion", "hiatal hernia"]


def restrict_findings(findings, tags=(), detectable=DETECTABLE):
    return restrict_to_evidence(ReportSections(findings), tags, detectable).findings


@pytest.mark.parametrize(
    ("sentence", "tags", "expected"),
    [
        ("A large opacity is seen in the right middle lobe.", ["opacity"], "An opacity is seen."),
        ("Small to moderate left-sided pleural effusion.", ["pleural effusion"], "Pleural effusion."),
        ("Small left pleural effusion.", ["left pleural effusion"], "Left pleural effusion."),
        ("Small left pleural effusion.", ["right pleural effusion"], "Pleural effusion."),
        ("Small left pleural effusion.", ["small left pleural effusion"], "Small left pleural effusion."),
        ("Bilateral effusions.", ["left pleural effusion", "right pleural effusion"], "Bilateral effusions."),
        ("Left basilar opacity.", ["opacity", "left pleural effusion"], "Opacity."),
        ("A nodule lies in the left upper lung.", ["left lung nodule"], "A nodule lies in the left lung."),
        ("A nodule lies in the left upper lung.", ["nodule"], "A nodule is present."),
        ("Hazy bibasilar opacities, right worse than left.", ["opacity"], "Hazy opacities."),
        ("There is a small amount of pleural fluid.", ["pleural effusion"], "There is pleural fluid."),
        ("There is mild dextroscoliosis.", ["scoliosis"], "There is scoliosis."),
        ("The heart is large.", ["cardiomegaly"], "The heart is large."),
        ("The heart is severely enlarged.", ["cardiomegaly"], "The heart is enlarged."),
        ("A right PICC ends with its tip in the SVC.", ["catheter or line"], "PICC."),
        ("A nodule on the left cannot be excluded.", ["nodule"], "Possible nodule."),
        ("A large retrocardiac hiatal hernia is seen.", ["hiatal hernia"], "A hiatal hernia is seen."),
        ("There is hilar adenopathy.", ["hilar adenopathy"], "There is hilar adenopathy."),
        ("The hilar contours are normal.", [], "The hilar contours are normal."),
        ("The left hilum is normal.", [], ""),
    ],
)
def test_restrict_to_evidence_attribute_without_matching_tag_is_removed(sentence, tags, expected):
    assert restrict_findings(sentence, tags) == expected


@pytest.mark.parametrize(
    ("sentence", "tags", "expected"),
    [
        ("No pneumothorax.", [], ""),
        ("There is no pneumothorax or pleural effusion.", [], "There is no pleural effusion."),
        ("No pleural effusion is seen.", [], "No pleural effusion is seen."),
        ("No pleural effusion or free air.", [], "No pleural effusion."),
        ("No large effusion.", [], "No pleural effusion."),
        ("No large effusion.", ["pleural effusion"], ""),
        ("No displaced rib fracture.", [], ""),
        ("The bones are intact.", [], ""),
        ("The pleural spaces are clear.", [], "No pleural effusion."),
        ("The lungs are otherwise clear.", [], "No opacity."),
        ("The heart and the pulmonary vessels, or vasculature, are normal.", [], "The heart size is normal."),
        ("Cardiomegaly without edema.", ["cardiomegaly"], "Cardiomegaly."),
        ("No hiatal hernia.", [], "No hiatal hernia."),
        ("Hiatal hernia without pneumothorax.", ["hiatal hernia"], "Hiatal hernia."),
        ("No effusion. No pneumothorax or effusion.", [], "No effusion."),
    ],
)
def test_restrict_to_evidence_denial_of_undetectable_finding_is_removed(sentence, tags, expected):
    assert restrict_findings(sentence, tags) == expected


def test_restrict_to_evidence_general_denial_lists_detectable_findings():
    report = restrict_to_evidence(ReportSections("", "No acute cardiopulmonary disease."), [], DETECTABLE)
    assert report.impression == "No cardiomegaly, opacity or pleural effusion."


@pytest.mark.parametrize(
    ("report", "tags", "expected"),
    [
        (ReportSections(), [], ReportSections(NO_FINDING_SENTENCE, NO_FINDING_SENTENCE)),
        (
            ReportSections("A granuloma. No opacity."),
            ["granuloma"],
            ReportSections("A granuloma. No opacity.", "A granuloma."),
        ),
        (ReportSections(), ["hiatal hernia"], ReportSections("Hiatal hernia.", "Hiatal hernia.")),
    ],
)
def test_fill_emptied_sections_empty_section_adds_no_new_finding(report, tags, expected):
    assert fill_emptied_sections(report, ReportSections("No pneumothorax.", "Normal."), tags) == expected


NOUNS = st.sampled_from(["opacity", "pleural effusion", "nodule", "pneumothorax", "atelectasis", "consolidation"])
STATEMENTS = st.builds(
    "{}{}{}{}{}.".format,
    st.sampled_from(["There is ", "Possible ", "There is a "]),
    st.sampled_from(["", "small ", "mild to moderate ", "large, "]),
    st.sampled_from(["", "left ", "right-sided ", "bibasilar ", "left upper lobe ", "perihilar "]),
    NOUNS,
    st.sampled_from(
        ["", " at the right base", " in both lungs", " on the left", " without edema", " near the apex today"]
    ),
)
DENIALS = st.builds("No {} or {}.".format, NOUNS, NOUNS) | st.sampled_from(["Normal chest.", "The lungs are clear."])


@given(st.lists(STATEMENTS | DENIALS, min_size=1, max_size=4), st.sets(st.sampled_from(FINDINGS)))
def test_restrict_to_evidence_any_text_keeps_findings_and_nothing_unsupported(sentences, detectable):
    text = " ".join(sentences)
    restricted = restrict_findings(text, extract_findings(text), detectable)
    assert extract_findings(restricted) == extract_findings(text)
    assert not find_attributes(restricted)
    assert all(find_denials(sentence) <= detectable for sentence in split_sentences(restricted))
