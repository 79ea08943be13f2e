"""Validate the images of a source, and drop its unusable studies."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from lrta.data.study import MAX_IMAGES_PER_STUDY, Study, StudyImage
from lrta.errors import InputError, format_counts
from lrta.images.io import read_image
from lrta.images.views import assign_views, compute_frontal_score


class ImageValidationResult(NamedTuple):
    fault: str = ""
    digest: str = ""
    frontal_score: float = 0.0


class StudyFilterResult(NamedTuple):
    valid_studies: list[Study]
    dropped: dict[str, str]  # The drop reason, by study id.
    skipped_images: int  # The number of unreadable images in the valid studies.


def check_image(path: str) -> ImageValidationResult:
    try:
        radiograph = read_image(path)
    except InputError as error:
        return ImageValidationResult(fault=error.reason)
    return ImageValidationResult("", radiograph.digest, compute_frontal_score(radiograph))


def filter_studies(studies: list[Study], image_results: Mapping[str, ImageValidationResult]) -> StudyFilterResult:
    """Keep the studies that have a report and a readable frontal image, and assign a view to each image."""
    valid_studies = []
    drop_reasons = {}
    skipped_image_count = 0
    for study in studies:
        readable_images = [image for image in study.images if not image_results[image.path].fault]
        image_errors = [image_results[image.path].fault for image in study.images if image_results[image.path].fault]
        frontal_scores = [image_results[image.path].frontal_score for image in readable_images]
        views = assign_views(frontal_scores, [image.view for image in readable_images])
        if study.fault:
            drop_reasons[study.study_id] = study.fault
        elif not study.images:
            drop_reasons[study.study_id] = "no image listed"
        elif "frontal" not in views:
            drop_reasons[study.study_id] = image_errors[0] if image_errors else "no frontal image"
        elif len(readable_images) > MAX_IMAGES_PER_STUDY:
            drop_reasons[study.study_id] = "too many images"
        elif not any(map(str.isalpha, study.report.text)):
            drop_reasons[study.study_id] = "no report"
        else:
            images = [
                StudyImage(image.path, view, image_results[image.path].digest)
                for image, view in zip(readable_images, views, strict=True)
            ]
            valid_studies.append(replace(study, images=images))
            skipped_image_count += len(image_errors)
    return StudyFilterResult(valid_studies, drop_reasons, skipped_image_count)


def check_drop_fraction(studies: list[Study], filter_result: StudyFilterResult, partial: bool) -> None:
    """Raise InputError if all studies of a source are dropped, or more than half of them unless `partial` is set.

    The cause is nearly always a wrong directory or an incomplete download.
    """
    for source, total in Counter(study.source for study in studies).items():
        dropped_studies = [
            study for study in studies if study.source == source and study.study_id in filter_result.dropped
        ]
        if len(dropped_studies) == total or (len(dropped_studies) > total / 2 and not partial):
            reason_counts = Counter(filter_result.dropped[study.study_id] for study in dropped_studies)
            reasons = format_counts(dict(reason_counts.most_common()))
            partial_hint = "" if len(dropped_studies) == total else ", or keep the rest with `lrta prepare --partial`"
            raise InputError(
                f"{source}: {len(dropped_studies):,} of {total:,} studies are unusable ({reasons}). "
                f"Check that its images and reports are all there{partial_hint}."
            )
