"""Peak GPU memory and step time of the papers' models, with random weights. It needs no Ray, DeepSpeed or download.

Usage: python benchmarks/gpu_memory.py [--tiny]
`--tiny` is a smoke test: it uses the demos' sizes, on the CPU.
"""

import gc
import statistics
import sys
import time

import torch
from torch.nn.functional import cross_entropy

from lrta.families.maira.model import MairaModel
from lrta.models.vision.features import ImageFeatures, build_view_pairs
from lrta.training.memory_estimate import count_parameters
from lrta.training.meta_models import build_meta_models
from lrta.training.optimizer import build_optimizer, enable_gradient_checkpointing
from pipelines.recipes import load_recipe
from pipelines.reporting.text import format_table

TINY = "--tiny" in sys.argv
DEVICE = "cpu" if TINY else "cuda"
LRTA, MAIRA = ("demo", "demo-maira") if TINY else ("paper-lrta", "paper-maira")
STEPS = 6
REPORT_TOKENS = 20 if TINY else 100
# A run trims BART's vocabulary to the tokens that its reports use: about this many on Open-i.
TRIMMED_VOCABULARY = "writer.bart.config.vocab_size=3000"
CHECKPOINTING = "compute.gradient_checkpointing=true"
CASES = {
    "LRTA, full fine-tuning (goal: 7 GB)": (LRTA, 4, [TRIMMED_VOCABULARY]),
    "LRTA, low memory (goal: 3 GB)": (LRTA, 4, [TRIMMED_VOCABULARY, CHECKPOINTING, "finetune.rates.bart=0"]),
    "MAIRA with LoRA, two images": (MAIRA, 1, [CHECKPOINTING, "maira.lora_rank=16"]),
}


def build_random_features(dims, image_token_count, batch_size):
    shapes = [dims.clip], [dims.resnet], [29, dims.region], [29, 4], [image_token_count, dims.token], [0, dims.token]
    images = ImageFeatures(*(torch.randn(2 * batch_size, *shape) for shape in shapes))
    return build_view_pairs(images, torch.arange(2 * batch_size).view(batch_size, 2)).to(DEVICE)


def compute_loss(model, features):
    ids = torch.randint(20, 200, (len(features.clip), REPORT_TOKENS), device=DEVICE)
    if isinstance(model, MairaModel):
        return model.compute_response_loss(
            [model.build_prompt("findings", pair, [], "", 0) for pair in features.unbatch()], ids.tolist()
        )
    logits, selection_logits = model(features, torch.arange(3, device=DEVICE).expand(len(ids), -1), ids)
    return cross_entropy(logits, ids.flatten()) + selection_logits.mean()


def measure_training(recipe, batch_size, overrides):
    settings = load_recipe(recipe, overrides)
    meta_models = build_meta_models(settings, DEVICE)
    meta_models.encoders.cpu()  # Training reads cached features.
    model = meta_models.report_model.model.train()
    features = build_random_features(meta_models.encoders.dims, meta_models.image_token_count, batch_size)
    optimizer = build_optimizer(dict(model.named_children()), settings.finetune, 1e-5)
    if settings.compute.gradient_checkpointing:
        enable_gradient_checkpointing(model)
    if not TINY:
        torch.cuda.reset_peak_memory_stats()
    seconds = []
    for _ in range(STEPS):
        started = time.perf_counter()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=not TINY):
            loss = compute_loss(model, features)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        getattr(torch, DEVICE).synchronize()
        seconds.append(time.perf_counter() - started)
    peak_gigabytes = "" if TINY else torch.cuda.max_memory_allocated() / 1e9
    step_seconds = statistics.median(seconds[1:])
    return {
        "parameters": count_parameters(model),
        "batch": batch_size,
        "peak GB": peak_gigabytes,
        "seconds a step": step_seconds,
    }


if not (TINY or torch.cuda.is_available()):
    sys.exit("This needs a GPU, with 40 GB for the last row.")
rows = {}
for name, case in CASES.items():
    rows[name] = measure_training(*case)
    gc.collect()
print("The demos' sizes on a CPU" if TINY else torch.cuda.get_device_name(), format_table(rows), sep="\n")
