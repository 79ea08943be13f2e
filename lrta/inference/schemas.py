"""The generation options and the report schema, shared by the Python API, the command line and HTTP."""

from typing import Literal

from pydantic import BaseModel, Field

from lrta.text.sections import ReportSections

NOTICE = "Draft for research. Not for diagnosis or patient care."
MAX_CANDIDATES = 16
MAX_INDICATION_LENGTH = 32_767  # In characters: the same limit as for a table cell.
MAX_SEED = 2**28 - 1  # Each seed maps to MAX_CANDIDATES torch seeds, which have 32 bits.

Section = Literal["both", "findings", "impression"]


class GenerationOptions(BaseModel):
    candidates: int | None = Field(
        default=None,
        ge=1,
        le=MAX_CANDIDATES,
        description="How many reports to choose from. By default, the model's number.",
    )
    section: Section = Field(default="both", description="A section that is not asked for is empty.")
    seed: int = Field(default=0, ge=0, le=MAX_SEED, description="For the sampled candidates.")
    indication: str = Field(
        default="", max_length=MAX_INDICATION_LENGTH, description="Why the study was made, for a model that reads it."
    )


class TagPrediction(BaseModel):
    name: str
    probability: float
    present: bool = Field(description="Whether the probability is over the threshold, so the model was given the tag.")


class RegionPrediction(BaseModel):
    name: str
    image: int = Field(description="The index of the frontal image that contains it.")
    box: list[float] = Field(description="Left, top, right and bottom, as fractions of the image.")


class ReportText(BaseModel):
    findings: str
    impression: str

    @property
    def sections(self) -> ReportSections:
        return ReportSections(self.findings, self.impression)


class CandidateReport(ReportText):
    reason: str = Field(description="How the selector judged it.")
    regions: list[RegionPrediction] = Field(default=[], exclude=True)


class Report(ReportText):
    tags: list[TagPrediction]
    not_assessed: list[str] = Field(
        default=[], description="Findings that the model's tagger cannot detect. Silence on them does not exclude them."
    )
    views: list[Literal["frontal", "lateral"]] = Field(description="One for each image, in the order given.")
    regions: list[RegionPrediction] = Field(description="The regions that guided the report.")
    candidates: list[CandidateReport]
    selected: int = Field(description="The index of the candidate that is the report.")
    selector: str = Field(description="`local`, `judge`, or `local (judge failed: REASON)`.")
    model: str = Field(description="The name of the model that generated it, which changes with its weights.")
    notice: str = NOTICE

    def with_selection(self, selected: int, selector: str) -> "Report":
        candidate = self.candidates[selected]
        updates = {"findings": candidate.findings, "impression": candidate.impression, "regions": candidate.regions}
        return self.model_copy(update=updates | {"selected": selected, "selector": selector})

    def __str__(self) -> str:
        sections = {"FINDINGS": self.findings, "IMPRESSION": self.impression}
        sections["NOT ASSESSED"] = ", ".join(self.not_assessed)
        return "".join(f"{name}: {text}\n" for name, text in sections.items() if text) + f"\n{self.notice}"
