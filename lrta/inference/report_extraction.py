"""Separate the report in a chat model's reply from refusals, disclaimers and conversational filler.

A list of refusal phrases is never complete, so the test is positive: a report states an observation about the chest.
The patterns are English, like the request.
"""

import re

from lrta.inference.openai_client import ChatCompletionError
from lrta.text.section_parser import split_report
from lrta.text.sections import ReportSections


def _compile_words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{pattern})\b", re.IGNORECASE)


_MARKDOWN = str.maketrans("\u2019", "'", "*#`")
_HORIZONTAL_RULE = re.compile(r"^[ \t]*[-_=]{3,}[ \t]*$", re.MULTILINE)
_HEADING = re.compile(r"\b(?:findings?|impressions?|conclusions?)[ \t]*(?::|$)", re.IGNORECASE | re.MULTILINE)
_FINDINGS_HEADING = re.compile(r"^[ \t]*(?i:findings?)[ \t]*(?::|$)|\bFINDINGS:", re.MULTILINE)
# A list number stays with its sentence.
_SENTENCE_BOUNDARY = re.compile(r"(?<=[.!?])(?<!^\d\.)(?<![.:] \d\.)\s+|(?<=[.!?][)\]])\s+|\s+(?=(?:Note|Disclaimer):)")
_CONTRAST = re.compile(r"[,;] (?:but|however,?) ")
_PLACEHOLDER = re.compile(r"\[[^\]]*[A-Za-z][^\]]*\]")

_CHEST_TERM = _compile_words(
    r"lungs?|\w*pulmonary|lobes?|lobar|heart|cardi\w+|mediastin\w+|hil(?:a|ar|um)|\w*pleura\w*|aort\w+|trachea\w*"
    r"|\w*diaphragm\w*|costophrenic|vascula\w+|ribs?|spine|vertebra\w*|clavic\w+|bones?|bony|osseous|soft tissues?"
    r"|effusions?|\w*thorax|pneumo\w+|o?edema|consolidat\w+|opaci\w+|infiltrat\w+|atelecta\w+|nodul\w+|mass(?:es)?"
    r"|fractures?|emphysema\w*|fibro\w+|granulom\w+|scar\w*|hernia|\w*scoliosis|congestion|hyper(?:infl|expan)\w+"
    r"|interstitial|air ?space|bronch\w+|tuberculosis|copd|calcifi\w+|lesions?|tubes?|catheters?|pacemaker|sternotomy"
    r"|abnormalit\w+|acute|normal|unremarkable|active disease|\w*adenopathy"
)
_DESCRIPTOR = _compile_words(
    r"no|without|there (?:is|are)|clear|normal|unremarkable|intact|sharp|midline|stable|seen|see|noted|present|evident"
    r"|visible|appears?|shows?|demonstrates?|left|right|bilateral\w*|\w*basilar|upper|lower|diffuse|patchy|focal|low"
    r"|mild\w*|moderate\w*|severe\w*|small|large|enlarge\w+|widened|increased|elevated|blunt\w+|hyper\w+|tortuous"
    r"|prominent|consistent|compatible|suggest\w*|concerning|suspicious|likely|probable|possible"
)
# These can occur in a real report, but a sentence that has one does not prove that the images were read.
_NON_OBSERVATION = _compile_words(
    r"cannot|can't|could not|unable|(?:im|not )possible|whether|if|would|should|must|typically|usually|generally"
    r"|normally|requires?|such as|look for|check|describes?|declined?|withheld|not (?:available|provided|performed)"
    r"|no (?:\w+ ){0,2}(?:images?|interpretation|report|assessment|analysis|comment)|can be"
)
_DISCLAIMER = _compile_words(
    r"sorry|apolog\w+|unfortunately|disclaimer|as an ai|ai[- ](?:generated|model|assistant|system)|language model"
    r"|(?:by|an) ai|artificial intelligence|i(?:'m| am) (?:not|an?|only|just|unable)|i(?:'d| would) be"
    r"|i (?:can(?:not|'t)?|won't|will|do not|don't|must|hope)(?! (?:not )?(?:see|exclude|rule out|identify|detect) )"
    r"|you|your|let me|feel free|here(?:'s| is| are)|below is|^(?:sure|certainly|of course)"
    r"|(?:qualified|licensed|certified|trained|medical|health ?care) (?:\w+ )?"
    r"(?:radiologists?|physicians?|doctors?|professionals?|providers?|clinicians?|practitioners?|experts?)"
    r"|(?:consult|see|ask|contact|by|only|to) an? (?:radiologist|physician|doctor|professional|clinician)"
    r"|(?:medical|professional) (?:advice|opinion|diagnosis|interpretation)|substitute for|not a diagnosis"
    r"|(?:research|educational|informational|illustrative|diagnostic) (?:purposes?|use)(?= only|\W*$| and)"
    r"|for research|(?:for|in) clinical (?:use|decision\w*)|patient care|polic(?:y|ies)|this (?:tool|assistant|model)"
)
_EXAMPLE_NOTICE = _compile_words(
    r"templates?|hypothetical|fictional|fictitious|made-up|placeholders?"
    r"|(?:generic|sample|mock|example) (?:\w+ )?report|(?:an|general|generic|illustrative) example"
    r"|not based on (?:the|these|your)|(?:might|could|would) look like"
)
_FOLLOW_UP = _compile_words(r"follow-?up|recommend\w*|correlat\w+|ct|mri|ultrasound|\d+ ?[cm]m")
_MAX_FRAGMENT_WORDS = 3


