import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from scipy import stats
from sklearn.metrics import f1_score

from lrta.evaluation.clinical_metrics import compute_macro_f1, compute_micro_metrics
from lrta.evaluation.metric import build_mean_metric, compute_confidence_intervals, compute_values
from lrta.evaluation.protocols import Scorer
from lrta.evaluation.significance import run_paired_bootstrap, run_t_test
from lrta.evaluation.text_metrics import compute_text_metrics, to_coco_format
from lrta.text.sections import ReportSections

RNG = np.random.default_rng(0)


TEXTS = st.lists(st.sampled_from(["a", "b", "c", "word", "", "."]), max_size=14)


@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=12))
def test_text_metrics_corpus_and_per_study_equal_pycocoevalcap(pairs):
    # pycocoevalcap's CIDEr needs at least one reference word.
    predictions, references = zip(*pairs, (["a"], ["a", "b"]), strict=True)
    metrics = compute_text_metrics(predictions, references)
    coco_inputs = (to_coco_format(references), to_coco_format(predictions))
    corpus_bleu, per_study_bleu = Bleu(4).compute_score(*coco_inputs, verbose=0)
    assert [metrics[f"bleu_{order}"].value for order in range(1, 5)] == pytest.approx(corpus_bleu)
    assert np.nan_to_num(metrics["bleu_4"].per_study_values) == pytest.approx(per_study_bleu[3], abs=1e-9)
    assert metrics["rouge_l"].per_study_values == pytest.approx(Rouge().compute_score(*coco_inputs)[1])
    assert metrics["cider"].per_study_values == pytest.approx(Cider().compute_score(*coco_inputs)[1], abs=1e-9)


def test_f1_metrics_random_labels_equal_scikit_learn():
    predicted_labels, reference_labels = RNG.random((2, 50, 5)) < [0.5, 0.3, 0.1, 0.02, 0]
    assert compute_micro_metrics(predicted_labels, reference_labels)["f1"].value == pytest.approx(
        f1_score(reference_labels, predicted_labels, average="micro")
    )
    occurring_labels = np.flatnonzero((predicted_labels | reference_labels).any(axis=0))
    assert compute_macro_f1(predicted_labels, reference_labels).value == pytest.approx(
        f1_score(reference_labels, predicted_labels, average="macro", labels=occurring_labels)
    )
    assert compute_macro_f1(reference_labels, reference_labels).value == pytest.approx(1)


def test_confidence_interval_of_mean_matches_normal_interval():
    values = RNG.normal(size=400)
    scores = compute_confidence_intervals({"x": build_mean_metric(values), "plain": 0.5})
    assert [scores["x_low"], scores["x_high"]] == pytest.approx(
        stats.norm.interval(0.95, values.mean(), 0.05), abs=0.015
    )
    assert "plain_low" not in scores


def test_paired_tests_small_consistent_gain_is_significant_in_one_direction():
    baseline = RNG.random(100)
    improved = baseline + 0.01 + RNG.normal(0, 0.01, 100)
    forwards = run_paired_bootstrap({"x": build_mean_metric(improved)}, {"x": build_mean_metric(baseline)})["x"]
    backwards = run_paired_bootstrap({"x": build_mean_metric(baseline)}, {"x": build_mean_metric(improved)})["x"]
    assert forwards["p"] < 0.01 < 0.99 < backwards["p"]
    assert run_t_test(build_mean_metric(improved), build_mean_metric(baseline))["p"] == pytest.approx(
        stats.ttest_rel(improved, baseline, alternative="greater")[1]
    )


def test_scorer_reference_without_section_is_excluded_from_section_scores():
    references = [
        ReportSections("The lungs look dark today.", "All of it is fine."),
        ReportSections("", "A small edema is here."),
    ]
    predictions = [
        ReportSections("The lungs look dark today.", "Other words"),
        ReportSections("Never compared.", "More words"),
    ]
    scores = compute_values(Scorer(references).compute_metrics(predictions))
    assert (scores["findings_section_rouge_l"], scores["findings_section_bleu_4"]) == pytest.approx((1, 1))
    assert scores["impression_section_rouge_l"] < 0.3 < scores["rouge_l"] < 0.7


def test_scorer_rrg24_protocol_stems_and_ignores_punctuation_in_rouge():
    references = [ReportSections("Opacities, seen.")] * 2
    predictions = [ReportSections("opacity seen")] * 2
    assert compute_values(Scorer(references, "rrg24").compute_metrics(predictions))["findings_section_rouge_l"] == 1
    assert compute_values(Scorer(references).compute_metrics(predictions))["findings_section_rouge_l"] < 1
