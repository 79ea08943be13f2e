"""Train a small byte-level BPE tokenizer, for a model that starts from random weights."""

from collections.abc import Iterable, Iterator, Sequence

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from lrta.text.privacy import find_shared_items
from lrta.text.sections import ReportSections

SPECIAL_TOKENS = ["<s>", "<pad>", "</s>", "<mask>"]

PatientReport = tuple[str, ReportSections]  # A patient id, and one of that patient's reports.


def list_shared_words(reports: Sequence[PatientReport]) -> list[str]:
    """Text to train a tokenizer on: each occurrence of a word that several patients' reports hold."""
    splitter = pre_tokenizers.ByteLevel(add_prefix_space=False)

    def iterate_words(report: ReportSections) -> Iterator[str]:
        text = f" {report.text}"
        return (text[start:end] for _, (start, end) in splitter.pre_tokenize_str(text))

    shared_words = find_shared_items((patient_id, iterate_words(report)) for patient_id, report in reports)
    return [word for _, report in reports for word in iterate_words(report) if word in shared_words]


def train_tokenizer(texts: Iterable[str], size: int = 1000) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=SPECIAL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer
