"""Split a whole report into segments: its headings and its sentences, whatever its line wrapping."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from lrta.text.heading_names import INLINE_HEADING, classify_heading, is_title, match_heading
from lrta.text.lines import is_continuation, is_incomplete, is_terminated, unwrap_lines

BANNER = re.compile(r"[\W_]*(?:FINAL|ORIGINAL) REPORT[\W_]*", re.IGNORECASE)
_INLINE_BANNER = re.compile(r"\bFINAL REPORT\b(?= +[A-Z][A-Z ()/,-]{2,60}:)")
_MARKDOWN = re.compile(r"\*{2,}|^#+ ")
_RULE = re.compile(r"[-_=*]{8,}")
_HEADING_WITHOUT_COLON = re.compile(
    r"(?i:findings|impression|conclusion|indication|history|comparison|technique)(?= [-\u2013\u2014] )"
    r"|(?:FINDINGS|IMPRESSION|CONCLUSION)(?=\.? [A-Z][a-z])"
)
_SENTENCE_END = re.compile(
    r"[.!?](?<!\b(?:Dr|DR|vs|VS|Mr|Ms)\.)(?:(?<!\b[A-Za-z]\.) |(?<=[AaPp]\.[Mm]\.) (?=[A-Z][a-z])"
    r"|(?<=[a-z]\.)(?=[A-Z]))"
)
# The colon of a clock time does not end a label.
_LABEL = re.compile(r"([A-Za-z](?:[\w ()/,&#.'-]|(?<=\d):(?=\d\d)){0,100}?) ?:(?!(?<=\d:)\d\d) ?")
_MAX_STANDALONE_LENGTH = 80
_HEADING_PUNCTUATION = " .-\u2013\u2014"


class Segment(NamedTuple):
    text: str
    label: str | None  # For a segment that ends in a colon and may be a heading, its name.
    line_index: int  # Of its logical line.
    starts_line: bool
    starts_paragraph: bool


def split_segments(text: str) -> list[Segment]:
    segments = []
    lines = unwrap_lines("\n".join(_mark_standalone_lines(text)))
    for line_index, line in enumerate(lines):
        follows_blank_line = line_index == 0 or not lines[line_index - 1]
        for index, (segment_text, label) in enumerate(_split_line(line)):
            segments.append(Segment(segment_text, label, line_index, index == 0, index == 0 and follows_blank_line))
    return segments


def _mark_standalone_lines(text: str) -> Iterator[str]:
    """The physical lines, with a colon after each bare heading and a blank line around what is never wrapped."""
    text = _INLINE_BANNER.sub("\nFINAL REPORT\n", text)
    lines = ["", *(_MARKDOWN.sub("", line.strip()).strip() for line in text.splitlines()), ""]
    for index in range(1, len(lines) - 1):
        previous, line, following = lines[index - 1 : index + 2]
        starts_statement = not (is_incomplete(previous) or line[:1].islower())
        may_stand_alone = starts_statement and len(line) <= _MAX_STANDALONE_LENGTH and not is_continuation(following)
        if _RULE.fullmatch(line):
            yield ""
        elif may_stand_alone and BANNER.fullmatch(line):
            yield f"\n{line}\n"
        elif may_stand_alone and _is_bare_heading(line, previous, following):
            yield f"{line}:"
        elif may_stand_alone and not previous and is_title(line) and not following[:1].islower():
            yield f"{line}\n"
        elif starts_statement and (heading := _HEADING_WITHOUT_COLON.match(line)):
            yield f"{heading[0]}: {line[heading.end() :].lstrip(_HEADING_PUNCTUATION)}"
        else:
            yield line


def _is_bare_heading(line: str, previous: str, following: str) -> bool:
    kind = match_heading(line)
    if kind is None or (kind == "addendum" and is_terminated(line) and not line.isupper()):
        return False
    if is_terminated(previous) and following[:1].islower() and not line.isupper():
        return False
    # In text that is all capitals, a lone word can be the end of a wrapped sentence.
    return not (previous.isupper() and len(previous) > _MAX_STANDALONE_LENGTH / 2 and not is_terminated(previous))


def _split_line(line: str) -> Iterator[tuple[str, str | None]]:
    offsets = [0, *(match.end() for match in _SENTENCE_END.finditer(line)), len(line)]
    for start, end in pairwise(offsets):
        sentence = line[start:end]
        label = _LABEL.match(sentence)
        first_offset = label.end() if label and classify_heading(label[1]) else 0
        inline_offsets = [match.start() for match in INLINE_HEADING.finditer(sentence, first_offset)]
        for part_start, part_end in pairwise([0, *inline_offsets, len(sentence)]):
            yield from _split_labels(sentence[part_start:part_end])


def _split_labels(text: str) -> Iterator[tuple[str, str | None]]:
    position = 0
    while label := _LABEL.match(text, position):
        yield label[0], label[1]
        position = label.end()
    if text[position:].strip():
        yield text[position:], None
