"""The length of a report in its model's own tokens, for the chat route's `usage`."""

from copy import deepcopy

from lrta.inference.generator import ReportGenerator
from lrta.inference.schemas import Report
from serve.openai_api import CountTokens


def build_token_counter(generator: ReportGenerator) -> CountTokens:
    # A copy, because the generation thread changes the tokenizer's settings while it encodes prompts.
    tokenizer = deepcopy(generator.tokenizer)

    def count_tokens(report: Report) -> int:
        sections = (report.findings, report.impression)
        return sum(len(tokenizer.encode(section, add_special_tokens=False)) for section in sections)

    return count_tokens
