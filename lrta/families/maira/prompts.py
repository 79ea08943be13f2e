"""MAIRA's four prompts, as tokens in the LLM's own chat template."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from tokenizers import decoders
from transformers import PreTrainedTokenizerFast

from lrta.settings import MairaSettings
from lrta.text.bpe import train_tokenizer
from lrta.text.sections import ReportSections

IMAGE = -1  # The placeholder id of one image token.

_IMAGE_SLOT = "<image>"
_PROMPT_SLOT = "\x00question\x00"
_RESPONSE_SLOT = "\x00answer\x00"
# By section, and whether there is a lateral image.
PROMPTS = {
    ("findings", False): "Describe the findings in the frontal chest X-ray <image>.",
    ("findings", True): "Describe the findings in the frontal <image> and lateral <image> chest X-rays.",
    ("impression", False): "Give the impression of the frontal chest X-ray <image>.",
    ("impression", True): "Give the impression of the frontal <image> and lateral <image> chest X-rays.",
}

# Vicuna ships no chat template. It was trained with this system prompt, so the text must stay verbatim.
_VICUNA_TEMPLATE = (
    "{{ bos_token or '' }}{% if messages[0].role != 'system' %}A chat between a curious user and an artificial "
    "intelligence assistant. The assistant gives helpful, detailed, and polite answers to the user's questions."
    "{% endif %}{% for m in messages %}{% if m.role == 'system' %}{{ m.content }}{% elif m.role == 'user' %} USER: "
    "{{ m.content }}{% else %} ASSISTANT: {{ m.content }}{{ eos_token }}{% endif %}{% endfor %}"
)
_PHI_3_TEMPLATE = "{% for m in messages %}{{ '<|' + m.role + '|>\\n' + m.content + '<|end|>\\n' }}{% endfor %}"


def ensure_chat_template(tokenizer: Any, model_type: str) -> Any:
    tokenizer.chat_template = tokenizer.chat_template or (_PHI_3_TEMPLATE if model_type == "phi3" else _VICUNA_TEMPLATE)
    return tokenizer


def train_chat_tokenizer(texts: Iterable[str], model_type: str, vocabulary_size: int) -> Any:
    """A small tokenizer, for an LLM that starts from random weights."""
    roles = ["<|system|>", "<|user|>", "<|assistant|>", "<|end|>"] if model_type == "phi3" else []
    template_texts = [*PROMPTS.values(), _VICUNA_TEMPLATE, "Likely findings: none. Indication:"]
    backend_tokenizer = train_tokenizer([*texts, *template_texts], vocabulary_size - len(roles))
    backend_tokenizer.decoder = decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend_tokenizer, bos_token="<s>", eos_token="</s>")
    tokenizer.add_special_tokens({"extra_special_tokens": roles})
    return tokenizer


class PromptBuilder:
    def __init__(self, tokenizer: Any, settings: MairaSettings) -> None:
        self.tokenizer = tokenizer
        self.settings = settings
        self.sections = ("findings", "impression") if settings.sections == "both" else ("findings",)
        turns = {"system": settings.system, "user": _PROMPT_SLOT, "assistant": _RESPONSE_SLOT}
        messages = [{"role": role, "content": content} for role, content in turns.items() if content]
        prefix, rest = tokenizer.apply_chat_template(messages, tokenize=False).split(_PROMPT_SLOT)
        separator, suffix = rest.split(_RESPONSE_SLOT)
        self._prefix_ids = self._encode_template(prefix.rstrip(" "))
        self._separator_ids = self._encode_template(separator.rstrip(" "))
        # A trailing space in the template is tokenized with the next word.
        self._prompt_leading_space = " " if prefix.endswith(" ") else ""
        self._response_leading_space = " " if separator.endswith(" ") else ""
        end_token_ids = [token for token in self._encode_template(suffix) if token in tokenizer.added_tokens_decoder]
        self.stop_token_ids: list[int] = list(dict.fromkeys([*end_token_ids, tokenizer.eos_token_id]))

    def encode_prompt(
        self, section: str, view_count: int, image_token_count: int, tags: Collection[str], indication: str
    ) -> list[int]:
        first_segment, *later_segments = PROMPTS[section, view_count == 2].split(_IMAGE_SLOT)
        if self.settings.indication and indication.strip():
            later_segments[-1] += f" Indication: {ReportSections(' '.join(indication.split())).text}"
        if self.settings.tags:
            later_segments[-1] += f" Likely findings: {', '.join(sorted(tags)) or 'none'}."
        ids = self._prefix_ids + self._encode_text(self._prompt_leading_space + first_segment.rstrip())
        for text in later_segments:
            ids += [IMAGE] * image_token_count + self._encode_text(text.rstrip())
        return ids + self._separator_ids

    def encode_response(self, text: str) -> list[int]:
        return [*self._encode_text(self._response_leading_space + text), self.stop_token_ids[0]]

    def decode(self, ids: Sequence[int]) -> str:
        text: str = self.tokenizer.decode(ids, skip_special_tokens=True)
        return text.strip()

    def _encode_template(self, text: str) -> list[int]:
        ids: list[int] = self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=False)
        return ids

    def _encode_text(self, text: str) -> list[int]:
        """Encode special tokens in a report or an indication, such as `</s>`, as plain text."""
        ids: list[int] = self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        return ids
