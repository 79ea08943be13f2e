"""Supervised training of BiomicModel, conditioned on each study's reference tags."""

from collections.abc import Collection, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torch.nn.utils.rnn import pad_sequence

from lrta.data.study import Study
from lrta.families.biomic.generator import BiomicGenerator
from lrta.families.biomic.model import BiomicModel
from lrta.families.biomic.region_attention import SELECTION_POSITIVE_WEIGHT
from lrta.families.biomic.tokenizer import PAD, ReportTokenizer
from lrta.images.regions import find_described_regions
from lrta.models.vision.encoders import RGRG_FILE
from lrta.models.vision.features import ViewPairFeatures
from lrta.models.vision.rgrg import load_selector_weights
from lrta.settings import Settings
from lrta.storage.io import Location, ensure_local_path
from lrta.storage.layout import WRITER
from lrta.text.sections import split_sentences
from lrta.training.generation_task import GenerationTask
from lrta.training.targets import build_target_report, get_reference_tags
from lrta.training.task import FeatureExtractor, sample_studies

_FREQUENCY_SAMPLE_SIZE = 2000


class BiomicTask(GenerationTask):
    """Pretraining (BioMIC-BART), or with `region_guide` fine-tuning (LRTA)."""

    generator_type = BiomicGenerator

    def __init__(
        self,
        settings: Settings,
        dataset: Location,
        encoders: Location,
        tagger: Location,
        initial_model: Location,
        region_guide: bool,
        excluded_study_ids: Collection[str] = (),
    ) -> None:
        super().__init__(settings, dataset, encoders, tagger, excluded_study_ids)
        self._initial_model = ensure_local_path(initial_model)
        self._encoders = ensure_local_path(encoders)
        self._uses_region_attention = region_guide
        tokenizer = ReportTokenizer.load(self._initial_model)
        reports = (build_target_report(study, settings.decoding.clean) for study in self.training)
        self._report_ids = [
            torch.tensor(tokenizer.encode(report)[: self.decoding_config.max_tokens]) for report in reports
        ]
        self.loss_term_counts = [len(ids) for ids in self._report_ids]

    def build_model(self, extract_features: FeatureExtractor) -> BiomicModel:
        model = BiomicModel.load(self._initial_model)
        if self._uses_region_attention and not model.guide:
            region_attention = model.add_region_attention(self.settings.writer.regions, self.settings.writer.fusion)
            if region_attention.has_regions and (self._encoders / RGRG_FILE).exists():
                region_attention.selector.load_state_dict(load_selector_weights(self._encoders / RGRG_FILE))
            else:
                sample = sample_studies(self.training, _FREQUENCY_SAMPLE_SIZE)
                region_attention.initialize_from_data(_build_region_targets(sample).mean(dim=0))
        return model

    def loss(self, model: BiomicModel, features: ViewPairFeatures, rows: Sequence[int]) -> Tensor:
        studies = [self.training[row] for row in rows]
        tag_ids = model.encode_tags([get_reference_tags(study, self.label_source) for study in studies])
        report_ids = pad_sequence([self._report_ids[row] for row in rows], True, PAD).to(tag_ids.device)
        logits, selection_logits = model(features, tag_ids, report_ids)
        loss = cross_entropy(logits, report_ids[report_ids != PAD], reduction="sum")
        if selection_logits is None:
            return loss
        region_targets = _build_region_targets(studies).to(selection_logits.device)
        is_detected = features.boxes.any(dim=2).float()
        positive_weight = region_targets.new_tensor(SELECTION_POSITIVE_WEIGHT)
        selection_loss = binary_cross_entropy_with_logits(
            selection_logits, region_targets, is_detected, pos_weight=positive_weight
        )
        return loss + len(rows) * selection_loss

    def save(self, model: BiomicModel, directory: Path) -> None:
        model.save(directory / WRITER)


def _build_region_targets(studies: Sequence[Study]) -> Tensor:
    """Return (studies, 29): 1 where the report describes the region, else 0."""
    return torch.tensor([find_described_regions(split_sentences(study.report.text)) for study in studies]).float()
