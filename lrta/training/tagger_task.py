"""Train the tagger, and set its calibration and thresholds on validation data."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from lrta.data.dataset import read_dataset
from lrta.evaluation.clinical_metrics import compute_micro_f1
from lrta.evaluation.validation_metrics import Scores
from lrta.models.tagger import Tagger
from lrta.models.vision.encoders import ImageEncoders
from lrta.models.vision.features import ViewPairFeatures
from lrta.settings import Settings
from lrta.storage.io import Location, ensure_local_path
from lrta.storage.layout import TAGGER
from lrta.text.evidence import map_tags_to_findings
from lrta.training.targets import build_tag_matrix, find_frequent_tags, select_label_source
from lrta.training.task import FeatureExtractor, TrainingTask, sample_studies

_STANDARDIZER_SAMPLE_SIZE = 512
_MIN_DETECTED_CASES = 3
_MIN_YOUDEN_INDEX = 0.2  # Sensitivity minus the false positive rate; 0 for a random classifier.


def select_threshold(probabilities: np.ndarray, targets: np.ndarray) -> float:
    """Select the shared threshold with the best micro F1. Per-tag thresholds would overfit on rare tags."""
    thresholds = np.linspace(0.02, 0.98, 49)
    scores = np.array([compute_micro_f1(probabilities >= threshold, targets) for threshold in thresholds])
    # Smoothing prefers the middle of a plateau to an isolated peak.
    smoothed = np.convolve(scores, [1, 2, 3, 2, 1], mode="same")
    plateau = thresholds[np.isclose(smoothed, smoothed.max())]
    return float(plateau[len(plateau) // 2])


def fit_calibration(logits: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    """Platt scaling, shared by all tags."""
    from sklearn.linear_model import LogisticRegression

    if targets.all() or not targets.any():
        return 1.0, 0.0
    regression = LogisticRegression().fit(logits.reshape(-1, 1), targets.ravel())
    slope = float(regression.coef_.item())
    # A negative slope would invert a tagger that is worse than random.
    return (slope, float(regression.intercept_.item())) if slope > 0 else (1.0, 0.0)


def compute_mean_auc(scores: np.ndarray, targets: np.ndarray) -> float | None:
    """Average over the tags with both positive and negative studies. Both inputs are (studies, tags)."""
    from sklearn.metrics import roc_auc_score

    has_both_classes = targets.any(axis=0) & ~targets.all(axis=0)
    return (
        float(roc_auc_score(targets[:, has_both_classes], scores[:, has_both_classes]))
        if has_both_classes.any()
        else None
    )


def find_detectable_findings(tags: Sequence[str], predicted: np.ndarray, targets: np.ndarray) -> list[str]:
    """`predicted` and `targets` are (studies, tags) booleans. A finding's tags, such as left and right, are merged."""
    detectable = []
    for finding in sorted(map_tags_to_findings(tags)):
        columns = [finding in map_tags_to_findings([tag]) for tag in tags]
        is_predicted = predicted[:, columns].any(axis=1)
        is_case = targets[:, columns].any(axis=1)
        detected_count = (is_predicted & is_case).sum()
        sensitivity = detected_count / max(is_case.sum(), 1)
        false_positive_rate = (is_predicted & ~is_case).sum() / max((~is_case).sum(), 1)
        if detected_count >= _MIN_DETECTED_CASES and sensitivity - false_positive_rate >= _MIN_YOUDEN_INDEX:
            detectable.append(finding)
    return detectable


class TaggerTask(TrainingTask):
    def __init__(
        self, settings: Settings, dataset: Location, encoders: Location, initial_tagger: Location | None = None
    ) -> None:
        """`initial_tagger` is the directory of a trained tagger to continue from."""
        self._settings = settings
        self._encoders = ImageEncoders.load(ensure_local_path(encoders))
        self._initial_tagger = (
            Tagger.load(ensure_local_path(initial_tagger), self._encoders.clip) if initial_tagger else None
        )
        self.training = read_dataset(dataset, "train")
        self.validation = read_dataset(dataset, "validation")
        self._label_source = select_label_source(settings.tagger, self.training)
        initial_tags = self._initial_tagger.tags if self._initial_tagger else []
        self._tags = list(dict.fromkeys(initial_tags + find_frequent_tags(settings.tagger, self.training)))
        self._targets = torch.from_numpy(build_tag_matrix(self._tags, self.training, self._label_source)).float()
        self.loss_term_counts = [len(self._tags)] * len(self.training)

    def build_model(self, extract_features: FeatureExtractor) -> Tagger:
        sample = extract_features(sample_studies(self.training, _STANDARDIZER_SAMPLE_SIZE, self._settings.seed))
        self._encoders.configure_attention(sample.clip.device)
        blocks = self._encoders.clip.last_blocks(self._encoders.layout.last_blocks)
        tagger = Tagger(self._tags, self._encoders.dims, blocks, self._settings.tagger.dropout)
        tagger.initialize_from_data(sample, self._targets.mean(dim=0))
        if self._initial_tagger:
            tagger.load_previous_weights(self._initial_tagger)
        return tagger

    def loss(self, model: Tagger, features: ViewPairFeatures, rows: Sequence[int]) -> Tensor:
        logits = model(features)
        targets = self._targets[list(rows)].to(logits.device).expand_as(logits)
        return binary_cross_entropy_with_logits(logits, targets, reduction="sum") / len(logits)

    def predict(self, model: Tagger, features: ViewPairFeatures, indications: Sequence[str]) -> list[list[list[float]]]:
        logits: list[list[list[float]]] = model(features).transpose(0, 1).tolist()
        return logits

    def score(self, model: Tagger, predictions: list[list[list[float]]]) -> Scores:
        from scipy.special import expit
        from sklearn.metrics import average_precision_score

        member_logits = np.array(predictions)  # (studies, members, tags)
        targets = build_tag_matrix(self._tags, self.validation, self._label_source)
        slope, offset = fit_calibration(member_logits.mean(axis=1), targets)
        probabilities = expit(slope * member_logits.mean(axis=1) + offset)
        threshold = select_threshold(probabilities, targets)
        model.calibration.copy_(torch.tensor([slope, offset]))
        model.thresholds.fill_(threshold)
        model.detectable_findings = find_detectable_findings(self._tags, probabilities >= threshold, targets)
        scores = {
            "tag_f1": compute_micro_f1(probabilities >= threshold, targets),
            "tag_threshold": threshold,
            "tag_mean_auc": compute_mean_auc(probabilities, targets),
            **{
                f"member_{index}_mean_auc": compute_mean_auc(member_logits[:, index], targets)
                for index in range(member_logits.shape[1])
            },
            # Average precision needs no threshold, so it has less variance than F1 on a small split.
            "score": float(average_precision_score(targets.ravel(), probabilities.ravel())),
        }
        return {name: value for name, value in scores.items() if value is not None}

    def save(self, model: Tagger, directory: Path) -> None:
        model.save(directory / TAGGER)
