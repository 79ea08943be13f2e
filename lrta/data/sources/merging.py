"""Merge the rows of one study, so that the result is independent of their order and an empty value erases nothing."""

from lrta.data.study import SPLITS, Split, Study, StudyImage
from lrta.images.views import View

CONFLICT_NOTE = "with conflicting rows in the source"


def select_longest(*texts: str) -> str:
    """Return the longest of `texts`. Among texts of equal length, return the last in sort order."""
    return max(texts, key=lambda text: (len(text), text))


def merge_texts(study: Study, **texts: str) -> None:
    """Keep the longest value of each named field of `study`."""
    for name, text in texts.items():
        previous = getattr(study, name)
        if previous and text and previous != text:
            study.notes |= {CONFLICT_NOTE}
        setattr(study, name, select_longest(previous, text))


def merge_split(study: Study, split: Split | None) -> None:
    """Test takes precedence over validation, and validation over train."""
    if study.split and split and study.split != split:
        study.notes |= {CONFLICT_NOTE}
        study.split = max(study.split, split, key=SPLITS.index)
    else:
        study.split = study.split or split


def merge_tags(study: Study, tags: list[str]) -> None:
    """Set `study.tags` to its union with `tags`."""
    if study.tags is None:
        study.tags = tags
    elif study.tags != tags:
        study.notes |= {CONFLICT_NOTE}
        study.tags = sorted({*study.tags, *tags})


def merge_images(study: Study) -> None:
    """Keep one entry for each path, in order of first occurrence. Conflicting views become None (unknown)."""
    if len({image.path for image in study.images}) == len(study.images):
        return
    views_by_path: dict[str, set[View]] = {}
    for image in study.images:
        views_by_path.setdefault(image.path, set()).update([image.view] if image.view else [])
    if any(len(image_views) > 1 for image_views in views_by_path.values()):
        study.notes |= {CONFLICT_NOTE}
    study.images = [
        StudyImage(path, image_views.pop() if len(image_views) == 1 else None)
        for path, image_views in views_by_path.items()
    ]
