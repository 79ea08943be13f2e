"""Train the region detector on the annotated boxes, which may cover only some regions."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from lrta.data.sources.boxes import REGION_NAMES, RegionBox
from lrta.data.study import Study, StudyImage
from lrta.evaluation.validation_metrics import Scores
from lrta.images.regions import REGIONS
from lrta.models.vision.detector import RegionDetector
from lrta.models.vision.encoders import DETECTOR_FILE
from lrta.models.vision.features import ViewPairFeatures
from lrta.training.task import FeatureExtractor, TrainingTask, sample_studies

_STANDARDIZER_SAMPLE_SIZE = 512

BoxesByImage = dict[str, Tensor]  # (29, 4) by image path, NaN for a missing box.


def group_boxes_by_image(boxes: Iterable[RegionBox]) -> BoxesByImage:
    grouped: BoxesByImage = {}
    for image, region, *coordinates in boxes:
        if image not in grouped:
            grouped[image] = torch.full((len(REGIONS), 4), torch.nan)
        grouped[image][REGION_NAMES.index(region)] = torch.tensor(coordinates)
    return grouped


def compute_mean_iou(predicted: Tensor, targets: Tensor) -> float:
    """Average over the boxes of `targets` that are not NaN. Both inputs are (..., 29, 4)."""
    starts = torch.maximum(predicted[..., :2], targets[..., :2])
    ends = torch.minimum(predicted[..., 2:], targets[..., 2:])
    intersection = (ends - starts).clamp(min=0).prod(dim=-1)
    summed_areas = sum((boxes[..., 2:] - boxes[..., :2]).prod(dim=-1) for boxes in (predicted, targets))
    return float((intersection / (summed_areas - intersection)).nanmean())


def compute_box_scores(detector: RegionDetector, predicted: Tensor, targets: Tensor) -> Scores:
    return {
        "box_iou": compute_mean_iou(predicted, targets),
        "fixed_box_iou": compute_mean_iou(detector.usual.cpu(), targets),
    }


class DetectorTask(TrainingTask):
    def __init__(self, training: list[str], training_boxes: Tensor, validation: BoxesByImage) -> None:
        self.training, self.validation = (
            [Study(path, path, [StudyImage(path, "frontal")]) for path in paths] for paths in (training, validation)
        )
        self._boxes = training_boxes
        self._validation_boxes = validation
        self.loss_term_counts = (~training_boxes.isnan()).sum(dim=(1, 2)).tolist()

    def build_model(self, extract_features: FeatureExtractor) -> RegionDetector:
        tokens = extract_features(sample_studies(self.training, _STANDARDIZER_SAMPLE_SIZE)).tokens[:, 0]
        detector = RegionDetector(tokens.shape[2])
        detector.initialize_from_data(tokens, self._boxes)
        return detector

    def loss(self, model: RegionDetector, features: ViewPairFeatures, rows: Sequence[int]) -> Tensor:
        predicted: Tensor = model(features.tokens[:, 0])
        targets = self._boxes[list(rows)].to(predicted.device)
        return (predicted - targets)[~targets.isnan()].abs().sum()

    def predict(
        self, model: RegionDetector, features: ViewPairFeatures, indications: Sequence[str]
    ) -> list[list[list[float]]]:
        return model.predict_boxes(features.tokens[:, 0]).tolist()

    def score(self, model: RegionDetector, predictions: list[list[list[float]]]) -> Scores:
        targets = torch.stack([self._validation_boxes[study.study_id] for study in self.validation])
        scores = compute_box_scores(model, torch.tensor(predictions), targets)
        return scores | {"score": scores["box_iou"]}

    def save(self, model: RegionDetector, directory: Path) -> None:
        directory.mkdir(exist_ok=True)
        model.save(directory / DETECTOR_FILE)
