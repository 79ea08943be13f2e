"""Limit a report to its tagger's evidence: no attribute that the tags lack, no denial of an undetectable finding."""

import re
from collections.abc import Collection, Iterable

from lrta.text.attributes import SIDES, SIZES, find_attributes, remove_attributes
from lrta.text.denials import IMPORTANT, find_denials
from lrta.text.labeller import FINDINGS, collect_tag_findings, extract_findings, extract_tag_findings, label_findings
from lrta.text.rewriting import write_statements
from lrta.text.sections import ReportSections, split_sentences, split_words

NO_FINDING_SENTENCE = "The model reports none of the findings that it assesses."
_NEGATED_LIST = re.compile(r"\b(?:no|without|free of|clear of|negative for)\b(.*)", re.IGNORECASE)
_LIST_SEPARATOR = re.compile(r",|;|\b(?:n?or|and)\b", re.IGNORECASE)
_NORMAL = re.compile(r"\b(?:normal|clear|unremarkable|intact|sharp|midline)\b", re.IGNORECASE)


def map_tags_to_findings(tags: Iterable[str]) -> frozenset[str]:
    """The labeller's findings for each tag. A tag that the labeller does not know is a finding of its own."""
    return frozenset(finding for tag in tags for finding in extract_tag_findings(tag) or [tag])


def restrict_to_evidence(report: ReportSections, tags: Collection[str], detectable: Collection[str]) -> ReportSections:
    """`tags` are those that the tagger found in this study; `detectable` the findings that it may deny."""
    deniable = frozenset(detectable) - map_tags_to_findings(tags)
    findings = _restrict_section(report.findings, tags, deniable, is_impression=False)
    return ReportSections(findings, _restrict_section(report.impression, tags, deniable, is_impression=True))


def fill_emptied_sections(report: ReportSections, original: ReportSections, tags: Collection[str]) -> ReportSections:
    """A section of `original` that lost every sentence takes the other's findings, or says that there are none."""

    def summarize(text: str) -> str:
        sentences = split_sentences(text)
        stated = [sentence for sentence in sentences if extract_findings(sentence)]
        stated = stated or [f"{tag.capitalize()}." for tag in sorted(tags)]
        return " ".join(stated or filter(find_denials, sentences)) or NO_FINDING_SENTENCE

    findings = report.findings or (summarize(report.impression) if original.findings else "")
    impression = report.impression or (summarize(report.findings) if original.impression else "")
    return ReportSections(findings, impression)


def _restrict_section(text: str, tags: Collection[str], deniable: frozenset[str], is_impression: bool) -> str:
    sentences: list[str] = []
    for sentence in split_sentences(text):
        if _has_unsupported_denial(sentence, deniable):
            denied = find_denials(sentence)
            if is_impression and denied and not label_findings(sentence):  # A summary, such as "No acute disease".
                denied |= IMPORTANT
            already_denied = frozenset().union(*map(find_denials, sentences))
            opening = "There is no" if sentence.lower().startswith("there ") else "No"
            sentences += _write_statements(sentence, tags)
            sentences += _write_denials((denied & deniable) - already_denied, opening)
        else:
            sentences += _restrict_attributes(sentence, tags)
    return " ".join(dict.fromkeys(sentences))


def _has_unsupported_denial(sentence: str, deniable: frozenset[str]) -> bool:
    denied = find_denials(sentence)
    if denied and find_attributes(sentence) & {*SIDES, *SIZES}:
        return True  # "No large effusion" suggests a small one, and "The left lung is clear" a finding on the right.
    negated = _NEGATED_LIST.search(sentence)
    items = [item for item in _LIST_SEPARATOR.split(negated[1]) if re.search(r"\w", item)] if negated else []
    # An item that is none of the tagger's findings, such as free air, is as undetectable as a rare one.
    has_unknown_item = any(not (find_denials(f"No {item}") or _find_named(item, deniable)) for item in items)
    return has_unknown_item or not denied <= deniable


def _restrict_attributes(sentence: str, tags: Collection[str]) -> list[str]:
    attributes, findings = find_attributes(sentence), extract_findings(sentence)
    if not findings and _NORMAL.search(sentence):
        # A zone then names the anatomy, as in "The hilar contours are normal".
        return [] if attributes & {*SIDES, *SIZES} else [sentence]
    if findings:
        supported = set.intersection(*(_get_supported_attributes(finding, tags) for finding in findings))
    else:
        supported = find_attributes(" ".join(_find_named(sentence, tags)))
    if attributes <= supported:
        return [sentence]
    rewritten = remove_attributes(sentence, supported)
    if rewritten and extract_findings(rewritten) == findings:
        return [rewritten]
    return _write_statements(sentence, tags)


def _get_supported_attributes(finding: str, tags: Collection[str]) -> set[str]:
    attributes = find_attributes(" ".join(tag for tag in tags if finding in extract_tag_findings(tag)))
    return attributes | {"bilateral"} if {"left", "right"} <= attributes else attributes


def _find_named(text: str, names: Iterable[str]) -> list[str]:
    """The `names` whose words, attributes aside, all occur in `text`."""
    words = set(split_words(text))
    required = {name: {word for word in split_words(name) if not find_attributes(word)} for name in names}
    return sorted(name for name, name_words in required.items() if name_words and name_words <= words)


def _write_statements(sentence: str, tags: Collection[str]) -> list[str]:
    """A plain sentence for each finding and each of the user's own tags that `sentence` states."""
    statements = []
    for finding in sorted(extract_findings(sentence)):
        for statement in write_statements(sentence, [finding]):
            rewritten = remove_attributes(statement, _get_supported_attributes(finding, tags))
            if rewritten is None or extract_findings(rewritten) != {finding}:
                rewritten = f"{finding.capitalize()}."
            statements.append(rewritten)
    own_tags = [tag for tag in tags if not collect_tag_findings([tag])]
    return statements + [f"{tag.capitalize()}." for tag in _find_named(_NEGATED_LIST.sub("", sentence), own_tags)]


def _write_denials(findings: frozenset[str], opening: str) -> list[str]:
    names = [finding for finding in FINDINGS if finding in findings]
    if names == ["cardiomegaly"]:
        return ["The heart size is normal."]
    if len(names) > 2:
        names = [", ".join(names[:-1]), names[-1]]
    return [f"{opening} {' or '.join(names)}."] if names else []
