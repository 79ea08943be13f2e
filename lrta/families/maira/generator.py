"""MAIRA's report generator."""

from collections.abc import Collection, Sequence
from typing import Any

from lrta.families.maira.decoding import generate_candidates
from lrta.families.maira.model import MairaModel
from lrta.inference.generator import ReportGenerator
from lrta.inference.sampling import Candidate, SampleRequest
from lrta.models.vision.features import ViewPairFeatures


class MairaGenerator(ReportGenerator[MairaModel]):
    @property
    def tokenizer(self) -> Any:
        return self.model.chat.tokenizer

    @property
    def reads_indications(self) -> bool:
        return self.model.chat.settings.indication

    def check_context_length(self, study: ViewPairFeatures, indication: str) -> None:
        all_tags = self.tagger.tags if self.tagger else []
        for section in self.model.chat.sections:
            self.model.build_prompt(section, study.unbatch()[0], all_tags, indication, self.config.max_tokens)

    def generate_candidates(
        self,
        pairs: ViewPairFeatures,
        tags: Sequence[Collection[str]],
        indications: Sequence[str],
        requests: Sequence[SampleRequest],
    ) -> list[Candidate]:
        return generate_candidates(self.model, pairs, tags, indications, requests, self.config)
