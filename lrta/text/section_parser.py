"""Find the sections of a whole report by their headings. Every word of the report belongs to one span."""

import re
from functools import lru_cache
from itertools import groupby, pairwise
from typing import NamedTuple

from lrta.text.heading_names import Kind, classify_heading, is_signature, is_title, is_view_heading, match_heading
from lrta.text.labeller import get_mentions
from lrta.text.lines import BULLET, is_incomplete, is_terminated, join_statements
from lrta.text.segments import BANNER, Segment, split_segments

_TARGETS: tuple[Kind, ...] = ("findings", "impression")
_OTHER_READINGS: tuple[Kind, ...] = ("addendum", "preliminary")
_OMISSION_NOTES: dict[Kind, str] = {
    "addendum": "with an addendum, which is not used",
    "preliminary": "with a preliminary reading, which is not used",
    "superseded": "with a repeated section, of which only the last is used",
}
# These sections are short, so a description of the image in one of them has only lost its heading.
_SHORT_SECTIONS: tuple[Kind, ...] = ("title", "metadata", "technique", "comparison", "signature")
_DESCRIPTION = re.compile(
    r"\b(?:lungs?|heart|cardi\w+|mediastin\w+|pleura\w*|hil(?:ar|a|um)|aort\w+|\w*diaphragm\w*|osseous|bones|"
    r"normal|clear|unremarkable|acute)\b",
    re.IGNORECASE,
)
# An indication also names organs and diseases, so only these forms end it.
_OBSERVATION = re.compile(
    r"(?:the |both )?(?:lungs?|heart|cardi\w+|mediastin\w+)\b.{0,40}\b(?:is|are|appears?|clear|normal|enlarged)\b"
    r"|there (?:is|are) (?!concern|clinical)|no (?:focal|pleural|effusion|pneumothorax|consolidation|acute)",
    re.IGNORECASE,
)
_MIMIC_HEADING = re.compile(r"^ (?:FINDINGS|IMPRESSION):\s", re.MULTILINE)
_SUMMARY_CODE = re.compile(r"\d ?-")
_MAX_UNKNOWN_HEADING_WORDS = 4


class ParsedReport(NamedTuple):
    findings: str
    impression: str
    indication: str


class Span(NamedTuple):
    kind: Kind
    text: str


def split_report(text: str) -> ParsedReport:
    """The three kinds of span that training uses, each on one line. split_spans returns the others too."""
    classified = _classify_report(text)
    return ParsedReport(
        *(_join_segments([segment for kind, segment in classified if kind == name]) for name in ParsedReport._fields)
    )


def split_spans(text: str) -> list[Span]:
    """All the text of the report, in order, with the kind of each part."""
    return [
        Span(kind, _join_segments([segment for _, segment in group]))
        for kind, group in groupby(_classify_report(text), key=lambda item: item[0])
    ]


def describe_omitted_readings(text: str) -> frozenset[str]:
    """A note for each kind of span that can state findings and is not a training target. Summaries count them."""
    return frozenset(_OMISSION_NOTES[kind] for kind, _ in _classify_report(text) if kind in _OMISSION_NOTES)


@lru_cache(maxsize=1)  # A reader asks for a report's sections, then for its notes.
def _classify_report(text: str) -> list[tuple[Kind, Segment]]:
    segments = split_segments(text)
    last_duplicate_wins = bool(_MIMIC_HEADING.search(text))
    banner_index = next((index for index, segment in enumerate(segments) if BANNER.fullmatch(segment.text)), None)
    if banner_index is not None:
        above = _Classifier(segments[:banner_index]).classify()
        below = _Classifier(segments[banner_index + 1 :], last_duplicate_wins).classify()
        if _is_header_banner(above, below):
            above = [("preliminary" if kind in _TARGETS else kind, segment) for kind, segment in above]
            return [*above, ("heading", segments[banner_index]), *below]
    return _Classifier(segments, last_duplicate_wins).classify()


def _is_header_banner(above: list[tuple[Kind, Segment]], below: list[tuple[Kind, Segment]]) -> bool:
    """Whether the report follows its "FINAL REPORT" banner. Otherwise the banner is a footer."""
    kinds_above = [_get_heading_kind(segment) or kind for kind, segment in above]
    first_kind = next((kind for kind in kinds_above if kind in _TARGETS + _OTHER_READINGS), None)
    if first_kind is None:
        return True
    if first_kind in _OTHER_READINGS:
        return any(kind in _TARGETS for kind, _ in below)
    # A second reading replaces the first only if it has every section that the first has.
    headings_below = [_get_heading_kind(segment) for _, segment in below]
    if "addendum" in headings_below:
        headings_below = headings_below[: headings_below.index("addendum")]
    return all(kind in headings_below for kind in _TARGETS if kind in kinds_above)


