import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lrta.evaluation.baselines import ConstantReportBleu, build_constant_report, find_nearest_rows, sample_derangement
from lrta.evaluation.validation_metrics import score_reports


def compute_constant_bleu(report, references):
    return score_reports([report] * len(references), references)["bleu_4"]


def test_constant_report_bleu_any_report_equals_corpus_bleu(phantoms):
    references = [study.report for study in phantoms]
    for report in references[:5]:
        assert ConstantReportBleu(references)([report.text]) == pytest.approx(compute_constant_bleu(report, references))


def test_build_constant_report_phantoms_scores_at_least_best_training_report(phantoms):
    references = [study.report for study in phantoms]
    best_training_bleu = max(compute_constant_bleu(report, references) for report in set(references))
    assert compute_constant_bleu(build_constant_report(references), references) >= best_training_bleu


def test_find_nearest_rows_several_chunks_returns_global_indices():
    rows = np.random.default_rng(0).normal(size=(10, 8))
    assert find_nearest_rows(3 * rows[[9, 0, 4]], np.split(rows, [4, 7])).tolist() == [9, 0, 4]


@given(st.integers(2, 50), st.integers(0, 1000))
def test_sample_derangement_any_count_has_no_fixed_point(count, seed):
    permutation = sample_derangement(count, seed)
    assert sorted(permutation) == list(range(count))
    assert (permutation != np.arange(count)).all()
