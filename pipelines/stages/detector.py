"""Train the region detector where there are boxes, and add it to the encoders."""

import shutil
from functools import partial
from pathlib import Path

import torch

from lrta.data.dataset import read_dataset, read_dataset_boxes
from lrta.data.sources.boxes import BOX_TABLE, read_box_table
from lrta.data.splits import split_image_paths
from lrta.data.study import SPLITS
from lrta.errors import InputError
from lrta.models.vision.detector import RegionDetector
from lrta.models.vision.encoders import DETECTOR_FILE, ImageEncoders
from lrta.models.vision.feature_cache import FeatureCache
from lrta.storage.fingerprint import compute_fingerprint, fingerprint_files
from lrta.storage.io import Location, copy_directory, ensure_local_path, read_json, resolve_path, write_json
from lrta.training.detector_task import BoxesByImage, DetectorTask, compute_box_scores, group_boxes_by_image
from lrta.utils import split_into_chunks
from pipelines.console import print_status
from pipelines.run.run_directory import RunDirectory
from pipelines.stages.features import FeatureRequest, encode_images
from pipelines.stages.prepare import DatasetRef
from pipelines.stages.training import train_stage
from pipelines.training.loaders import CachedFeatureLoader

_TEST_SCORES = "test_scores.json"


def add_detector(run: RunDirectory, dataset: DatasetRef, encoders: Location) -> Location:
    """Without box annotations, return `encoders` unchanged. They then use the atlas regions."""
    settings = run.settings
    supports_detector = settings.family == "lrta" and settings.encoders.fit == "stretch" and not settings.encoders.rgrg
    if not (supports_detector and settings.detector.epochs and (splits := _read_boxes_by_split(run, dataset))):
        return encoders
    training_boxes, validation_boxes, test_boxes = splits
    paths = [*training_boxes, *validation_boxes, *test_boxes]
    backbone_encoders = run.build("detector-input", [encoders], partial(_write_backbone_encoders, encoders))
    index = encode_images(run, backbone_encoders, [FeatureRequest(paths, True)])
    boxes = torch.stack([*training_boxes.values(), *validation_boxes.values(), *test_boxes.values()])
    task = partial(DetectorTask, list(training_boxes), boxes[: len(training_boxes)], validation_boxes)
    inputs = [
        backbone_encoders,
        fingerprint_files(paths),
        len(training_boxes),
        compute_fingerprint(boxes.numpy().tobytes().hex()),
    ]
    best_weights = train_stage(run, "detector", task, partial(CachedFeatureLoader, index), inputs)
    if not (best_weights / _TEST_SCORES).exists():
        detector = RegionDetector.load(ensure_local_path(best_weights / DETECTOR_FILE))
        write_json(best_weights / _TEST_SCORES, _score_detector(detector, FeatureCache(index), test_boxes))
    scores = read_json(best_weights / _TEST_SCORES)
    print_status(
        f"detector: IoU {scores['box_iou']:.3f} on {len(test_boxes):,} test images, "
        f"where the mean training box gets {scores['fixed_box_iou']:.3f}"
    )

    def write_output(directory: Path) -> None:
        copy_directory(encoders, directory)
        shutil.copy(ensure_local_path(best_weights / DETECTOR_FILE), directory)

    return run.build("encoders", [encoders, best_weights], write_output)


def _read_boxes_by_split(run: RunDirectory, dataset: DatasetRef) -> list[BoxesByImage]:
    source = resolve_path(run.settings.detector.boxes) if run.settings.detector.boxes else dataset.directory
    splits: dict[str, str | None]
    if run.settings.detector.boxes:
        table = source / BOX_TABLE if source.is_dir() else source
        boxes = group_boxes_by_image(read_box_table(table))
        splits = dict(split_image_paths(boxes, table.parent))
    elif boxes := group_boxes_by_image(read_dataset_boxes(dataset.directory)):
        splits = {image.path: study.split for study in read_dataset(dataset.directory) for image in study.images}
    else:
        return []
    boxes_by_split = [
        {path: image_boxes for path, image_boxes in boxes.items() if splits[path] == split} for split in SPLITS
    ]
    if min(map(len, boxes_by_split)) < 2:
        raise InputError(f"{source}: too few images have boxes. Add some, or set detector.epochs=0.")
    return boxes_by_split


def _write_backbone_encoders(encoders: Location, directory: Path) -> None:
    full_encoders = ImageEncoders.load(ensure_local_path(encoders))
    config = full_encoders.layout.model_copy(update={"token_side": RegionDetector.SIDE, "last_blocks": 0})
    ImageEncoders(full_encoders.clip, None, None, config).save(directory)


@torch.no_grad()
def _score_detector(detector: RegionDetector, cache: FeatureCache, boxes: BoxesByImage) -> dict[str, float]:
    predicted_boxes = [
        detector.predict_boxes(cache.read_field("tokens", paths)) for paths in split_into_chunks(list(boxes), 256)
    ]
    return compute_box_scores(detector, torch.cat(predicted_boxes), torch.stack(list(boxes.values())))
