"""The self-contained directory that stores a trained model."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from lrta.inference.generator import ReportGenerator
from lrta.inference.ood_detector import OutOfDistributionDetector
from lrta.inference.sampling import DecodingConfig
from lrta.inference.schemas import NOTICE
from lrta.models.tagger import Tagger
from lrta.models.vision.backbones import Backbone, load_backbone
from lrta.models.vision.encoders import read_encoder_config
from lrta.registry import get_family
from lrta.settings import PretrainedModelSettings
from lrta.storage.fingerprint import compute_fingerprint, hash_directory
from lrta.storage.io import Location, copy_directory, read_json, write_json
from lrta.storage.layout import (
    ENCODERS,
    FORMAT_VERSION,
    GATE,
    HISTORY,
    MANIFEST,
    TAGGER,
    WRITER,
    read_family_name,
    read_model_manifest,
)
from lrta.text.evidence import map_tags_to_findings

_MIN_VERSION_1_TAG_F1 = 0.8
_MODEL_CARD_TEMPLATE = """\
# {family} report model

{notice}

It drafts the findings and the impression of a chest X-ray study from its images.
It can miss findings, and can state findings that are not there.
It has been validated only on its own training source, and a model can repeat text that it
was trained on: share it on the terms of that data.

{training_metadata}
"""


def write_model(
    model_directory: Path,
    family_name: str,
    components: dict[str, Location],
    ood_detector: OutOfDistributionDetector,
    decoding_config: DecodingConfig,
    training_metadata: dict[str, Any],
) -> None:
    for name, component_directory in components.items():
        copy_directory(component_directory, model_directory / name)
    ood_detector.save(model_directory / GATE)
    manifest = {
        "format_version": FORMAT_VERSION,
        "name": f"lrta-{compute_fingerprint(hash_directory(model_directory), decoding_config)}",
        "family": family_name,
        "decoding": asdict(decoding_config),
        "training": training_metadata,
    }
    write_json(model_directory / MANIFEST, manifest)
    metadata_list = "\n".join(f"- {name.replace('_', ' ')}: {value}" for name, value in training_metadata.items())
    model_card = _MODEL_CARD_TEMPLATE.format(
        family=get_family(family_name).title, notice=NOTICE, training_metadata=metadata_list
    )
    (model_directory / "README.md").write_text(model_card)


def load_tagger(tagger_directory: Path, encoders_directory: Path, backbone: Backbone | None = None) -> Tagger:
    backbone = backbone or load_backbone(PretrainedModelSettings(source=str(encoders_directory / "clip")))
    tagger = Tagger.load(tagger_directory, backbone)
    tagger.allows_bf16 = read_encoder_config(encoders_directory).allows_bf16
    return tagger


def load_generator(model_directory: Path, device: torch.device, backbone: Backbone | None = None) -> ReportGenerator:
    """Pass the model's vision backbone as `backbone` if it is already loaded."""
    manifest = read_model_manifest(model_directory)
    decoding_config = DecodingConfig(**manifest["decoding"])
    components = {
        name: model_directory / name for name in (ENCODERS, TAGGER, WRITER) if (model_directory / name).exists()
    }
    generator = build_generator(
        read_family_name(manifest, model_directory), components, decoding_config, device, backbone
    )
    if generator.tagger and generator.tagger.detectable_findings is None:
        generator.tagger.detectable_findings = _estimate_detectable_findings(model_directory, generator.tagger.tags)
    return generator


def _estimate_detectable_findings(model_directory: Path, tags: list[str]) -> list[str]:
    """A version 1 model recorded only one validation F1 for all tags. Unless it is high, no finding is detectable."""
    history = read_json(model_directory / HISTORY)[TAGGER]
    is_accurate = history["trials"][history["best"]]["tag_f1"] >= _MIN_VERSION_1_TAG_F1
    return sorted(map_tags_to_findings(tags)) if is_accurate else []


def build_generator(
    family_name: str,
    components: dict[str, Path],
    decoding_config: DecodingConfig,
    device: torch.device,
    backbone: Backbone | None = None,
) -> ReportGenerator:
    tagger = None
    if TAGGER in components:
        tagger = load_tagger(components[TAGGER], components[ENCODERS], backbone).to(device)
    return get_family(family_name).load_generator(components[WRITER], tagger, decoding_config, device)