def extract_report(reply: str) -> ReportSections:
    """Return the reply's findings and impression. Raises ChatCompletionError if it has no observation."""
    text = _HORIZONTAL_RULE.sub("", reply.translate(_MARKDOWN))
    if _EXAMPLE_NOTICE.search(text):
        raise ChatCompletionError("not a report")
    if heading := _FINDINGS_HEADING.search(text):
        text = text[heading.start() :]
    findings, impression = map(_remove_disclaimers, split_report(_remove_unrelated_paragraphs(text))[:2])
    if not any(map(_is_observation, findings + impression)):
        raise ChatCompletionError("not a report")
    return ReportSections(" ".join(findings), " ".join(impression))


def _remove_unrelated_paragraphs(text: str) -> str:
    """Keep the paragraphs that have a heading, directly follow one, or have clinical content."""
    paragraphs = []
    follows_heading = False
    for paragraph in re.split(r"\n\s*\n", text.strip()):
        if follows_heading or _HEADING.search(paragraph) or _has_clinical_content(paragraph):
            paragraphs.append(paragraph)
        follows_heading = bool(_HEADING.fullmatch(paragraph.strip()))
    return "\n\n".join(paragraphs)


def _remove_disclaimers(section: str) -> list[str]:
    """Return the section's sentences. A disclaimer extends to the next sentence with clinical content."""
    sentences = []
    in_disclaimer = False
    for sentence in _SENTENCE_BOUNDARY.split(section):
        if _DISCLAIMER.search(sentence):
            in_disclaimer = True
            # "I cannot diagnose, but the lungs are clear."
            clause = _CONTRAST.split(sentence)[-1]
            if _is_observation(clause) and not _DISCLAIMER.search(clause):
                sentences.append(clause[0].upper() + clause[1:])
        elif sentence and (not in_disclaimer or _has_clinical_content(sentence)):
            in_disclaimer = False
            sentences.append(sentence)
    return sentences


def _has_clinical_content(text: str) -> bool:
    return bool(_CHEST_TERM.search(text) or _FOLLOW_UP.search(text))


def _is_observation(sentence: str) -> bool:
    if not _CHEST_TERM.search(sentence) or _NON_OBSERVATION.search(sentence) or _PLACEHOLDER.search(sentence):
        return False
    return bool(_DESCRIPTOR.search(sentence)) or len(sentence.split()) <= _MAX_FRAGMENT_WORDS
