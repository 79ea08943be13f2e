"""RGRG's Faster R-CNN for the 29 regions, its selector, and their published checkpoint."""

from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torchvision.models import resnet50
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.rpn import AnchorGenerator
from torchvision.ops import MultiScaleRoIAlign

from lrta.images.regions import REGIONS
from lrta.models.pretrained import filter_by_prefix, load_state_dict_strict, read_checkpoint

FEATURE_DIM = 1024
_IMAGE_SIZE, _MEAN, _STD = 512, 0.471, 0.302
_ANCHOR_SIZES = (20, 40, 60, 80, 100, 120, 140, 160, 180, 300)
_ANCHOR_RATIOS = (0.2, 0.25, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.3, 1.5, 2.1, 2.6, 3.0, 5.0, 8.0)


def build_region_selector(feature_dim: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(feature_dim, 512), nn.ReLU(), nn.Linear(512, 128), nn.ReLU(), nn.Linear(128, 1))


class RgrgDetector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        resnet = resnet50()
        resnet.conv1 = nn.Conv2d(1, 64, kernel_size=7, stride=2, padding=3, bias=False)
        backbone = nn.Sequential(*list(resnet.children())[:-2])
        backbone.out_channels = resnet.fc.in_features
        self.detector = FasterRCNN(
            backbone,
            num_classes=1 + len(REGIONS),
            rpn_anchor_generator=AnchorGenerator((_ANCHOR_SIZES,), (_ANCHOR_RATIOS,)),
            box_roi_pool=MultiScaleRoIAlign(["0"], output_size=8, sampling_ratio=2),
        )
        self.detector.roi_heads.dim_reduction = nn.Linear(resnet.fc.in_features, FEATURE_DIM)
        self.selector = build_region_selector(FEATURE_DIM)  # Initialises the selector of `RegionAttention`.

    @classmethod
    def load(cls, path: Path) -> Self:
        network = cls()
        load_state_dict_strict(network, load_file(path), path)
        return network.eval()

    def save(self, path: Path) -> None:
        save_file(self.state_dict(), path)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Detect each region's best box.

        pixels: (images, size, size) in 0 to 1
        Returns (images, 29, 1024) features and (images, 29, 4) boxes, both zero for an undetected region.
        """
        grey = (interpolate(pixels[:, None], size=_IMAGE_SIZE, mode="bilinear", antialias=True) - _MEAN) / _STD
        images = ImageList(grey, [(_IMAGE_SIZE, _IMAGE_SIZE)] * len(grey))
        feature_maps = {"0": self.detector.backbone(grey)}
        proposals, _ = self.detector.rpn(images, feature_maps)
        # One image at a time: a thousand pooled proposals take half a gigabyte.
        detections = [
            self._select_best_boxes({"0": feature_map[None]}, boxes)
            for feature_map, boxes in zip(feature_maps["0"], proposals, strict=True)
        ]
        features, boxes = map(torch.stack, zip(*detections, strict=True))
        return features, boxes

    def _select_best_boxes(self, feature_maps: dict[str, Tensor], proposals: Tensor) -> tuple[Tensor, Tensor]:
        heads = self.detector.roi_heads
        pooled = heads.box_roi_pool(feature_maps, [proposals], [(_IMAGE_SIZE, _IMAGE_SIZE)])
        logits, offsets = heads.box_predictor(heads.box_head(pooled))
        scores = logits.float().softmax(dim=1)[:, 1:]
        # A proposal is assigned only to its highest-scoring region.
        assignments = nn.functional.one_hot(scores.argmax(dim=1), len(REGIONS))
        best_indices = (scores * assignments).argmax(dim=0)
        is_detected = assignments.any(dim=0)[:, None]
        boxes = heads.box_coder.decode(offsets[best_indices].float(), [proposals[best_indices]])[:, 1:].diagonal().T
        features = heads.dim_reduction(pooled[best_indices].mean(dim=(2, 3)))
        return features * is_detected, (boxes / _IMAGE_SIZE).clamp(0, 1) * is_detected


def load_selector_weights(path: Path) -> dict[str, Tensor]:
    return filter_by_prefix("selector.", load_file(path))


def load_published_checkpoint(path: Path) -> RgrgDetector:
    """Load the detector and the selector. The checkpoint's language model and abnormality head are ignored."""
    network = RgrgDetector()
    weights = read_checkpoint(path).get("model", {})
    detector_weights = filter_by_prefix("object_detector.", weights)
    for kind in ("weight", "bias"):
        if (legacy_key := f"rpn.head.conv.{kind}") in detector_weights:  # The key in older torchvision versions.
            detector_weights[f"rpn.head.conv.0.0.{kind}"] = detector_weights.pop(legacy_key)
    load_state_dict_strict(network.detector, detector_weights, path)
    load_state_dict_strict(
        network.selector, filter_by_prefix("binary_classifier_region_selection.classifier.", weights), path
    )
    return network.eval()
