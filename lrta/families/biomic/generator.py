"""LRTA's report generator."""

from collections.abc import Collection, Sequence
from itertools import compress

from tokenizers import Tokenizer

from lrta.families.biomic.constrained_decoding import generate_candidates
from lrta.families.biomic.model import BiomicModel
from lrta.inference.generator import Regions, ReportGenerator
from lrta.inference.sampling import Candidate, SampleRequest
from lrta.models.vision.features import ViewPairFeatures


class BiomicGenerator(ReportGenerator[BiomicModel]):
    @property
    def tokenizer(self) -> Tokenizer:
        return self.model.vocabulary.tokenizer

    def generate_candidates(
        self,
        pairs: ViewPairFeatures,
        tags: Sequence[Collection[str]],
        indications: Sequence[str],
        requests: Sequence[SampleRequest],
    ) -> list[Candidate]:
        return generate_candidates(self.model, pairs, tags, requests, self.config)

    def select_regions(self, study: ViewPairFeatures) -> list[Regions]:
        region_attention = self.model.guide
        if not (region_attention and region_attention.has_regions):
            return super().select_regions(study)
        masks = region_attention.select_regions(study)[1].tolist()
        return [dict(compress(enumerate(boxes), mask)) for mask, boxes in zip(masks, study.boxes.tolist(), strict=True)]
