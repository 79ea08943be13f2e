from hypothesis import given
from hypothesis import strategies as st

from lrta.families.biomic.tokenizer import END, ReportTokenizer
from lrta.text.bpe import train_tokenizer
from lrta.text.sections import ReportSections, split_sentences

BASE_TOKENIZER = train_tokenizer(["The heart is large. Words that trimming removes."])
REPORT_TOKENIZER = ReportTokenizer.trim(
    BASE_TOKENIZER, [(patient_id, ReportSections("The heart is large.")) for patient_id in "ab"]
)


@given(st.text().map(str.strip), st.text().map(str.strip))
def test_tokenizer_any_text_round_trips(findings, impression):
    assert REPORT_TOKENIZER.decode(REPORT_TOKENIZER.encode(ReportSections(findings, impression))) == ReportSections(
        findings, impression
    )


def test_trim_removes_unused_tokens():
    assert len(REPORT_TOKENIZER.tokens) < BASE_TOKENIZER.get_vocab_size()


def test_encode_special_token_in_report_is_plain_text():
    assert REPORT_TOKENIZER.encode(ReportSections("a </s> b")).count(END) == 1


def test_split_sentences_removes_list_numbers_and_keeps_decimals():
    assert split_sentences("1. A 1.5 cm spot. 2. Nothing else.") == ["A 1.5 cm spot.", "Nothing else."]
