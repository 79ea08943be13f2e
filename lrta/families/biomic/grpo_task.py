"""GRPO-style reward training: sample a group of reports per study, and reinforce those with higher rewards."""

import random
from collections.abc import Collection, Sequence
from statistics import fmean

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from lrta.data.study import Study
from lrta.families.biomic.constrained_decoding import generate_sequences
from lrta.families.biomic.model import BiomicModel
from lrta.families.biomic.task import BiomicTask
from lrta.families.biomic.tokenizer import PAD
from lrta.inference.sampling import SampleRequest
from lrta.models.vision.features import ViewPairFeatures
from lrta.settings import Settings
from lrta.storage.io import Location
from lrta.text.labeller import collect_tag_findings, extract_findings
from lrta.text.sections import ReportSections
from lrta.text.similarity import compute_similarity
from lrta.training.targets import get_reference_tags

# A single reference's wording is mostly noise, so a sample is also compared with other studies' reports.
_OTHER_REFERENCE_COUNT = 31
_WRONG_FINDING_PENALTY = 0.1
_REWARD_WEIGHT = 0.5


class GrpoTask(BiomicTask):
    max_zero_stage = 2
    validates_before_training = True

    def __init__(
        self,
        settings: Settings,
        dataset: Location,
        encoders: Location,
        tagger: Location,
        initial_model: Location,
        excluded_study_ids: Collection[str],
    ) -> None:
        super().__init__(
            settings,
            dataset,
            encoders,
            tagger,
            initial_model,
            region_guide=False,
            excluded_study_ids=excluded_study_ids,
        )

    def loss(self, model: BiomicModel, features: ViewPairFeatures, rows: Sequence[int]) -> Tensor:
        group_size = self.settings.reward.group
        tags = [get_reference_tags(self.training[row], self.label_source) for row in rows]
        requests = [
            SampleRequest(pair, row * group_size + sample_index)
            for pair, row in enumerate(rows)
            for sample_index in range(group_size)
        ]
        # Disable dropout, so that the samples are on-policy.
        model.eval()
        samples = [sample for sample, _ in generate_sequences(model, features, tags, requests, self.decoding_config)]
        rewards = torch.tensor(
            [
                self._compute_reward(sample.report, rows[request.pair], tags[request.pair])
                for sample, request in zip(samples, requests, strict=True)
            ]
        )
        rewards = rewards.view(-1, group_size)
        advantages = ((rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-3)).flatten()

        pair_indices = [request.pair for request in requests]
        ids = pad_sequence([torch.tensor(sample.tokens) for sample in samples], True, PAD).to(features.clip.device)
        logits, _ = model(features.select_rows(pair_indices), model.encode_tags(tags)[pair_indices], ids)
        token_mask = ids != PAD
        negative_log_likelihood = cross_entropy(
            logits / self.decoding_config.temperature, ids[token_mask], reduction="none"
        )
        token_advantages = advantages.to(ids.device)[:, None].expand_as(ids)[token_mask]
        policy_loss = (negative_log_likelihood * token_advantages).sum() / group_size
        # Without the supervised loss, the rare sentences that state findings collapse into common phrases.
        return _REWARD_WEIGHT * policy_loss + super().loss(model, features, rows)

    def _compute_reward(self, report: ReportSections, row: int, tags: list[str]) -> float:
        other_count = min(_OTHER_REFERENCE_COUNT, len(self.training))
        other_studies: list[Study] = random.Random(row).sample(self.training, other_count)
        similarity = fmean(compute_similarity(report, study.report) for study in (self.training[row], *other_studies))
        return similarity - _WRONG_FINDING_PENALTY * len(extract_findings(report.text) ^ collect_tag_findings(tags))
