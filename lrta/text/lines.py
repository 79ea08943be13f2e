"""Tell the line breaks of hard-wrapped prose from those that separate statements."""

import re
from itertools import groupby

BULLET = re.compile(r"(?:[-*+>\u2013\u2014]+ |[-*](?=[A-Za-z])|[\u2022\u00b7\u25aa\u25cf\u25e6] ?)")
_LIST_ITEM = re.compile(r"\(?(\d{1,2})[.)](?: |(?=[A-Z]))")
_FIELD_LABEL = re.compile(r"[A-Z][A-Za-z/&(),' -]{0,40}:(?!\d)")
_TERMINATED = re.compile(r"[.!?\u3002\uff01\uff1f][\"')\]]?$")
# No statement ends in one of these words.
_FUNCTION_WORDS = re.compile(
    r"an?|the|of|and|n?or|but|with|without|within|in|on|at|to|for|from|by|as|than|is|are|was|were|has|have|be|been|"
    r"may|could|any|which|that|versus|dr|not",
    re.IGNORECASE,
)
# Few statements end in one of these words.
_MODIFIERS = re.compile(
    r"no|acute|focal|pleural|pulmonary|cardiopulmonary|vascular|cardiac|airspace|upper|lower|middle|definite|there",
    re.IGNORECASE,
)
_CONTINUATIONS = re.compile(
    r"(?:of|and|n?or|but|with|without|within|in|on|at|to|for|from|by|than|is|are|was|were|has|have|which|seen)\b",
    re.IGNORECASE,
)
# With an initial capital, these words start a statement. Any other such word may be a proper noun.
_STATEMENT_OPENERS = re.compile(
    r"(?:No|Not|The|There|This|An|A(?= [a-z])|"
    r"Normal|Negative|Clear|Stable|Unchanged|New|Small|Large|Mild\w*|Moderate\w*|Severe\w*|"
    r"Trace|Tiny|Minimal|Marked|Left|Right|Bilateral|Bibasilar|Both|Heart|Lungs?|Cardi\w+|Pleura\w*|Pulmonary|"
    r"Mediastin\w+|Bon[ey]s?|Possible|Probable|Patchy|Diffuse|Low|Old|Calcified|Increased|Enlarged|Otherwise|"
    r"Electronically|Signed|Dictated|"
    r"Effusions?|Pneumo\w+|Edema|Atelectasis|Consolidation|Emphysema|Hyper\w+|Scoliosis|Nodules?|Fractures?)(?![\w-])"
)
# Text is not wrapped at fewer columns than these: the first for punctuated text, the second for other text.
_MIN_PROSE_WIDTH = 24
_MIN_UNPUNCTUATED_WIDTH = 60


def unwrap_lines(text: str) -> list[str]:
    """The logical lines of `text`, with whitespace collapsed. An empty string separates two paragraphs."""
    lines = [line.strip() for line in text.splitlines()]
    logical_lines: list[str] = []
    for has_text, paragraph in groupby(lines, key=bool):
        if has_text:
            if logical_lines:
                logical_lines.append("")
            logical_lines += _unwrap_paragraph(list(paragraph))
    return logical_lines


def join_statements(lines: list[str]) -> str:
    """Join logical lines into one, without bullets and with a full stop after each statement."""
    statements = []
    for line in lines:
        bullet = BULLET.match(line)
        statement = line[bullet.end() :] if bullet else line
        if any(map(str.isalnum, statement)) and not is_terminated(statement) and statement[-1] not in ":\uff1a":
            statement = statement.rstrip(",; ") + "."
        if statement:
            statements.append(statement)
    return " ".join(statements)


def is_terminated(line: str) -> bool:
    return bool(_TERMINATED.search(line[-2:]))


def is_incomplete(line: str) -> bool:
    """Whether `line` ends in a word that needs another after it."""
    last_word = line.rpartition(" ")[2]
    return bool(_FUNCTION_WORDS.fullmatch(last_word) or _MODIFIERS.fullmatch(last_word))


def is_continuation(line: str) -> bool:
    """Whether `line` starts with a word that needs another before it."""
    return bool(_CONTINUATIONS.match(line)) and not line[:2].istitle()


def _unwrap_paragraph(raw_lines: list[str]) -> list[str]:
    lines = [" ".join(line.split()) for line in raw_lines]
    width = max(map(len, raw_lines))
    # Redaction after wrapping shortens a line, so a long line counts as full a little before the margin.
    margin = width * 0.85 if width >= _MIN_UNPUNCTUATED_WIDTH else width
    min_width = _MIN_PROSE_WIDTH if is_terminated(lines[-1]) else _MIN_UNPUNCTUATED_WIDTH
    groups: list[list[str]] = []
    next_item_number = 1
    for index, line in enumerate(lines):
        item = _LIST_ITEM.match(line)
        is_item = item is not None and int(item[1]) in (1, next_item_number)
        if item and is_item:
            next_item_number = int(item[1]) + 1
        if index == 0 or is_item:
            groups.append([line])
            continue
        previous = lines[index - 1]
        is_full = width >= min_width and len(raw_lines[index - 1]) + 1 + len(line.partition(" ")[0]) > margin
        if not _is_wrapped(previous, line, is_full, first_line=groups[-1][0]):
            groups.append([line])
        elif previous.endswith("-") and previous[-2:-1].isalnum():
            groups[-1].append(line)
        else:
            groups[-1].append(f" {line}")
    return ["".join(group) for group in groups]


def _is_wrapped(previous: str, line: str, is_full: bool, first_line: str) -> bool:
    """Whether `line` continues `previous`. `is_full` means that its first word would not have fitted there."""
    if bullet := BULLET.match(line):
        return is_full and line[bullet.end() :][:1].islower() and not BULLET.match(first_line)
    if is_terminated(previous):
        return is_full and not _FIELD_LABEL.match(line)
    last_word, first_word = previous.rpartition(" ")[2], line.partition(" ")[0]
    if _FUNCTION_WORDS.fullmatch(last_word) and last_word != "A":
        return True
    if _FIELD_LABEL.match(line):
        return False
    if previous[-1] in ":(/&" or (previous.endswith("-") and previous[-2:-1].isalnum()):
        return True
    if _STATEMENT_OPENERS.match(line):
        return False
    if previous[-1] in ",;" or _MODIFIERS.fullmatch(last_word):
        return True
    if line[0].islower():
        # Lower case shows a continuation only if the statement itself starts with a capital.
        starts_in_lower_case = next(filter(str.isalpha, first_line[:8]), "A").islower()
        return is_full or not starts_in_lower_case or is_terminated(line) or bool(_CONTINUATIONS.match(line))
    return is_full or line[0] in "(_" or (first_word.isupper() and bool(_CONTINUATIONS.match(line)))
