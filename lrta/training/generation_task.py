"""The base of the report generation tasks, which are validated on reports generated from predicted tags."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from lrta.data.dataset import read_dataset
from lrta.evaluation.validation_metrics import Scores, score_reports
from lrta.inference.generator import ReportGenerator
from lrta.inference.model_directory import load_tagger
from lrta.inference.schemas import GenerationOptions
from lrta.models.vision.features import ViewPairFeatures
from lrta.registry import get_family
from lrta.settings import Settings
from lrta.storage.io import Location, ensure_local_path
from lrta.text.sections import ReportSections
from lrta.training.targets import select_label_source
from lrta.training.task import TrainingTask


class GenerationTask(TrainingTask):
    generator_type: type[ReportGenerator]

    def __init__(
        self,
        settings: Settings,
        dataset: Location,
        encoders: Location,
        tagger: Location | None,
        excluded_study_ids: Collection[str] = (),
    ) -> None:
        self.settings = settings
        self.tagger = load_tagger(ensure_local_path(tagger), ensure_local_path(encoders)) if tagger else None
        self._predicted_tags: dict[bytes, list[list[str]]] = {}
        self.training = [study for study in read_dataset(dataset, "train") if study.study_id not in excluded_study_ids]
        self.validation = [
            study for study in read_dataset(dataset, "validation") if study.study_id not in excluded_study_ids
        ]
        self.label_source = select_label_source(settings.tagger, self.training)
        # Appending missing findings as labels would hide a decoder that can no longer generate them.
        self.decoding_config = replace(
            get_family(settings.family).build_decoding_config(settings, self.training),
            samples=0,
            beams=1,
            names_unworded_findings=False,
        )

    def predict(self, model: Any, features: ViewPairFeatures, indications: Sequence[str]) -> list[ReportSections]:
        options = [GenerationOptions.model_construct(indication=indication) for indication in indications]
        generator = self.generator_type(None, model, self.decoding_config)
        results = generator.generate(features.unbatch(), self._predict_tags(features), options)
        return [result.report for result in results]

    def _predict_tags(self, features: ViewPairFeatures) -> list[list[str]] | None:
        """The tagger and its encoders are frozen, so the tags are cached across validations and trials."""
        if self.tagger is None:
            return None
        key = hashlib.sha256(features.clip.cpu().numpy().tobytes()).digest()
        if key not in self._predicted_tags:
            tagger = self.tagger.to(features.clip.device)
            self._predicted_tags[key] = [
                tagger.select_tags(tagger.predict_probabilities(pair)) for pair in features.unbatch()
            ]
        return self._predicted_tags[key]

    def score(self, model: Any, predictions: list[ReportSections]) -> Scores:
        return score_reports(predictions, [study.report for study in self.validation])
