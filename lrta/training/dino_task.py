"""RAD-DINO: continue DINOv2's pretraining on chest images, and validate it with a linear probe."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch import Tensor

from lrta.data.dataset import read_dataset
from lrta.data.study import Study, StudyImage
from lrta.evaluation.metric import Scores
from lrta.models.dino import DinoModel
from lrta.models.pretrained import load_from_directory, load_pretrained, save_pretrained
from lrta.models.vision.backbones import load_published_normalization
from lrta.settings import Settings
from lrta.storage.io import Location, ensure_local_path, read_json, write_json
from lrta.storage.layout import ENCODER
from lrta.training.tagger_task import compute_mean_auc
from lrta.training.targets import build_tag_matrix, find_frequent_tags, select_label_source
from lrta.training.task import FeatureExtractor, TrainingTask, sample_studies

IMAGE_LIST_FILE = "images.json"
_PROCESSOR_CONFIG_FILE = "preprocessor_config.json"
_VALIDATION_IMAGE_COUNT = 256
_PROBE_INVERSE_REGULARIZATION = 0.003  # scikit-learn's C.


def write_initial_backbone(settings: Settings, directory: Path) -> None:
    overrides = settings.encoders.model_dump(include={"mean", "std"}, exclude_none=True)
    normalisation = load_published_normalization(settings.encoders.clip) | overrides
    save_pretrained(load_pretrained(settings.encoders.clip), directory)
    write_json(directory / _PROCESSOR_CONFIG_FILE, {f"image_{name}": value for name, value in normalisation.items()})


class DinoTask(TrainingTask):
    max_zero_stage = 2
    validates_before_training = True
    updates_frozen_weights = True

    def __init__(
        self, settings: Settings, images: Location, initial_backbone: Location, dataset: Location | None
    ) -> None:
        """The probe learns tags on the data set's training split, and is scored on its validation split."""
        self._settings = settings
        self._initial_backbone = ensure_local_path(initial_backbone)
        self.training = [
            Study(path, path, [StudyImage(path, "frontal")]) for path in read_json(images / IMAGE_LIST_FILE)
        ]
        self.loss_term_counts = [1] * len(self.training)
        self.validation = sample_studies(self.training, _VALIDATION_IMAGE_COUNT)
        self._tags: list[str] = []
        if dataset:
            training = read_dataset(dataset, "train")
            validation = read_dataset(dataset, "validation")
            self._label_source = select_label_source(settings.tagger, training)
            self._tags = find_frequent_tags(settings.tagger, training)
            probe_studies = [
                study
                for split in (training, validation)
                for study in sample_studies(split, settings.dino.probe_studies)
            ]
            self.validation = [
                replace(study, images=[StudyImage(study.main_images[0], "frontal")]) for study in probe_studies
            ]

    def build_model(self, extract_features: FeatureExtractor) -> DinoModel:
        processor_config = read_json(self._initial_backbone / _PROCESSOR_CONFIG_FILE)
        return DinoModel(
            load_from_directory(self._initial_backbone),
            self._settings.dino,
            processor_config["image_mean"],
            processor_config["image_std"],
        )

    def loss(self, model: DinoModel, features: list[Tensor], rows: Sequence[int]) -> Tensor:
        mean_loss: Tensor = model(features)
        return mean_loss * len(rows)

    def on_step_end(self, model: DinoModel, progress: float) -> None:
        # The momentum rises from `teacher_momentum` to 1 on a cosine schedule.
        momentum = 1 - (1 - self._settings.dino.teacher_momentum) * (1 + math.cos(math.pi * progress)) / 2
        model.update_teacher(momentum)

    def predict(self, model: DinoModel, features: list[Tensor], indications: Sequence[str]) -> list[np.ndarray]:
        return list(model.embed(features[0]).float().cpu().numpy())

    def score(self, model: DinoModel, predictions: list[np.ndarray]) -> Scores:
        embeddings = np.stack(predictions)
        scores = compute_collapse_scores(embeddings)
        if self._tags and (auc := self._compute_probe_auc(embeddings)):
            return scores | {"probe_auc": auc, "score": auc}
        return scores | {"score": scores["effective_rank"]}

    def save(self, model: DinoModel, directory: Path) -> None:
        save_pretrained(model.teacher, directory / ENCODER)
        write_json(directory / ENCODER / _PROCESSOR_CONFIG_FILE, model.normalisation)

    def _compute_probe_auc(self, embeddings: np.ndarray) -> float | None:
        from sklearn.linear_model import LogisticRegression

        is_training = np.array([study.split == "train" for study in self.validation])
        targets = build_tag_matrix(self._tags, self.validation, self._label_source)
        has_both_classes = targets[is_training].any(axis=0) & ~targets[is_training].all(axis=0)
        targets = targets[:, has_both_classes]
        scaled = (embeddings - embeddings[is_training].mean(axis=0)) / (embeddings[is_training].std(axis=0) + 1e-6)
        tag_scores = []
        for tag_targets in targets.T:
            probe = LogisticRegression(C=_PROBE_INVERSE_REGULARIZATION, max_iter=300)
            probe.fit(scaled[is_training], tag_targets[is_training])
            tag_scores.append(probe.decision_function(scaled[~is_training]))
        return compute_mean_auc(np.array(tag_scores).T, targets[~is_training])


def compute_collapse_scores(embeddings: np.ndarray) -> Scores:
    """`spread` falls to 0 if all images get one embedding, and `effective_rank` to 1 if they lie on a line."""
    directions = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
    centred = directions - directions.mean(axis=0)
    singular_values = np.linalg.svd(centred, compute_uv=False) + 1e-12
    fractions = singular_values / singular_values.sum()
    return {
        "spread": float(np.linalg.norm(centred, axis=1).mean()),
        "effective_rank": float(np.exp(-(fractions * np.log(fractions)).sum())),
    }
