from lrta import Reporter
from lrta.inference.schemas import ReportText
from serve.token_counting import build_token_counter


def test_token_counter_with_maira_counts_both_sections_without_special_tokens(version_1):
    generator = Reporter.load(version_1 / "maira-model").generator
    count_tokens = build_token_counter(generator)
    expected = len(generator.tokenizer.tokenize("Clear lungs.")) + len(generator.tokenizer.tokenize("Normal."))
    assert count_tokens(ReportText(findings="Clear lungs.", impression="Normal.")) == expected > 0
    assert count_tokens(ReportText(findings="", impression="")) == 0
