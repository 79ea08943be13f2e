"""Detect and remove the repetitions that a decoder produces when it loops. All functions take linear time."""

import re
from collections import Counter
from functools import lru_cache
from itertools import chain, pairwise

from lrta.text.sections import UNSPACED_SCRIPTS

_MIN_REPEAT_COUNT = 3
_MAX_PHRASE_LENGTH = 12
_SENTENCE_END = re.compile(
    r"[.!?\u0964\u061f\u3002\uff01\uff1f]"
    r"(?:(?<=[\u3002\uff01\uff1f])|(?<!\b(?:[Dd]r|DR|vs|VS)\.)(?<!\b[A-Za-z]\.[A-Za-z]\.)\s|(?<=[a-z]\.)(?=[A-Z]))"
)
# The second range holds the vowel signs of Indic scripts, which \w does not match.
_WORD = re.compile(rf"\d+\.\d+|(?:[^\W_{UNSPACED_SCRIPTS}]+|[\u0900-\u0963\u0966-\u0dff])+|[{UNSPACED_SCRIPTS}]")
_REDACTION = re.compile(r"x{3,}")
_DIMENSION = re.compile(r"[\d.]+|x|by|[cm]m")
_DOUBLED_WORD = re.compile(r"\b(\w{4,})(?:,| or| and)? \1\b", re.IGNORECASE)
_SIDES = frozenset(["left", "right"])
# Each of these gives a repeated phrase another referent: "upper lobe opacity and lower lobe opacity".
_QUALIFIERS = _SIDES | {"upper", "middle", "mid", "lower", "anterior", "posterior", "medial", "lateral"}
_PHRASE_SEPARATORS = frozenset(["and", "or", "with", "but", "than", ","])


def remove_loops(text: str) -> str:
    """`text` without its repeated sentences, and with a phrase that occurs three times in a row written once.

    Text without a loop is returned unchanged.
    """
    # Collapsing a phrase can make two sentences equal, so another pass may be needed.
    while _may_have_loop(text):
        result = _remove_repeated_sentences(text)
        for phrase_length in range(1, _MAX_PHRASE_LENGTH + 1):
            result = _collapse_phrases(result, phrase_length)
        if result == text:
            break
        text = result.strip()
    return text


def has_stutter(sentence: str) -> bool:
    """Whether `sentence` has a word twice in a row, or a phrase twice for the same side and zone."""
    if _DOUBLED_WORD.search(sentence):
        return True
    phrases: list[list[str]] = [[]]
    for word in re.findall(r"\w+|,", sentence.lower()):
        if word in _PHRASE_SEPARATORS:
            phrases.append([])
        else:
            phrases[-1].append(word)
    qualifiers_by_bigram: dict[tuple[str, str], set[frozenset[str]]] = {}
    for words in phrases:
        qualifiers = _QUALIFIERS.intersection(words)
        for index in range(len(words) - 1):
            bigram = (words[index], words[index + 1])
            if min(map(len, bigram)) < 4:
                continue
            earlier = qualifiers_by_bigram.setdefault(bigram, set())
            if earlier and (not qualifiers or qualifiers in earlier or frozenset() in earlier):
                return True
            earlier.add(qualifiers)
    return False


def _remove_repeated_sentences(text: str) -> str:
    kept = []
    seen: set[tuple[str, ...]] = set()
    for sentence in _split_after_sentences(text):
        words = _get_words(sentence)
        # List numbers and fully redacted sentences are not repetitions.
        is_comparable = any(map(str.isalpha, sentence)) and not all(map(_REDACTION.fullmatch, words))
        if not (is_comparable and words in seen):
            kept.append(sentence)
        elif kept and re.fullmatch(r"\s*\d{1,2}\.\s*", kept[-1]):
            kept.pop()
        seen.add(words)
    return "".join(kept)


def _split_after_sentences(text: str) -> list[str]:
    """Pieces whose concatenation is `text`."""
    offsets = [0, *(match.end() for match in _SENTENCE_END.finditer(text)), len(text)]
    return [text[start:end] for start, end in pairwise(offsets) if start < end]


@lru_cache(maxsize=2**16)
def _get_words(sentence: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(sentence.lower()))


def _may_have_loop(text: str) -> bool:
    """A fast necessary condition: a sentence or a bigram is repeated."""
    sentences = list(map(_get_words, _split_after_sentences(text)))
    if len(set(sentences)) < len(sentences):
        return True
    words = list(chain.from_iterable(sentences))
    if len(words) - len(set(words)) < _MIN_REPEAT_COUNT - 1:
        return False
    # A looping phrase repeats each of its bigrams three times. A looping word repeats its own bigram twice.
    return any(
        count >= _MIN_REPEAT_COUNT or (count == 2 and first == second and _can_loop([first]))
        for (first, second), count in Counter(pairwise(words)).items()
        if count > 1
    )


def _collapse_phrases(text: str, phrase_length: int) -> str:
    matches = list(_WORD.finditer(text))
    words = [match[0].lower() for match in matches]
    kept = []
    position = index = 0
    while index + _MIN_REPEAT_COUNT * phrase_length <= len(words):
        # words[index:end] has the period phrase_length.
        end = index + phrase_length
        while end < len(words) and words[end] == words[end - phrase_length]:
            end += 1
        repeat_count = (end - index) // phrase_length
        if repeat_count >= _MIN_REPEAT_COUNT and _can_loop(words[index : index + phrase_length]):
            kept.append(text[position : matches[index + phrase_length - 1].end()])
            position = matches[index + repeat_count * phrase_length - 1].end()
        index = end - phrase_length + 1
    return "".join(kept) + text[position:]


def _can_loop(phrase: list[str]) -> bool:
    """Redaction marks and dimensions, as in "2 x 2 x 2 cm", repeat in correct text."""
    return not all(_REDACTION.fullmatch(word) or _DIMENSION.fullmatch(word) for word in phrase)
