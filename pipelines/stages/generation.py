"""Generate reports from cached features, for validation and evaluation."""

from collections.abc import Collection, Sequence

import torch

from lrta.data.study import Study
from lrta.inference.generator import GenerationResult, ReportGenerator
from lrta.inference.schemas import GenerationOptions
from lrta.models.vision.feature_cache import FeatureCache
from lrta.utils import split_into_chunks
from pipelines.cluster.streaming import track_progress

_BATCH_STUDIES = 64


def generate_from_cache(
    name: str,
    generator: ReportGenerator,
    cache: FeatureCache,
    studies: Sequence[Study],
    device: torch.device,
    oracle_tags: Sequence[Collection[str]] = (),
    candidate_count: int | None = None,
) -> list[GenerationResult]:
    """The generator receives only the studies' images and indications, and `oracle_tags` if given."""
    batches = split_into_chunks(range(len(studies)), _BATCH_STUDIES)
    batch_results = (
        generator.generate(
            [cache.read_view_pairs(studies[row]).to(device) for row in rows],
            oracle_tags and [oracle_tags[row] for row in rows],
            [
                GenerationOptions.model_construct(candidates=candidate_count, indication=studies[row].indication)
                for row in rows
            ],
        )
        for rows in batches
    )
    return [result for batch in track_progress(name, batch_results, list(map(len, batches))) for result in batch]
