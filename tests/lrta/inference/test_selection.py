from lrta.inference.sampling import Candidate
from lrta.inference.selection import score_candidates, select_candidate
from lrta.text.sections import ReportSections


def select_index(texts, tags=(), log_probabilities=None):
    log_probabilities = log_probabilities or [-0.5] * len(texts)
    candidates = [
        Candidate(ReportSections(text, "End."), log_probability)
        for text, log_probability in zip(texts, log_probabilities, strict=True)
    ]
    return select_candidate(score_candidates(candidates, tags))


def test_selection_candidate_with_unsupported_findings_is_not_selected():
    assert select_index(["Edema. A nodule. A fracture.", "Edema.", "Clear lungs."], tags=["edema"]) == 1


def test_selection_finding_supported_by_tagger_is_preferred():
    texts = ["Clear lungs.", "Fine.", "A nodule."]
    assert select_index(texts) != select_index(texts, tags=["left lung nodule"]) == 2


def test_selection_finding_in_most_candidates_is_preferred():
    assert select_index(["Clear lungs.", "A nodule.", "One nodule."]) == 1


def test_selection_candidate_with_prior_comparison_is_not_selected():
    assert select_index(["Edema, unchanged since the prior study.", "Edema."]) == 1


def test_selection_equal_findings_prefers_higher_log_probability():
    assert select_index(["Lungs clear the.", "The lungs are clear."], log_probabilities=[-2.0, -0.2]) == 1


def test_selection_equal_findings_prefers_highest_agreement():
    texts = ["Odd words here.", "The lungs look clear today.", "The lungs look clear and dark.", "Lungs look clear."]
    assert select_index(texts, log_probabilities=[-0.1, -0.5, -0.5, -0.5]) == 1
