"""Run a trained model's weights through Hugging Face's `generate`."""

import torch
from timing import DEVICE
from transformers import GenerationConfig
from transformers.modeling_outputs import BaseModelOutput

from lrta.families.biomic.model import BiomicModel
from lrta.families.biomic.tokenizer import END, PAD, START
from lrta.hardware import has_fast_bf16

BEST_PRECISION = "bfloat16" if has_fast_bf16(DEVICE) else "float32"


def load_model(run):
    model = BiomicModel.load(run / "model/writer").to(DEVICE)
    model.bart.model.decoder.to(getattr(torch, BEST_PRECISION))
    model.bart.generation_config = GenerationConfig(decoder_start_token_id=START, pad_token_id=PAD, eos_token_id=END)
    return model


@torch.inference_mode()
def generate(model, features, tags, **lengths):
    encoded = model.encode(features, model.encode_tags(tags))
    states = BaseModelOutput(encoded.states.to(getattr(torch, BEST_PRECISION)))
    return model.bart.generate(encoder_outputs=states, attention_mask=encoded.mask.long(), **lengths)
