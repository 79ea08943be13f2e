import pytest

from lrta.evaluation.diagnostics import diagnose_predictions, diagnose_references
from lrta.text.sections import ReportSections

DISTINCT_REPORTS = [ReportSections(f"The lungs show pattern {index}.") for index in range(20)]
CONSTANT_REPORT = ReportSections("The lungs are dark.")


@pytest.mark.parametrize(
    ("predictions", "expected"),
    [
        ([CONSTANT_REPORT] * 2, "All 2 reports are the same"),
        ([CONSTANT_REPORT] * 20, "All 20 reports are the same"),
        ([CONSTANT_REPORT] * 18 + DISTINCT_REPORTS[:2], "18 of 20 reports are the same"),
        ([ReportSections("The lungs are dark dark dark dark."), *DISTINCT_REPORTS[1:]], "1 of 20 reports loop"),
        ([ReportSections(f"Lunge frei {index}.") for index in range(20)], "does not fit the predictions"),
    ],
)
def test_diagnose_predictions_degenerate_predictions_returns_one_warning(predictions, expected):
    (warning,) = diagnose_predictions(predictions, DISTINCT_REPORTS[: len(predictions)])
    assert expected in warning


@pytest.mark.parametrize(
    "reports", [DISTINCT_REPORTS, DISTINCT_REPORTS[:1], [CONSTANT_REPORT] * 15 + DISTINCT_REPORTS[:5]]
)
def test_diagnostics_predictions_equal_to_references_returns_no_warning(reports):
    assert diagnose_predictions(reports, reports) + diagnose_references(reports) == []


@pytest.mark.parametrize(
    "texts",
    [
        ["Kein Pneumothorax.", "Kein Infiltrat, kein Erguss.", "Lungen frei."],
        ["No hay derrame pleural.", "Edema intersticial.", "Cardiomegalia."],
        ["The knee has no fracture.", "Soft tissue edema at the ankle.", "A joint effusion is seen."],
    ],
    ids=["German", "Spanish", "limbs"],
)
def test_diagnose_references_outside_labeller_domain_returns_warning(texts):
    assert "labeller does not fit" in diagnose_references(list(map(ReportSections, texts)))[0]
