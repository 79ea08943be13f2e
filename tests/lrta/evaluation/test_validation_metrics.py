import pytest

from lrta.evaluation.validation_metrics import score_reports
from lrta.text.sections import ReportSections

REFERENCES = [
    ReportSections("The heart is large. There is edema."),
    ReportSections("There is no edema at all."),
    ReportSections("A nodule is seen on the left."),
]


def test_score_reports_exact_predictions_scores_one():
    scores = score_reports(REFERENCES, REFERENCES)
    for key in ("bleu_1", "bleu_4", "rouge_l", "findings_f1", "distinct_reports"):
        assert scores[key] == pytest.approx(1)


def test_findings_f1_uncertain_mention_counts_in_micro_average():
    predictions = [ReportSections("Possible edema."), ReportSections("A fracture."), ReportSections("No nodule.")]
    scores = score_reports(predictions, REFERENCES)
    assert (scores["findings_precision"], scores["findings_recall"]) == (1 / 2, 1 / 3)
    assert scores["findings_f1"] == pytest.approx(0.4)


@pytest.mark.parametrize("report", REFERENCES)
def test_selection_score_constant_report_is_below_weak_predictions(report):
    weak_predictions = [ReportSections("Edema."), ReportSections("Fine."), ReportSections("Fine.")]
    assert (
        score_reports([report] * 3, REFERENCES)["score"] < 0.02 < score_reports(weak_predictions, REFERENCES)["score"]
    )


def test_findings_f1_missed_pneumothorax_and_mass_is_lower():
    references = [ReportSections("Edema. A tension pneumothorax."), ReportSections("A mass in the left lung.")]
    scores = score_reports([ReportSections("Edema."), ReportSections("Dark lungs.")], references)
    assert (scores["findings_recall"], scores["findings_macro_f1"]) == pytest.approx((1 / 3, 1 / 3))


@pytest.mark.parametrize("loop", [" dark dark dark dark.", ". The lungs are dark. The lungs are dark."])
def test_bleu_looping_text_is_lower_than_without_loop(loop):
    references = [
        ReportSections("The lungs are dark. The heart is small and the bones are bright on both of the views.")
    ] * 2
    clean, looping = (
        score_reports([ReportSections(f"The lungs are dark{end}")] * 2, references) for end in (".", loop)
    )
    assert all(looping[f"bleu_{order}"] < clean[f"bleu_{order}"] for order in range(1, 5))


def test_bleu_copy_of_looping_reference_equals_one():
    references = [ReportSections("The lungs are dark. The lungs are dark.")] * 2
    assert score_reports(references, references)["bleu_4"] == pytest.approx(1)


@pytest.mark.parametrize(
    "template",
    [
        "Kein Pneumothorax. Der Befund ist vom Typ {}.",
        "肺部可见第{}类阴影。心影不大。",
        "The chest shows a hernia of type {}.",
    ],
    ids=["German", "Chinese", "own tags"],
)
def test_selection_score_without_known_findings_ranks_exact_predictions_first(template):
    references = [ReportSections(template.format(index % 3)) for index in range(12)]
    unrelated = [ReportSections(f"xx {index}") for index in range(12)]
    exact_score = score_reports(references, references)["score"]
    constant_score = score_reports(references[:1] * 12, references)["score"]
    unrelated_score = score_reports(unrelated, references)["score"]
    assert exact_score > constant_score > unrelated_score
