"""Remove quality rule violations. Applied to training targets and generated reports, never to references."""

from collections.abc import Collection

from lrta.text.contradictions import ClaimHistory, find_false_denials, get_claims
from lrta.text.labeller import extract_findings
from lrta.text.quality_rules import find_omitted_findings, has_unverifiable_content
from lrta.text.repetition import remove_loops
from lrta.text.rewriting import rewrite_sentence, write_statements
from lrta.text.sections import ReportSections, split_sentences


def clean_report(
    report: ReportSections, supported: Collection[str] | None = None, clean: bool = True, needs_impression: bool = False
) -> ReportSections:
    """Drop the sentences that repeat, or claim a finding that is not `supported`.

    If `clean`, also remove loops, unverifiable content and contradictions, without losing a finding, and copy
    the important findings that the impression omits into it.
    """
    findings = _select_sentences(report.findings, supported, clean)
    impression = _select_sentences(report.impression, supported, clean)
    if not clean:
        return ReportSections(" ".join(findings), " ".join(impression))
    findings, impression = _remove_contradictions(findings, impression)
    if report.impression or needs_impression:
        impression = _find_sentences_for_impression(findings, impression) + impression
    return ReportSections(remove_loops(" ".join(findings)), remove_loops(" ".join(impression)))


def is_allowed(sentence: str, supported: Collection[str] | None, clean: bool) -> bool:
    if clean and has_unverifiable_content(sentence):
        return False
    return supported is None or extract_findings(sentence) <= set(supported)


def _select_sentences(text: str, supported: Collection[str] | None, clean: bool) -> list[str]:
    sentences = split_sentences(text)
    if clean:
        rewritten_texts = (rewrite_sentence(remove_loops(sentence)) for sentence in sentences)
        sentences = [sentence for rewritten_text in rewritten_texts for sentence in split_sentences(rewritten_text)]
    return [sentence for sentence in dict.fromkeys(sentences) if is_allowed(sentence, supported, clean)]


def _remove_contradictions(findings: list[str], impression: list[str]) -> tuple[list[str], list[str]]:
    """A claim overrides a denial, and an earlier side or size a later one. Other findings of the sentence stay."""
    claims = {claim for sentence in findings + impression for claim in get_claims(sentence)}
    history = ClaimHistory()

    def filter_section(sentences: list[str]) -> list[str]:
        valid_sentences = []
        for sentence in sentences:
            changed_findings = history.find_changes(sentence)
            replacements = [sentence]
            if changed_findings or find_false_denials(sentence, claims):
                replacements = write_statements(sentence, extract_findings(sentence) - changed_findings)
            for replacement in replacements:
                if not history.find_changes(replacement):
                    history.add(replacement)
                    valid_sentences.append(replacement)
        return valid_sentences

    valid_findings = filter_section(findings)
    history.start_impression()
    return valid_findings, filter_section(impression)


def _find_sentences_for_impression(findings: list[str], impression: list[str]) -> list[str]:
    impression_findings = extract_findings(" ".join(impression))
    selected_sentences = []
    for sentence in findings:
        if find_omitted_findings(extract_findings(sentence), impression_findings):
            selected_sentences.append(ReportSections(sentence).text)
            impression_findings |= extract_findings(sentence)
    return selected_sentences
