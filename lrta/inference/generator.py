"""From image features to a selected report. Validation, evaluation and serving share this code."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain, islice
from typing import Any, Generic, TypeVar

import torch
from torch import nn

from lrta.inference.sampling import Candidate, DecodingConfig, SampleRequest, postprocess_report
from lrta.inference.schemas import MAX_CANDIDATES, GenerationOptions
from lrta.inference.selection import CandidateScore, score_candidates, select_candidate
from lrta.models.tagger import Tagger
from lrta.models.vision.features import ViewPairFeatures
from lrta.text.evidence import fill_emptied_sections, map_tags_to_findings, restrict_to_evidence
from lrta.text.labeller import FINDINGS, collect_tag_findings
from lrta.text.sections import ReportSections

Model = TypeVar("Model", bound=nn.Module)
Regions = dict[int, list[float]]  # The box of each selected region, by region index.


@dataclass(frozen=True)
class GenerationResult:
    tag_probabilities: list[float]
    tags: Collection[str]  # The tags that the model was conditioned on.
    candidates: list[Candidate]
    candidate_scores: list[CandidateScore]
    # One entry for each view pair. Candidate n is generated from pair n modulo the pair count.
    regions: list[Regions]

    @property
    def selected(self) -> int:
        return select_candidate(self.candidate_scores)

    @property
    def report(self) -> ReportSections:
        return self.candidates[self.selected].report

    def without_samples(self) -> "GenerationResult":
        greedy_candidates = self.candidates[: len(self.regions)]
        return replace(
            self, candidates=greedy_candidates, candidate_scores=score_candidates(greedy_candidates, self.tags)
        )


@dataclass
class ReportGenerator(ABC, Generic[Model]):
    """Tagging, evidence filtering and candidate selection. Each family's subclass supplies the decoding."""

    tagger: Tagger | None
    model: Model
    config: DecodingConfig

    @abstractmethod
    def generate_candidates(
        self,
        pairs: ViewPairFeatures,
        tags: Sequence[Collection[str]],
        indications: Sequence[str],
        requests: Sequence[SampleRequest],
    ) -> list[Candidate]:
        """One candidate for each request. `tags` and `indications` have one entry for each row of `pairs`."""

    @property
    @abstractmethod
    def tokenizer(self) -> Any:
        """The model's Hugging Face tokenizer."""

    @property
    def reads_indications(self) -> bool:
        return False

    def check_context_length(self, study: ViewPairFeatures, indication: str) -> None:
        """Raise InputError if the study could exceed the model's context, before it can fail a whole batch."""

    def select_regions(self, study: ViewPairFeatures) -> list[Regions]:
        """The regions that the model attends to, for each view pair of the study."""
        return [{} for _ in study.clip]

    @torch.no_grad()
    def generate(
        self,
        studies: Sequence[ViewPairFeatures],
        given_tags: Sequence[Collection[str]] | None = None,
        options: Sequence[GenerationOptions] | None = None,
    ) -> list[GenerationResult]:
        """Each study gets one greedy candidate for each of its view pairs, then the sampled candidates."""
        options = options or [GenerationOptions()] * len(studies)
        probabilities: list[list[float]] = [[] for _ in studies]
        tags = given_tags or [[] for _ in studies]
        if self.tagger:
            probability_tensors = list(map(self.tagger.predict_probabilities, studies))
            probabilities = [tensor.tolist() for tensor in probability_tensors]
            tags = given_tags or list(map(self.tagger.select_tags, probability_tensors))

        pair_counts = [len(study.clip) for study in studies]
        study_indices = [index for index, pair_count in enumerate(pair_counts) for _ in range(pair_count)]
        first_pair_indices = accumulate(pair_counts, initial=0)
        requests = list(map(self._build_requests, first_pair_indices, pair_counts, options))
        all_candidates = iter(
            self.generate_candidates(
                ViewPairFeatures.join(studies),
                [tags[index] for index in study_indices],
                [options[index].indication for index in study_indices],
                list(chain.from_iterable(requests)),
            )
        )

        results = []
        for index, study in enumerate(studies):
            raw_candidates = islice(all_candidates, len(requests[index]))
            candidates = [self._apply_evidence(candidate, tags[index]) for candidate in raw_candidates]
            scores = score_candidates(candidates, tags[index])
            regions = self.select_regions(study)
            results.append(GenerationResult(probabilities[index], tags[index], candidates, scores, regions))
        return results

    def list_unassessed_findings(self, tags: Collection[str]) -> list[str]:
        """The findings that the tagger cannot detect, other than those of a study's `tags`."""
        if self.tagger is None:
            return []
        known_findings = map_tags_to_findings([*FINDINGS, *self.tagger.tags])
        return sorted(known_findings - set(self.tagger.detectable_findings or ()) - map_tags_to_findings(tags))

    def _apply_evidence(self, candidate: Candidate, tags: Collection[str]) -> Candidate:
        if self.tagger is None or not self.config.clean:
            return candidate
        original = candidate.report
        report = restrict_to_evidence(original, tags, self.tagger.detectable_findings or ())
        report = postprocess_report(report, collect_tag_findings(tags), self.config)
        return replace(candidate, report=fill_emptied_sections(report, original, tags))

    def _build_requests(
        self, first_pair_index: int, pair_count: int, options: GenerationOptions
    ) -> list[SampleRequest]:
        candidate_count = options.candidates or pair_count + self.config.samples
        first_seed = options.seed * MAX_CANDIDATES
        greedy_seeds = [None] * pair_count
        sample_seeds = range(first_seed, first_seed + candidate_count)
        seeds = [*greedy_seeds, *sample_seeds][:candidate_count]
        return [SampleRequest(first_pair_index + index % pair_count, seed) for index, seed in enumerate(seeds)]
