"""Evaluation protocols: which text is compared, and how it is tokenized."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

from lrta.evaluation import r2gen_protocol
from lrta.evaluation.clinical_metrics import (
    compute_findings_metrics,
    compute_source_tag_metrics,
    compute_violation_rates,
)
from lrta.evaluation.metric import CorpusMetric, Metrics, build_mean_metric
from lrta.evaluation.optional_metrics import OptionalMetrics
from lrta.evaluation.text_metrics import compute_bleu_metrics, compute_text_metrics
from lrta.evaluation.validation_metrics import compute_basic_metrics
from lrta.text.sections import ReportSections, split_words

Protocol = Literal["whole", "r2gen", "rrg24"]
SECTIONS = ("findings", "impression")
LABELLER_DESCRIPTION = (
    "lrta's rule-based labeller; micro-averaged over 14 findings unless named macro; uncertain counts as present"
)
_WORDS_AND_PUNCTUATION = re.compile(r"\w+|[^\w\s]+")

_ComputeMetrics = Callable[[Sequence[ReportSections], Sequence[ReportSections]], Metrics]


@dataclass
class Scorer:
    references: Sequence[ReportSections]
    protocol: Protocol = "whole"
    optional_metrics: OptionalMetrics = field(default_factory=OptionalMetrics)
    tags: Sequence[Collection[str]] | None = None  # The source's own tags, for each reference.
    training_reports: Sequence[ReportSections] = ()  # The r2gen protocol builds its vocabulary from these.

    def compute_metrics(self, predictions: Sequence[ReportSections]) -> Metrics:
        if self.protocol == "r2gen":
            return self._compute_r2gen_metrics([ReportSections(report.findings) for report in predictions])
        compute_base_metrics = _compute_rrg24_metrics if self.protocol == "rrg24" else compute_basic_metrics
        metrics = compute_base_metrics(predictions, self.references)
        metrics |= self._compute_optional_metrics(predictions, self.references)
        if self.tags:
            metrics |= compute_source_tag_metrics(predictions, self.tags)
        for section in SECTIONS:
            metrics |= self._compute_section_metrics(section, predictions, compute_base_metrics)
        return metrics | compute_violation_rates(predictions)

    def _compute_section_metrics(
        self, section: str, predictions: Sequence[ReportSections], compute_base_metrics: _ComputeMetrics
    ) -> Metrics:
        """Score `section` alone, on the studies whose reference contains it."""
        indices = [index for index, report in enumerate(self.references) if split_words(getattr(report, section))]
        if not indices:
            return {}
        section_predictions = [ReportSections(getattr(predictions[index], section)) for index in indices]
        section_references = [ReportSections(getattr(self.references[index], section)) for index in indices]
        metrics = compute_base_metrics(section_predictions, section_references)
        if self.protocol == "rrg24":
            metrics |= self._compute_optional_metrics(section_predictions, section_references)
        section_metrics: Metrics = {}
        for name, metric in metrics.items():
            if isinstance(metric, CorpusMetric):
                metric = metric.expand_to_studies(indices, len(predictions))
            section_metrics[f"{section}_section_{name}"] = metric
        return section_metrics

    def _compute_r2gen_metrics(self, predictions: Sequence[ReportSections]) -> Metrics:
        predicted_words = [r2gen_protocol.tokenize_report(report.findings) for report in predictions]
        reference_words = r2gen_protocol.tokenize_references(
            [report.findings for report in self.references], [report.findings for report in self.training_reports]
        )
        clinical_metrics = compute_findings_metrics(predictions, self.references) | compute_violation_rates(predictions)
        metrics = compute_text_metrics(predicted_words, reference_words)
        metrics |= self.optional_metrics.compute_metrics(
            [" ".join(words) for words in predicted_words], [" ".join(words) for words in reference_words]
        )
        return metrics | clinical_metrics

    def _compute_optional_metrics(
        self, predictions: Sequence[ReportSections], references: Sequence[ReportSections]
    ) -> Metrics:
        return self.optional_metrics.compute_metrics(
            [report.text for report in predictions], [report.text for report in references]
        )


def _compute_rrg24_metrics(predictions: Sequence[ReportSections], references: Sequence[ReportSections]) -> Metrics:
    """Score as ViLMedic does the challenge's baseline: BLEU on words and punctuation, and a stemmed ROUGE-L F1."""
    from rouge_score.rouge_scorer import RougeScorer

    predicted_texts = [f"{report.findings} {report.impression}".lower() for report in predictions]
    reference_texts = [f"{report.findings} {report.impression}".lower() for report in references]
    rouge = RougeScorer(["rougeL"], use_stemmer=True)
    bleu_metrics = compute_bleu_metrics(
        [_WORDS_AND_PUNCTUATION.findall(text) for text in predicted_texts],
        [_WORDS_AND_PUNCTUATION.findall(text) for text in reference_texts],
    )
    rouge_scores = [
        rouge.score(reference, prediction)["rougeL"].fmeasure
        for reference, prediction in zip(reference_texts, predicted_texts, strict=True)
    ]
    return {
        **bleu_metrics,
        "rouge_l": build_mean_metric(rouge_scores),
        "distinct_reports": len(set(predicted_texts)) / len(predicted_texts),
        **compute_findings_metrics(predictions, references),
    }
