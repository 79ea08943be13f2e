"""The inference entry point: generates a report from a study's images."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle
from typing import Self

import numpy as np
import torch
from pydantic import ValidationError

from lrta.data.study import MAX_IMAGES_PER_STUDY
from lrta.errors import InputError
from lrta.images.io import ImageBytes, ImageInput, open_image
from lrta.images.pairing import list_view_pairs
from lrta.images.regions import REGIONS
from lrta.images.views import View, assign_views, compute_frontal_score
from lrta.inference import selection
from lrta.inference.generator import GenerationResult, ReportGenerator
from lrta.inference.judge import Judge
from lrta.inference.model_directory import load_generator
from lrta.inference.model_uri import fetch_model
from lrta.inference.ood_detector import OutOfDistributionDetector
from lrta.inference.schemas import CandidateReport, GenerationOptions, RegionPrediction, Report, Section, TagPrediction
from lrta.models.vision.encoders import ImageEncoders
from lrta.models.vision.features import ImageFeatures, ViewPairFeatures, build_view_pairs
from lrta.storage.layout import ENCODERS, GATE, read_model_manifest


@dataclass(frozen=True)
class StudyInput:
    """A study whose images are already decoded, so that an invalid file cannot fail its batch."""

    names: list[str]
    pixels: np.ndarray  # (images, size, size)
    relative_sizes: list[tuple[float, float]]  # Each image's width and height, as fractions of `size`.
    views: list[View]
    pairs: list[tuple[int, int]]
    choices: GenerationOptions = field(default_factory=GenerationOptions)


@dataclass(repr=False)
class Reporter:
    name: str
    encoders: ImageEncoders
    ood_detector: OutOfDistributionDetector
    generator: ReportGenerator
    device: torch.device
    judge: Judge | None = None

    def __post_init__(self) -> None:
        self._extract_features = self.encoders.build_inference_function(self.device)

    @classmethod
    def load(cls, model: str | os.PathLike[str], device: str | None = None, judge: Judge | None = None) -> Self:
        """Load a model directory, a run's best model, an s3:// path or an MLflow name, onto a GPU if there is one."""
        torch_device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        with fetch_model(os.fspath(model)) as model_directory:
            name = read_model_manifest(model_directory)["name"]
            encoders = ImageEncoders.load(model_directory / ENCODERS)
            ood_detector = OutOfDistributionDetector.load(model_directory / GATE)
            generator = load_generator(model_directory, torch_device, encoders.clip)
            return cls(name, encoders, ood_detector, generator, torch_device, judge)

    def generate(
        self,
        images: Sequence[ImageInput] | ImageInput,
        candidates: int | None = None,
        section: Section = "both",
        seed: int = 0,
        indication: str = "",
    ) -> Report:
        """Generate a report from one study's image files, in any order."""
        try:
            options = GenerationOptions(candidates=candidates, section=section, seed=seed, indication=indication)
        except ValidationError as error:
            raise InputError("{loc[0]}: {msg}.".format_map(error.errors()[0])) from None
        study = self.read_study([images] if isinstance(images, str | os.PathLike | ImageBytes) else images)
        (result,) = self.generate_batch([replace(study, choices=options)])
        if isinstance(result, InputError):
            raise result
        return self.apply_judge([result])[0]

    def apply_judge(self, reports: list[Report]) -> list[Report]:
        return self.judge.review_reports(reports) if self.judge else reports

    def read_study(self, images: Sequence[ImageInput], views: Sequence[View | None] | None = None) -> StudyInput:
        if not 1 <= len(images) <= MAX_IMAGES_PER_STUDY:
            message = f"A study has 1 to {MAX_IMAGES_PER_STUDY} images, not {len(images)}. Give one study at a time."
            raise InputError(message, "too many images" if images else "no image listed")
        names = [image.name if isinstance(image, ImageBytes) else str(image) for image in images]
        size = self.encoders.layout.image_size
        fit = self.encoders.layout.fit
        pixels = []
        relative_sizes = []
        frontal_scores = []
        digests = []
        patient_ids = set()
        for image in images:
            with open_image(image, size) as radiograph:
                pixels.append(radiograph.pixels(size, fit))
                relative_sizes.append(radiograph.get_relative_size(fit))
                frontal_scores.append(compute_frontal_score(radiograph))
                digests.append(radiograph.digest)
                patient_ids.add(radiograph.patient)
        if len(patient_ids - {""}) > 1:
            message = f"{', '.join(names)}: the DICOM files are of different patients. Give one study at a time."
            raise InputError(message, "images of several patients")
        assigned_views = assign_views(frontal_scores, views or [None] * len(images))
        return StudyInput(
            names, np.stack(pixels), relative_sizes, assigned_views, list_view_pairs(assigned_views, digests)
        )

    @torch.inference_mode()
    def generate_batch(self, studies: Sequence[StudyInput]) -> list[Report | InputError]:
        """Return each study's report, selected by the local selector, or the error that rejects the study."""
        encoded_studies = self.encode(studies)
        valid_pairs = []
        options = []
        for study, encoded in zip(studies, encoded_studies, strict=True):
            if isinstance(encoded, ViewPairFeatures):
                valid_pairs.append(encoded)
                options.append(study.choices)
        results = iter(self.generator.generate(valid_pairs, options=options) if valid_pairs else [])
        return [
            encoded if isinstance(encoded, InputError) else self._build_report(next(results), study)
            for encoded, study in zip(encoded_studies, studies, strict=True)
        ]

    def encode(self, studies: Sequence[StudyInput]) -> list[ViewPairFeatures | InputError]:
        features = self._extract_features([torch.from_numpy(study.pixels) for study in studies])
        return list(map(self._build_view_pairs, studies, features))

    def _build_view_pairs(self, study: StudyInput, features: ImageFeatures) -> ViewPairFeatures | InputError:
        checks = zip(study.names, self.ood_detector.check_embeddings(features.clip), strict=True)
        if ood_image_names := ", ".join(name for name, is_in_distribution in checks if not is_in_distribution):
            message = (
                f"{ood_image_names}: does not look like the chest X-rays that this model learned from. "
                "Give only the study's chest views."
            )
            return InputError(message, "not a chest X-ray")
        if not study.pairs:
            message = f"{', '.join(study.names)}: no frontal chest view. Add the study's PA or AP image."
            return InputError(message, "no frontal image")
        pairs = build_view_pairs(features, torch.tensor(study.pairs, device=self.device))
        try:
            self.generator.check_context_length(pairs, study.choices.indication)
        except InputError as error:
            return error
        return pairs

    def _build_report(self, result: GenerationResult, study: StudyInput) -> Report:
        section = study.choices.section
        tag_names = self.generator.tagger.tags if self.generator.tagger else []
        candidates = [
            CandidateReport(
                findings="" if section == "impression" else candidate.report.findings,
                impression="" if section == "findings" else candidate.report.impression,
                reason=str(candidate_score),
                regions=[
                    _build_region_prediction(region_index, box, frontal_index, study.relative_sizes[frontal_index])
                    for region_index, box in regions.items()
                ],
            )
            for candidate, candidate_score, regions, (frontal_index, _) in zip(
                result.candidates, result.candidate_scores, cycle(result.regions), cycle(study.pairs), strict=False
            )
        ]
        selected_candidate = candidates[result.selected]
        return Report(
            findings=selected_candidate.findings,
            impression=selected_candidate.impression,
            tags=[
                TagPrediction(name=name, probability=round(probability, 4), present=name in result.tags)
                for name, probability in zip(tag_names, result.tag_probabilities, strict=True)
            ],
            not_assessed=self.generator.list_unassessed_findings(result.tags),
            views=study.views,
            regions=selected_candidate.regions,
            candidates=candidates,
            selected=result.selected,
            selector=selection.NAME,
            model=self.name,
        )


def _build_region_prediction(
    region_index: int, box: list[float], image_index: int, relative_size: tuple[float, float]
) -> RegionPrediction:
    """Convert `box` from fractions of the model's square input to fractions of the original image."""
    width, height = relative_size
    edges = (0.5 + (edge - 0.5) / scale for edge, scale in zip(box, (width, height, width, height), strict=True))
    clipped_box = [round(min(max(edge, 0), 1), 4) for edge in edges]
    return RegionPrediction(name=REGIONS[region_index].name, image=image_index, box=clipped_box)
