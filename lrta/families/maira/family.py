"""MAIRA-RRG24 as a model family."""

from collections.abc import Sequence
from pathlib import Path

import torch

from lrta.data.study import Study
from lrta.families.maira.generator import MairaGenerator
from lrta.families.maira.llm import load_llm
from lrta.families.maira.model import MairaModel, check_context_length
from lrta.families.maira.prompts import PromptBuilder, ensure_chat_template, train_chat_tokenizer
from lrta.hardware import has_fast_bf16
from lrta.inference.sampling import DecodingConfig
from lrta.models.quantization import pack_linear_layers
from lrta.models.tagger import Tagger
from lrta.models.vision.features import FeatureDims
from lrta.settings import Settings
from lrta.training.family import MetaModel, ModelFamily
from lrta.training.meta_models import get_architecture
from lrta.training.targets import find_required_sections

_PROMPT_TOKEN_COUNT = 64  # An estimate of the text tokens in a prompt.


class MairaFamily(ModelFamily):
    title = "MAIRA-RRG24"

    def build_decoding_config(self, settings: Settings, training: Sequence[Study]) -> DecodingConfig:
        sections = tuple(name for name in find_required_sections(training) if settings.maira.sections in ("both", name))
        return DecodingConfig(settings.maira.max_tokens, sections, **settings.decoding.model_dump())

    def build_meta_model(self, settings: Settings, dims: FeatureDims, image_token_count: int) -> MetaModel:
        maira = settings.maira
        prompt_builder = PromptBuilder(ensure_chat_template(train_chat_tokenizer([], "llama", 300), "llama"), maira)
        model = MairaModel(load_llm(get_architecture(maira.llm), maira), prompt_builder, image_token_count, dims.token)
        view_count = 2 if maira.laterals else 1
        token_count = view_count * image_token_count + maira.max_tokens
        config = model.llm.config
        check_context_length(config, token_count)
        return MetaModel(model, config.num_hidden_layers, config.hidden_size, token_count + _PROMPT_TOKEN_COUNT)

    def load_generator(
        self, directory: Path, tagger: Tagger | None, config: DecodingConfig, device: torch.device
    ) -> MairaGenerator:
        # A 13B model in fp32 would fill most GPUs.
        dtype = "bfloat16" if device.type == "cuda" and has_fast_bf16("cuda") else "float32"
        model = MairaModel.load(directory, dtype)
        if device.type == "cpu":
            pack_linear_layers(model.llm)
        return MairaGenerator(tagger, model.to(device), config)
