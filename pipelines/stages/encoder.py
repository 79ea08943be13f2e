"""RAD-DINO's pretraining, on a data set's training images and on directories of unlabelled ones."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from lrta.data.dataset import read_dataset
from lrta.data.sources.path_resolver import list_images
from lrta.errors import InputError, format_counts
from lrta.models.pretrained import load_config
from lrta.storage.fingerprint import fingerprint_files
from lrta.storage.io import Location, read_json, write_json
from lrta.storage.layout import ENCODER
from lrta.training.dino_task import IMAGE_LIST_FILE, DinoTask, write_initial_backbone
from pipelines.console import print_status
from pipelines.reporting.text import format_table
from pipelines.run.run_directory import RunDirectory
from pipelines.stages.features import fingerprint_weights
from pipelines.stages.prepare import DatasetRef, check_images
from pipelines.stages.training import train_stage
from pipelines.training.job import read_scores
from pipelines.training.loaders import StreamingCropLoader

_EXCLUDED_COUNTS_FILE = "left_out.json"


def pretrain_encoder(run: RunDirectory, dataset: DatasetRef | None, image_directories: Sequence[Location]) -> Location:
    settings = run.settings
    backbone = settings.encoders.clip
    if not load_config(backbone).model_type.startswith("dinov2"):
        raise InputError(f"encoders.clip: {backbone.name} is not a DINOv2. Name one, such as facebook/dinov2-base.")
    paths = list(dict.fromkeys(path for directory in image_directories for path in list_images(directory)))
    image_list = run.build(
        "images", [dataset and dataset.key, fingerprint_files(paths)], partial(_write_image_list, dataset, paths)
    )
    datasets = [DatasetRef(image_list, image_list.name)]
    run.check_replaceable(ENCODER, [image_list.name])
    image_count = len(read_json(image_list / IMAGE_LIST_FILE))
    print_status(
        f"encoder: {image_count:,} images; left out: {format_counts(read_json(image_list / _EXCLUDED_COUNTS_FILE))}"
    )
    # The KoLeo loss needs a nearest neighbour for each image.
    if min(image_count, *settings.dino.batch_size) < 2 * settings.compute.workers:
        raise InputError("Each worker needs two images in a step. Add images, or raise dino.batch_size.")

    def write_output(directory: Path) -> None:
        torch.manual_seed(settings.seed)
        write_initial_backbone(settings, directory)

    initial_backbone = run.build(
        "dinov2", [settings.encoders.model_dump(), fingerprint_weights(backbone), settings.seed], write_output
    )
    task = partial(DinoTask, settings, image_list, initial_backbone, dataset.directory if dataset else None)
    # The losses are computed over a worker's micro-batch, so the partition of the batch changes the result.
    batch_partition = settings.compute.workers, settings.compute.micro_batch
    inputs = [image_list, initial_backbone, settings.tagger.labels, batch_partition]
    best_weights = train_stage(run, "dino", task, partial(StreamingCropLoader, settings), inputs)
    output = run.publish(ENCODER, {"": best_weights / ENCODER}, datasets)
    scores = read_scores(best_weights)
    names = [name for name in ("probe_auc", "spread", "effective_rank") if name in scores]
    print_status(format_table({name: {"before": scores[f"{name}_before"], "after": scores[name]} for name in names}))
    return output


def _write_image_list(dataset: DatasetRef | None, paths: list[str], directory: Path) -> None:
    studies = read_dataset(dataset.directory) if dataset else []
    images = [(image, study.split) for study in studies for image in study.images]
    held_out_digests = {image.digest for image, split in images if split != "train"}
    paths_by_digest = {image.digest: image.path for image, _ in images if image.digest not in held_out_digests}
    excluded_counts = Counter("validation or test image" for image, _ in images if image.digest in held_out_digests)
    for path, check in check_images(paths).items():
        if check.fault:
            excluded_counts[check.fault] += 1
        elif check.digest in paths_by_digest:
            excluded_counts["repeated image"] += 1
        elif check.digest in held_out_digests:
            excluded_counts["validation or test image"] += 1
        else:
            paths_by_digest[check.digest] = path
    write_json(directory / IMAGE_LIST_FILE, list(paths_by_digest.values()))
    write_json(directory / _EXCLUDED_COUNTS_FILE, excluded_counts)
