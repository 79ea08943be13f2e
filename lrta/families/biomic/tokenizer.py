"""BART's tokenizer, trimmed to the tokens that reports use."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from tokenizers import Tokenizer, decoders, pre_tokenizers

from lrta.storage.io import read_json, write_json
from lrta.text.bpe import SPECIAL_TOKENS, PatientReport
from lrta.text.labeller import FINDINGS, extract_findings
from lrta.text.privacy import find_shared_items
from lrta.text.sections import ReportSections

START, PAD, END, IMPRESSION = range(len(SPECIAL_TOKENS))
_CUE_PREFIX = "cue "  # No byte-level token holds a space.
_SENTENCE_SEPARATOR = re.compile(r"(?<=\.) (?=\S)")


class ReportTokenizer:
    """A report is: findings, IMPRESSION, impression, END. Any text encodes, since every byte is kept.

    Each sentence is prefixed with a cue token for each finding that it states.
    """

    def __init__(self, tokenizer: Tokenizer, tokens: list[str]) -> None:
        """`tokens` are the special tokens, then the cue tokens, then the text tokens."""
        self.tokenizer = tokenizer
        self.tokenizer.encode_special_tokens = True  # "</s>" inside a report is text.
        self.tokens = tokens
        self._ids = {token: index for index, token in enumerate(tokens)}
        self.cue_ids = {
            token.removeprefix(_CUE_PREFIX): index
            for token, index in self._ids.items()
            if token.startswith(_CUE_PREFIX)
        }
        self.first_text_id = len(SPECIAL_TOKENS) + len(self.cue_ids)
        # The tokens that no sentence begins with: those without a leading space.
        self.continuation_ids = np.flatnonzero(
            [index >= self.first_text_id and token[0] != "Ġ" for index, token in enumerate(tokens)]
        )

    @classmethod
    def trim(cls, tokenizer: Tokenizer, reports: Iterable[PatientReport]) -> Self:
        cues = [_CUE_PREFIX + finding for finding in FINDINGS]
        base_tokens = SPECIAL_TOKENS + cues + sorted(pre_tokenizers.ByteLevel.alphabet())
        return cls(tokenizer, base_tokens).extend_vocabulary(reports)

    def extend_vocabulary(self, reports: Iterable[PatientReport]) -> Self:
        """Return a copy that appends the tokens in several patients' reports. Other tokens fall back to bytes."""
        shared_tokens = find_shared_items((patient_id, self._iterate_tokens(report)) for patient_id, report in reports)
        return type(self)(self.tokenizer, self.tokens + sorted(shared_tokens - set(self.tokens)))

    @classmethod
    def load(cls, directory: Path) -> Self:
        return cls(Tokenizer.from_file(str(directory / "tokenizer.json")), read_json(directory / "vocabulary.json"))

    def save(self, directory: Path) -> None:
        write_json(directory / "vocabulary.json", self.tokens)
        self.tokenizer.save(str(directory / "tokenizer.json"), pretty=False)

    def get_untrimmed_ids(self) -> list[list[int]]:
        """Return each token's ids in the untrimmed tokenizer. A cue token maps to the tokens of its finding's name."""
        ids = self.tokenizer.get_vocab()
        pieces_by_token = (
            self._tokenize(token.removeprefix(_CUE_PREFIX)) if token.startswith(_CUE_PREFIX) else [token]
            for token in self.tokens
        )
        return [[ids[piece] for piece in pieces] for pieces in pieces_by_token]

    def get_cue_ids(self, findings: Iterable[str]) -> list[int]:
        return sorted(self.cue_ids[finding] for finding in findings if finding in self.cue_ids)

    def ends_sentence(self, ids: Sequence[int]) -> bool:
        """Return whether `ids` end with a period. One after a digit may be a decimal point, and does not count."""
        text = "".join(self.tokens[token] for token in ids[-2:])
        return text.endswith(".") and not text[-2:-1].isdigit()

    def encode(self, report: ReportSections) -> list[int]:
        return [*self._encode_section(report.findings), IMPRESSION, *self._encode_section(report.impression), END]

    def decode(self, ids: Sequence[int]) -> ReportSections:
        impression_start = ids.index(IMPRESSION) if IMPRESSION in ids else len(ids)
        return ReportSections(
            self._decode_section(ids[:impression_start]), self._decode_section(ids[impression_start:])
        )

    def _iterate_tokens(self, report: ReportSections) -> Iterator[str]:
        yield from self._tokenize(report.findings)
        yield from self._tokenize(report.impression)

    def _tokenize(self, text: str) -> list[str]:
        # The leading space gives a first word the token that it has elsewhere.
        return self.tokenizer.encode(f" {text}", add_special_tokens=False).tokens if text else []

    def _encode_section(self, text: str) -> list[int]:
        ids = []
        for sentence in _SENTENCE_SEPARATOR.split(text):
            ids += self.get_cue_ids(extract_findings(sentence))
            for token in self._tokenize(sentence):
                if token in self._ids:
                    ids.append(self._ids[token])
                else:
                    ids += [self._ids[byte] for byte in token]
        return ids

    def _decode_section(self, ids: Sequence[int]) -> str:
        text: str = decoders.ByteLevel().decode(
            [self.tokens[token_id] for token_id in ids if token_id >= self.first_text_id]
        )
        return text.strip()
