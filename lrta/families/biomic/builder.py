"""Build an untrained BiomicModel from a BART and a tag encoder, or extend a trained one."""

from collections.abc import Sequence
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from lrta.errors import InputError
from lrta.families.biomic.model import NO_FINDING, BiomicModel
from lrta.families.biomic.ngram_proposer import NgramProposer
from lrta.families.biomic.tokenizer import PAD, START, ReportTokenizer
from lrta.models.pretrained import load_pretrained, select_layer_indices
from lrta.models.vision.features import FeatureDims
from lrta.settings import BiomicSettings, PretrainedModelSettings
from lrta.text.bpe import PatientReport, list_shared_words, train_tokenizer

_NGRAM_SAMPLE_SIZE = 10_000


def build_biomic_model(
    settings: BiomicSettings, reports: Sequence[PatientReport], tags: list[str], dims: FeatureDims
) -> BiomicModel:
    """`reports` are the training reports, which determine the vocabulary."""
    bart = load_pretrained(settings.bart, AutoModelForSeq2SeqLM)
    _check_context_length(settings, bart)
    words = [] if settings.bart.source else list_shared_words(reports)
    tokenizer = ReportTokenizer.trim(load_tokenizer(settings.bart, words), reports)
    _rebuild_token_embeddings(bart, tokenizer.get_untrimmed_ids())
    tags = [NO_FINDING, *tags]
    model = BiomicModel(prune_layers(bart, settings), tokenizer, tags, _embed_tags(settings.tag_encoder, tags), dims)
    model.ngram_proposer = build_ngram_proposer(tokenizer, reports)
    return model


def build_ngram_proposer(tokenizer: ReportTokenizer, reports: Sequence[PatientReport]) -> NgramProposer:
    sample = reports[:: len(reports) // _NGRAM_SAMPLE_SIZE + 1]
    return NgramProposer.count((patient_id, [START, *tokenizer.encode(report)]) for patient_id, report in sample)


def extend_biomic_model(
    model: BiomicModel, settings: BiomicSettings, reports: Sequence[PatientReport], tags: list[str]
) -> BiomicModel:
    """Add the tokens and tags of new data to a trained model, in place. Existing embeddings are unchanged."""
    _check_context_length(settings, model.bart)
    known_tokens = model.vocabulary.tokens
    tokenizer = model.vocabulary.extend_vocabulary(reports)
    # A new token's embedding is initialised to the mean of its bytes' embeddings.
    byte_ids = [[known_tokens.index(byte) for byte in token] for token in tokenizer.tokens[len(known_tokens) :]]
    _rebuild_token_embeddings(model.bart, [[index] for index in range(len(known_tokens))] + byte_ids)
    new_tags = [tag for tag in tags if tag not in model.tags]
    vectors = _embed_tags(settings.tag_encoder, [NO_FINDING, *new_tags])
    if vectors.shape[1] != model.tag_vectors.shape[1]:
        raise InputError("writer.tag_encoder is not the one that the init model was made with. Use its recipe.")
    aligned_vectors = vectors[1:] - vectors[0] + model.tag_vectors[0]
    model.vocabulary = tokenizer
    model.tags = model.tags + new_tags
    model.ngram_proposer = build_ngram_proposer(tokenizer, reports)
    model.tag_vectors = torch.cat([model.tag_vectors, aligned_vectors])
    return model


def _check_context_length(settings: BiomicSettings, bart: Any) -> None:
    if settings.max_tokens > bart.config.max_position_embeddings:
        raise InputError(f"writer.max_tokens is above this BART's {bart.config.max_position_embeddings}. Lower it.")


def load_tokenizer(model_settings: PretrainedModelSettings, texts: list[str]) -> Tokenizer:
    if model_settings.source:
        return AutoTokenizer.from_pretrained(model_settings.local_source).backend_tokenizer
    return train_tokenizer(texts)


def _rebuild_token_embeddings(bart: Any, source_ids: list[list[int]]) -> None:
    """Replace BART's vocabulary. New token i starts as the mean embedding of the old tokens `source_ids[i]`."""
    embeddings = bart.get_input_embeddings().weight.detach()
    vectors = torch.stack([embeddings[ids].mean(dim=0) for ids in source_ids])
    bart.resize_token_embeddings(len(source_ids), mean_resizing=False)
    bart.get_input_embeddings().weight.data.copy_(vectors)
    bart.config.pad_token_id = PAD


def prune_layers(bart: Any, settings: BiomicSettings) -> Any:
    for stack, name in [(bart.model.encoder, "encoder_layers"), (bart.model.decoder, "decoder_layers")]:
        kept_indices = select_layer_indices(len(stack.layers), getattr(settings, name), f"writer.{name}")
        stack.layers = nn.ModuleList(stack.layers[index] for index in kept_indices)
        setattr(bart.config, name, len(kept_indices))
    return bart


@torch.no_grad()
def _embed_tags(model_settings: PretrainedModelSettings, tags: list[str]) -> Tensor:
    """Return (tags, tag_dim) embeddings, centred on their mean."""
    encoder = load_pretrained(model_settings)
    tag_tokenizer = load_tokenizer(model_settings, tags)
    vectors = torch.cat(
        [encoder(torch.tensor([tag_tokenizer.encode(tag).ids])).last_hidden_state.mean(1) for tag in tags]
    )
    # Short medical phrases have almost equal embeddings, and the model needs their differences.
    return vectors - vectors.mean(dim=0)