class _Classifier:
    """A state machine that gives each segment a kind."""

    def __init__(self, segments: list[Segment], last_duplicate_wins: bool = False) -> None:
        self._segments = segments
        self._last_duplicate_wins = last_duplicate_wins
        heading_kinds = set(map(_get_heading_kind, segments)) - {None, "signature", "addendum"}
        self._has_findings_heading = "findings" in heading_kinds or any(
            is_view_heading(segment.label) and _get_heading_kind(following) is None
            for segment, following in pairwise(segments)
            if segment.label and segment.starts_line
        )
        self._has_headings = bool(heading_kinds)
        self._kinds: list[Kind] = []
        self._section: Kind = "title"
        self._section_length = 0  # In segments, without the heading.
        self._section_has_subheadings = False
        self._last_target: Kind | None = None
        self._seen_targets: set[Kind] = set()
        self._heading_name = ""
        self._indices_by_heading: dict[str, list[int]] = {}

    def classify(self) -> list[tuple[Kind, Segment]]:
        for index, segment in enumerate(self._segments):
            kind = self._classify_label(index, segment.label) if segment.label else self._classify_sentence(segment)
            if kind in _TARGETS:
                self._record_target(index, kind)
            if kind not in ("heading", "title"):
                self._section_length += 1
            self._kinds.append(kind)
        return list(zip(self._kinds, self._segments, strict=True))

    def _classify_label(self, index: int, label: str) -> Kind:
        segment = self._segments[index]
        kind = self._resolve_heading(index, label)
        is_first_in_section = self._section_length == 0 and not segment.starts_line
        if self._section in _OTHER_READINGS and kind != "signature" and self._belongs_to_other_reading(kind):
            return self._section
        if kind and not (is_first_in_section and kind == self._section):
            self._start_section(kind, label)
            return "heading"
        if is_first_in_section and self._section != "title":
            self._section_has_subheadings = True
            return self._section
        if is_view_heading(label) and self._section not in _TARGETS:
            self._start_section("findings")
            return "title"
        if is_view_heading(label) and self._section == "findings" and self._section_length == 0 and is_title(label):
            return "title"
        if self._starts_findings(segment, label):
            self._start_section("findings")
            return "findings"
        self._section_has_subheadings |= self._section_length == 0
        return self._classify_sentence(segment)

    def _resolve_heading(self, index: int, label: str) -> Kind | None:
        """The kind of a heading, including those whose meaning depends on what surrounds them."""
        name = label.lower()
        if name == "diagnosis":
            return "impression" if self._last_target else "metadata"
        if name == "summary" and any(_SUMMARY_CODE.match(s.text) for s in self._segments[index + 1 : index + 2]):
            return "metadata"
        kind = classify_heading(label)
        # "Location: left apex" and "Other findings: none" are fields of the section that they are in.
        is_field = label in ("Location", "Note", "Age") or (kind == self._section and not match_heading(label))
        return None if is_field and self._section in _TARGETS and self._section_length else kind

    def _belongs_to_other_reading(self, kind: Kind | None) -> bool:
        """An addendum below the report keeps its own headings. One above it ends at the report's first."""
        if kind is None:
            return True
        has_impression = "impression" in self._seen_targets
        return kind not in _OTHER_READINGS and (has_impression or kind in self._seen_targets)

    def _starts_findings(self, segment: Segment, label: str) -> bool:
        """Whether an unknown heading ends the present section."""
        if self._section == "findings" or is_incomplete(label) or not label[0].isupper():
            return False
        if self._section == "impression":
            is_subheading = self._section_has_subheadings or self._section_length == 0
            return label.isupper() and segment.starts_line and not is_subheading
        if self._section in ("title", "metadata", "signature") and not _is_description(label):
            # Among a hospital's header and footer fields, "Ward:" is one more.
            return self._section == "title" and not self._has_findings_heading
        is_request = label.lower() in ("rule out", "r/o", "query")
        return not is_request and (label.isupper() or len(label.split()) <= _MAX_UNKNOWN_HEADING_WORDS)

    def _classify_sentence(self, segment: Segment) -> Kind:
        text = segment.text.strip()
        if is_signature(text) and not get_mentions(text):
            if self._section not in _OTHER_READINGS:
                self._start_section("signature")
            return "signature"
        is_after_value = self._section == "title" or (self._section_length > 0 and segment.starts_line)
        if is_after_value and self._section in ("title", "metadata", "indication") and is_title(text):
            self._start_section("title")
            return "title"
        if self._lacks_heading(segment):
            self._start_section(self._last_target or "findings")
        return "metadata" if self._section == "title" else self._section

    def _lacks_heading(self, segment: Segment) -> bool:
        """Whether the sentence describes the image, although no findings heading precedes it."""
        if self._section in _TARGETS:
            return False
        if self._section_length == 0 and self._section != "title":
            return False
        if self._last_target:
            return self._section in _SHORT_SECTIONS and _is_description(segment.text)
        if self._has_findings_heading or self._section in _OTHER_READINGS:
            return False
        if self._section == "title":
            return not self._has_headings or is_terminated(segment.text.strip()) or _is_description(segment.text)
        if segment.starts_paragraph:
            return True
        if self._section == "indication":
            return bool(_OBSERVATION.match(segment.text)) and _is_description(segment.text)
        return _is_description(segment.text)

    def _start_section(self, kind: Kind, heading_name: str = "") -> None:
        self._section, self._section_length, self._section_has_subheadings = kind, 0, False
        self._heading_name = heading_name
        if kind in _TARGETS:
            self._last_target = kind

    def _record_target(self, index: int, kind: Kind) -> None:
        self._seen_targets.add(kind)
        indices = self._indices_by_heading.setdefault(self._heading_name, [])
        if self._last_duplicate_wins and self._heading_name and self._section_length == 0:
            for earlier_index in indices:
                self._kinds[earlier_index] = "superseded"
            indices.clear()
        indices.append(index)


def _get_heading_kind(segment: Segment) -> Kind | None:
    return classify_heading(segment.label) if segment.label else None


def _is_description(text: str) -> bool:
    return bool(_DESCRIPTION.search(text) or get_mentions(text))


def _join_segments(segments: list[Segment]) -> str:
    lines = [
        "".join(segment.text for segment in group).strip()
        for _, group in groupby(segments, key=lambda segment: segment.line_index)
    ]
    return lines[0] if len(lines) == 1 and not BULLET.match(lines[0]) else join_statements(lines)
