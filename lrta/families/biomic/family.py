"""LRTA-BioMIC as a model family."""

from collections.abc import Sequence
from pathlib import Path

import torch
from transformers import AutoModelForSeq2SeqLM

from lrta.data.study import Study
from lrta.families.biomic.builder import prune_layers
from lrta.families.biomic.generator import BiomicGenerator
from lrta.families.biomic.model import BiomicModel
from lrta.families.biomic.tokenizer import ReportTokenizer
from lrta.inference.sampling import DecodingConfig
from lrta.models.pretrained import load_config, load_pretrained
from lrta.models.quantization import pack_linear_layers
from lrta.models.tagger import Tagger
from lrta.models.vision.features import FeatureDims
from lrta.settings import Settings
from lrta.text.bpe import train_tokenizer
from lrta.text.labeller import FINDINGS
from lrta.training.family import MetaModel, ModelFamily
from lrta.training.meta_models import get_architecture
from lrta.training.targets import find_required_sections


class BiomicFamily(ModelFamily):
    title = "LRTA-BioMIC"

    def build_decoding_config(self, settings: Settings, training: Sequence[Study]) -> DecodingConfig:
        sections = find_required_sections(training)
        return DecodingConfig(settings.writer.max_tokens, sections, **settings.decoding.model_dump())

    def build_meta_model(self, settings: Settings, dims: FeatureDims, image_token_count: int) -> MetaModel:
        biomic = settings.writer
        bart = prune_layers(load_pretrained(get_architecture(biomic.bart), AutoModelForSeq2SeqLM), biomic)
        tag_vectors = torch.zeros(len(FINDINGS), load_config(get_architecture(biomic.tag_encoder)).hidden_size)
        model = BiomicModel(bart, ReportTokenizer.trim(train_tokenizer([]), []), list(FINDINGS), tag_vectors, dims)
        model.add_region_attention(biomic.regions, biomic.fusion)
        return MetaModel(model, bart.config.decoder_layers, bart.config.hidden_size, biomic.max_tokens)

    def load_generator(
        self, directory: Path, tagger: Tagger | None, config: DecodingConfig, device: torch.device
    ) -> BiomicGenerator:
        model = BiomicModel.load(directory)
        if device.type == "cpu":
            pack_linear_layers(model)
        return BiomicGenerator(tagger, model.to(device), config)
