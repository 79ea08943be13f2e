"""The source-independent representation of a study."""

from dataclasses import dataclass, field
from typing import Literal

from lrta.images.views import View
from lrta.text.sections import ReportSections

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
SplitRule = Literal["published", "hash", "rrg24"]
# Every frontal image is paired with every lateral image, so the cost is quadratic in this limit.
MAX_IMAGES_PER_STUDY = 8


@dataclass(slots=True)
class StudyImage:
    path: str
    view: View | None = None
    digest: str = ""


@dataclass(slots=True)
class Study:
    study_id: str
    patient_id: str
    images: list[StudyImage] = field(default_factory=list)
    findings: str = ""
    impression: str = ""
    indication: str = ""
    time: str = ""
    tags: list[str] | None = None  # None if the source has no tags; empty for a normal study.
    split: Split | None = None
    source: str = ""
    fault: str = ""  # The drop reason, if it is known before any image is opened.
    # The fields below are not stored. They are excluded from repr(), from which data set fingerprints are computed.
    split_rule: SplitRule = field(default="published", repr=False, compare=False)
    split_key: str = field(default="", repr=False, compare=False)  # The patient id, or else the unprefixed study id.
    notes: frozenset[str] = field(default=frozenset(), repr=False, compare=False)  # Counted in the summary.

    @property
    def report(self) -> ReportSections:
        return ReportSections(self.findings, self.impression)

    @property
    def main_images(self) -> list[str]:
        """The images that training uses: the first frontal, then the first lateral if there is one."""
        paths_by_view = ([image.path for image in self.images if image.view == view] for view in ("frontal", "lateral"))
        return [paths[0] for paths in paths_by_view if paths]
