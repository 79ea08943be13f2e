"""The inexpensive metrics that validation uses: on full references, and without model weights."""

from collections.abc import Sequence
from statistics import fmean

from lrta.evaluation.baselines import sample_derangement
from lrta.evaluation.clinical_metrics import compute_findings_metrics
from lrta.evaluation.metric import Metrics, Scores, compute_values
from lrta.evaluation.text_metrics import compute_text_metrics
from lrta.text.labeller_fit import is_labeller_applicable
from lrta.text.repetition import remove_loops
from lrta.text.sections import ReportSections, split_words
from lrta.text.similarity import compute_similarity

SELECTION_METHOD = "findings F1 and similarity to the reference, each above its chance level, with BLEU-4 and ROUGE-L"
_SHUFFLE_COUNT = 4
# Among models that ignore the image, this prefers the one with the higher BLEU-4 and ROUGE-L.
_TEXT_SCORE_WEIGHT = 0.01


def compute_basic_metrics(predictions: Sequence[ReportSections], references: Sequence[ReportSections]) -> Metrics:
    predicted_words = [split_words(report.text) for report in predictions]
    reference_words = [split_words(report.text) for report in references]
    credited_words = list(map(_get_credited_words, predictions, references, predicted_words))
    text_metrics = compute_text_metrics(predicted_words, reference_words, credited_words)
    return text_metrics | compute_findings_metrics(predictions, references)


def score_reports(predictions: Sequence[ReportSections], references: Sequence[ReportSections]) -> Scores:
    """Return the validation scores. `score` is the one that selects trials and checkpoints."""
    scores = compute_values(compute_basic_metrics(predictions, references))
    text_score = scores["bleu_4"] + scores["rouge_l"]
    # This term needs no labeller, so it works in any language and for tags that the labeller does not know.
    scores["similarity_above_chance"] = _compute_similarity_above_chance(predictions, references)
    scores["score"] = (scores["similarity_above_chance"] + _TEXT_SCORE_WEIGHT) * text_score
    if is_labeller_applicable(references):
        scores["score"] += (scores["findings_f1"] - scores["findings_f1_by_chance"]) * (1 + text_score)
    return scores


def _compute_similarity_above_chance(
    predictions: Sequence[ReportSections], references: Sequence[ReportSections]
) -> float:
    """How much closer a prediction is to its own reference than to other studies'. A constant report gets 0."""
    shuffles = [sample_derangement(len(references), seed) for seed in range(_SHUFFLE_COUNT)]
    return fmean(
        compute_similarity(prediction, references[index])
        - fmean(compute_similarity(prediction, references[shuffle[index]]) for shuffle in shuffles)
        for index, prediction in enumerate(predictions)
    )


def _get_credited_words(prediction: ReportSections, reference: ReportSections, words: list[str]) -> list[str]:
    """The prediction's `words` without its loops, unless the reference loops too."""
    without_loops = _remove_section_loops(prediction)
    if without_loops == prediction or _remove_section_loops(reference) != reference:
        return words
    return split_words(without_loops.text)


def _remove_section_loops(report: ReportSections) -> ReportSections:
    return ReportSections(remove_loops(report.findings), remove_loops(report.impression))
