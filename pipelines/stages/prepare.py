"""Convert a source to a data set. Ray Data opens every image once, to validate it and detect its view."""

from collections.abc import Sequence
from dataclasses import dataclass

from lrta.data.dataset import (
    STUDIES,
    UNPACKED,
    fingerprint_images,
    fingerprint_source,
    fingerprint_studies,
    is_dataset,
    read_dataset,
    read_studies,
    read_summary,
    write_dataset,
)
from lrta.data.sources import SourceOptions, read_boxes
from lrta.data.study import SPLITS, Study
from lrta.data.summary import format_summary
from lrta.data.validation import ImageValidationResult, check_drop_fraction, check_image, filter_studies
from lrta.errors import InputError
from lrta.storage.io import Location
from lrta.utils import split_into_chunks
from pipelines.cluster.nodes import check_shared_images, check_shared_locations
from pipelines.cluster.streaming import map_chunks, track_progress
from pipelines.console import print_status
from pipelines.run.run_directory import RunDirectory

_CHUNK_IMAGES = 128


@dataclass(frozen=True)
class DatasetRef:
    directory: Location
    key: str  # Changes with the studies and with their image files.


def prepare_dataset(
    studies: list[Study], sources: Sequence[Location], directory: Location, source_key: str, partial: bool = False
) -> None:
    paths = list(dict.fromkeys(image.path for study in studies for image in study.images))
    filter_result = filter_studies(studies, check_images(paths))
    check_drop_fraction(studies, filter_result, partial)
    write_dataset(directory, filter_result, read_boxes(sources, filter_result.valid_studies), source_key)


def prepare_for_run(run: RunDirectory, source: Location, required_splits: Sequence[str] = SPLITS) -> DatasetRef:
    directory = source
    if not is_dataset(source):
        studies = read_studies([source], SourceOptions(unpack_to=run.directory / UNPACKED))
        key = fingerprint_source(studies, [source])
        directory = run.build(
            "dataset", [key], lambda temporary_path: prepare_dataset(studies, [source], temporary_path, key)
        )
    summary = read_summary(directory)
    print_status(format_summary(summary))
    for split in required_splits:
        min_study_count = max(2, run.settings.compute.workers) if split == "train" else 2
        if summary["splits"][split] < min_study_count:
            raise InputError(f"{source}: too few usable studies in the {split} split. Add some, or change the split.")
    return open_dataset(run, directory)


def open_dataset(run: RunDirectory, directory: Location) -> DatasetRef:
    studies = read_dataset(directory)
    check_shared_locations([directory / STUDIES])
    check_shared_images([study.images[0].path for study in studies])
    dataset = DatasetRef(directory, fingerprint_studies(studies))
    # Copying or touching a file changes its key too, so compare the contents. The run caches a passed check.
    if read_summary(directory).get("images_key") != fingerprint_images(studies):
        run.build("image-check", [dataset.key], lambda _: _check_images_unchanged(directory, studies))
    return dataset


def _check_images_unchanged(dataset_directory: Location, studies: list[Study]) -> None:
    expected_digests = {image.path: image.digest for study in studies for image in study.images}
    checks = check_images(list(expected_digests))
    invalid_paths = [path for path, check in checks.items() if check.digest != expected_digests[path]]
    if invalid_paths:
        missing_count = sum(checks[path].fault == "image file not found" for path in invalid_paths)
        raise InputError(
            f"{dataset_directory}: since it was prepared, {missing_count:,} of its images are missing and "
            f"{len(invalid_paths) - missing_count:,} have changed. The first is {invalid_paths[0]}. Restore them, or "
            "prepare the source again and name it with --data."
        )


def check_images(paths: Sequence[str]) -> dict[str, ImageValidationResult]:
    check_shared_images(paths)
    chunks = split_into_chunks(paths, _CHUNK_IMAGES)
    results = track_progress("images", map_chunks(_check_chunk, chunks), list(map(len, chunks)))
    return dict(zip(paths, (check for chunk in results for check in chunk), strict=True))


def _check_chunk(paths: Sequence[str]) -> list[ImageValidationResult]:
    return list(map(check_image, paths))
