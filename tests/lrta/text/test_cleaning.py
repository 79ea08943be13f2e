import pytest
from hypothesis import given
from hypothesis import strategies as st

from lrta.data.dataset import read_studies
from lrta.data.study import Study
from lrta.images.regions import REGIONS, find_described_regions
from lrta.text.cleaning import clean_report
from lrta.text.labeller import extract_findings
from lrta.text.quality_rules import QUALITY_RULES
from lrta.text.sections import ReportSections
from lrta.training.targets import build_target_report

VIOLATING_REPORTS = {
    "prior_study": ReportSections("The shadow has decreased."),
    "measurement": ReportSections("A 1.5-cm spot."),
    "redaction": ReportSections("The XXXX look fine."),
    "incomplete_impression": ReportSections("Slight edema.", "See above."),
    "contradiction": ReportSections("The heart looks normal.", "Cardiomegaly."),
    "repetition": ReportSections("The ribs look fine. The ribs look fine."),
}


@pytest.mark.parametrize("name", QUALITY_RULES)
def test_quality_rules_single_violation_triggers_only_its_rule(name):
    assert [rule_name for rule_name, is_violated in QUALITY_RULES.items() if is_violated(VIOLATING_REPORTS[name])] == [
        name
    ]


@pytest.mark.parametrize(
    "report",
    [
        ReportSections("A left effusion. No right effusion.", "Effusion."),
        ReportSections("A patchy opacity. The lungs are otherwise clear.", "Pneumonia."),
        ReportSections("Slight scoliosis. Increased markings.", "No acute disease."),
    ],
)
def test_clean_report_without_violations_is_unchanged(report):
    assert not any(is_violated(report) for is_violated in QUALITY_RULES.values())
    assert clean_report(report) == report


@pytest.mark.parametrize(
    ("original", "target"),
    [
        ("Stable slight scoliosis.", "Slight scoliosis."),
        ("There is an 8 mm round granuloma, unchanged from last year.", "There is a round granuloma."),
        ("The bones remain normal. No new fracture. Stable chest.", "The bones are normal."),
    ],
)
def test_target_report_with_comparison_keeps_only_the_finding(original, target):
    study = Study("1", "1", findings=original)
    assert (build_target_report(study, clean=True).findings, study.findings) == (target, original)


SENTENCES = [
    *(report.findings for report in VIOLATING_REPORTS.values()),
    "Cardiomegaly.",
    "Lungs look clear.",
    "No edema.",
]
SENTENCES += ["A left nodule.", "A right nodule."]
SENTENCES += ["Small left effusion.", "Large left effusion with a granuloma.", "No large effusion.", "No left nodule."]
SENTENCES += ["Scoliosis without edema.", "The pneumothorax has worsened.", "Mild mild mild emphysema."]
SENTENCES += ["The effusion is on the right.", "Severe edema and a right effusion.", "A 3 cm mass, new since May."]


@given(*[st.lists(st.sampled_from(SENTENCES), max_size=6).map(" ".join)] * 2)
def test_clean_report_any_report_has_no_violation(findings, impression):
    report = clean_report(ReportSections(findings, impression))
    assert not any(is_violated(report) for is_violated in QUALITY_RULES.values())


def test_clean_report_impression_with_opposite_side_is_replaced():
    report = ReportSections("A left nodule. Bilateral effusions.", "A right nodule. A right effusion.")
    assert QUALITY_RULES["contradiction"](report)
    assert clean_report(report).impression == "A left nodule. A right effusion."


@given(*[st.lists(st.sampled_from(SENTENCES), max_size=6).map(" ".join)] * 2)
def test_target_report_any_report_keeps_every_finding(findings, impression):
    study = Study("1", "1", findings=findings, impression=impression)
    assert extract_findings(build_target_report(study, clean=True).text) == extract_findings(study.report.text)


def test_target_report_openi_keeps_every_finding(shared_data):
    studies = read_studies([shared_data / "openi"])[::5]
    expected = [extract_findings(study.report.text) for study in studies]
    assert [extract_findings(build_target_report(study, clean=True).text) for study in studies] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Mild interstitial edema has worsened.", "Mild interstitial edema."),
        ("Portable chest compared with ___: Small right effusion.", "Small right effusion."),
        ("Lingular pneumonia, recommend films until resolution.", "Lingular pneumonia."),
        ("A left nodule, suggest high resolution CT.", "A left nodule, suggest high resolution CT."),
        ("The opacity at the right lung base has improved.", "Opacity in the right lung base."),
        ("The heart is now moderately enlarged.", "Moderate cardiomegaly."),
        ("XXXX could be a left pneumothorax.", "Possible left pneumothorax."),
        ("The PICC now ends lower.", "PICC."),
        ("The effusion has resolved.", ""),
    ],
)
def test_target_report_comparison_or_recommendation_keeps_finding(text, expected):
    assert build_target_report(Study("1", "1", findings=text), clean=True).findings == expected


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        (ReportSections("No large pneumothorax. A large pneumothorax."), ReportSections("A large pneumothorax.")),
        (ReportSections("No left effusion. Bilateral effusions."), ReportSections("Bilateral effusions.")),
        (ReportSections("Small left effusion. Large left effusion."), ReportSections("Small left effusion.")),
        (ReportSections("Left effusion. The effusion is on the right."), ReportSections("Left effusion.")),
        (ReportSections("The left lung is clear. Left basal opacity."), ReportSections("Left basal opacity.")),
        (
            ReportSections("Mild cardiomegaly.", "Severe cardiomegaly."),
            ReportSections("Mild cardiomegaly.", "Mild cardiomegaly."),
        ),
        (ReportSections("Scoliosis without edema. Edema."), ReportSections("Scoliosis. Edema.")),
    ],
)
def test_clean_report_side_or_size_contradiction_is_flagged_and_removed(report, expected):
    assert QUALITY_RULES["contradiction"](report)
    assert clean_report(report) == expected


@pytest.mark.parametrize(
    "report",
    [
        ReportSections("Small left effusion. Large right effusion.", "Large right effusion."),
        ReportSections("Small left and large right effusions.", "Large right effusion."),
        ReportSections("No large effusion. Small effusion."),
        ReportSections("Small to moderate effusion.", "Moderate effusion."),
        ReportSections("A small left nodule. A large left nodule."),
        ReportSections("Old rib fracture. No acute fracture."),
        ReportSections("The right lung is clear. Left basal opacity."),
    ],
)
def test_contradiction_rule_compatible_sides_and_sizes_is_not_flagged(report):
    assert not QUALITY_RULES["contradiction"](report)


def test_described_regions_upright_is_not_a_side():
    described = find_described_regions(["The upright film shows a left effusion."])
    names = [region.name for region, is_described in zip(REGIONS, described, strict=True) if is_described]
    assert names == ["left costophrenic angle"]
