"""Select one of a study's candidate reports locally, by the RRG24 paper's three criteria."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lrta.text.labeller import collect_tag_findings, extract_findings
from lrta.text.quality_rules import QUALITY_RULES
from lrta.text.sections import ReportSections
from lrta.text.similarity import compute_similarity

if TYPE_CHECKING:  # The judge needs only NAME, and its callers need no torch.
    from lrta.inference.sampling import Candidate

NAME = "local"

# One finding outweighs a few violations. Agreement with the other candidates, then log-probability, break ties.
_VIOLATION_WEIGHT = 0.25
_AGREEMENT_WEIGHT = 0.5
_LOG_PROBABILITY_WEIGHT = 0.01


@dataclass(frozen=True)
class CandidateScore:
    supported: frozenset[str]
    unsupported: frozenset[str]
    violation_count: int
    agreement: float
    mean_log_probability: float

    @property
    def score(self) -> float:
        coverage = len(self.supported) - len(self.unsupported)
        text_score = _AGREEMENT_WEIGHT * self.agreement + _LOG_PROBABILITY_WEIGHT * self.mean_log_probability
        return coverage - _VIOLATION_WEIGHT * self.violation_count + text_score

    def __str__(self) -> str:
        supported = ", ".join(sorted(self.supported)) or "none"
        unsupported = ", ".join(sorted(self.unsupported)) or "none"
        return (
            f"Merit {self.score:.2f}. Findings that the tagger or most candidates support: {supported}. "
            f"Unsupported findings: {unsupported}. Faults: {self.violation_count}. "
            f"Agreement with the other candidates: {self.agreement:.2f}."
        )


def score_candidates(candidates: Sequence["Candidate"], tags: Collection[str]) -> list[CandidateScore]:
    """`tags` are the tagger's predictions."""
    finding_sets = [extract_findings(candidate.report.text) for candidate in candidates]
    votes = Counter(finding for findings in finding_sets for finding in findings)
    # Counting every stated finding as coverage would reward the sample that hallucinates most.
    supported = {finding for finding, count in votes.items() if count > len(candidates) / 2}
    supported |= collect_tag_findings(tags)
    scores_by_report: dict[ReportSections, CandidateScore] = {}
    for index, (candidate, findings) in enumerate(zip(candidates, finding_sets, strict=True)):
        report = candidate.report
        # Duplicates share the first one's score, so that rounding in a batch cannot change the selection.
        if report in scores_by_report:
            continue
        violation_count = sum(bool(is_violated(report)) for is_violated in QUALITY_RULES.values())
        violation_count += sum(not section for section in (report.findings, report.impression))
        others = [*candidates[:index], *candidates[index + 1 :]]
        agreement = sum(compute_similarity(report, other.report) for other in others) / max(len(others), 1)
        scores_by_report[report] = CandidateScore(
            findings & supported, findings - supported, violation_count, agreement, candidate.mean_log_probability
        )
    return [scores_by_report[candidate.report] for candidate in candidates]


def select_candidate(candidate_scores: Sequence[CandidateScore]) -> int:
    return max(range(len(candidate_scores)), key=lambda index: candidate_scores[index].score)
