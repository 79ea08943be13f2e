"""Ray Data streams each image through the frozen encoders once."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from os.path import expanduser
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from lrta.data.dataset import read_dataset
from lrta.hardware import has_fast_bf16
from lrta.images.transforms import load_pixels
from lrta.models.vision.encoders import ImageEncoders, read_encoder_config
from lrta.models.vision.feature_cache import IMAGES_PER_SHARD, read_row_locations, write_shard
from lrta.models.vision.features import ImageFeatures
from lrta.settings import PretrainedModelSettings
from lrta.storage.fingerprint import compute_fingerprint, fingerprint_files, get_file_signatures, hash_directory
from lrta.storage.io import Location, ensure_local_path, list_directory, parse_path, resolve_path, write_json
from lrta.utils import split_into_chunks
from pipelines.cluster.nodes import check_shared_output
from pipelines.cluster.streaming import map_chunks_with_model, track_progress
from pipelines.console import print_status
from pipelines.run.run_directory import RunDirectory
from pipelines.stages.prepare import DatasetRef

# Small batches stay in a CPU's cache.
_BATCH_IMAGES = 4


class FeatureRequest(NamedTuple):
    paths: Sequence[str]
    include_tokens: bool  # False omits the patch tokens, which are large and only training and generation read.
    keys: Sequence[str] = ()  # Each image's cache key.


def fingerprint_weights(*models: PretrainedModelSettings | None, files: Collection[str | None] = ()) -> str:
    """Return a fingerprint that changes when the weights at a local or S3 path do."""
    sources = [*(model.source for model in models if model), *files]
    locations = [parse_path(expanduser(source)) for source in sources if source]
    paths: list[Location] = []
    for location in locations:
        if names := sorted(list_directory(location)):
            paths += [location / name for name in names]
        elif location.is_file():
            paths.append(location / "")
    return fingerprint_files(paths)


def build_initial_encoders(run: RunDirectory) -> Location:
    """The recipe's encoders, copied into the run so that workers need no download."""
    settings = run.settings
    encoder_settings = settings.encoders

    def write_output(directory: Path) -> None:
        torch.manual_seed(settings.seed)
        ImageEncoders.build(settings).save(directory)

    weights_key = fingerprint_weights(encoder_settings.clip, encoder_settings.resnet, files=[encoder_settings.rgrg])
    outputs = settings.family, settings.maira.token_side, settings.has_tagger and settings.tagger.trainable_blocks
    inputs = [encoder_settings.model_dump(), weights_key, outputs, settings.compute.precision, settings.seed]
    return run.build("encoders", inputs, write_output)


def cache_features(run: RunDirectory, dataset: DatasetRef, encoders: Location) -> Location:
    """Return the index of the data set's features."""
    if (dataset, encoders) not in run.feature_indexes:
        settings = run.settings
        studies = read_dataset(dataset.directory)
        held_out_paths = [image.path for study in studies if study.split != "train" for image in study.images]
        training_studies = [study for study in studies if study.split == "train"]
        if settings.family == "maira":  # MAIRA trains on every pair of a study's images.
            training_paths = [image.path for study in training_studies for image in study.images]
        else:
            training_paths = [path for study in training_studies for path in study.main_images]
        requests = [
            FeatureRequest(held_out_paths, include_tokens=True),
            FeatureRequest(training_paths, include_tokens=settings.features.mode == "cache"),
        ]
        run.feature_indexes[dataset, encoders] = encode_images(run, encoders, requests)
    return run.feature_indexes[dataset, encoders]


def encode_images(run: RunDirectory, encoders: Location, requests: Sequence[FeatureRequest]) -> Location:
    """Return the index of the features. Cached images are not encoded again, so an interrupted stage resumes."""
    root = resolve_path(run.settings.features.cache) if run.settings.features.cache else run.directory / "stages"
    cache_directory = root / f"features-{hash_directory(ensure_local_path(encoders))[:12]}"
    cache_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The driver cannot query the workers' GPUs for bf16 support.
    use_bf16 = read_encoder_config(encoders).allows_bf16 and (run.plan.device == "cuda" or has_fast_bf16("cpu"))
    requests = [_add_cache_keys(request, use_bf16) for request in requests]
    keys = {path: key for request in reversed(requests) for path, key in zip(request.paths, request.keys, strict=True)}
    index = cache_directory / f"index-{compute_fingerprint(keys)}.json"
    if index.is_file():
        return index
    check_shared_output(cache_directory)
    cached_keys = set(read_row_locations(cache_directory))
    shards = []
    for request in requests:
        missing_paths = [path for path in dict.fromkeys(request.paths) if keys[path] not in cached_keys]
        cached_keys.update(keys[path] for path in missing_paths)
        chunks = split_into_chunks(missing_paths, IMAGES_PER_SHARD)
        shards += [request._replace(paths=chunk, keys=[keys[path] for path in chunk]) for chunk in chunks]
    if sizes := [len(shard.paths) for shard in shards]:
        print_status(f"features: encoding {sum(sizes):,} images")
        results = map_chunks_with_model(partial(_load_shard_encoder, encoders, cache_directory), shards, run.plan)
        list(track_progress("images", results, sizes))
    row_locations = read_row_locations(cache_directory)
    write_json(index, {path: row_locations[key] for path, key in keys.items()})
    return index


def _add_cache_keys(request: FeatureRequest, use_bf16: bool) -> FeatureRequest:
    signatures = get_file_signatures(request.paths)
    keys = [compute_fingerprint(signature, use_bf16, request.include_tokens, length=24) for signature in signatures]
    return request._replace(keys=keys)


def _load_shard_encoder(
    encoders_directory: Location, cache_directory: Location, device: str
) -> Callable[[FeatureRequest], None]:
    encoders = ImageEncoders.load(ensure_local_path(encoders_directory))
    compute_features = encoders.build_inference_function(torch.device(device))
    load_image = partial(load_pixels, encoders.layout.image_size, encoders.layout.fit, None)
    thread_pool = ThreadPoolExecutor(torch.get_num_threads())

    def encode_shard(shard: FeatureRequest) -> None:
        pixels = torch.from_numpy(np.stack(list(thread_pool.map(load_image, shard.paths))))
        features = ImageFeatures.join(compute_features(pixels.split(_BATCH_IMAGES)))
        if not shard.include_tokens:
            features = features._replace(tokens=features.tokens[:, :0])
        write_shard(cache_directory, shard.keys, features)

    return encode_shard
