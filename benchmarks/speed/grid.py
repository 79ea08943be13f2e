"""The LRTA paper's six fine-tuning trials of 20 epochs, on phantoms and the demo's tiny networks."""

import tempfile
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

from timing import print_comparison

from pipelines.cluster.connection import connect_to_ray
from pipelines.recipes import build_settings, load_recipe
from pipelines.run.run_directory import RunDirectory

paper = load_recipe("paper-lrta")
# Pretraining is shortened, or fine-tuning would have nothing left to learn.
demo = load_recipe("demo", ["compute.workers=1", f"pretrain_share={paper.pretrain_share}", "pretrain.epochs=3"])


def run_grid(learning_rates, batch_sizes):
    """Return the elapsed seconds and the trials."""
    stage_settings = paper.finetune.model_dump() | {"learning_rate": learning_rates, "batch_size": batch_sizes}
    tuned = replace(run, settings=build_settings(demo.model_dump() | {"finetune": stage_settings}))
    started = time.perf_counter()
    train_components(tuned, inputs)
    return time.perf_counter() - started, tuned.history["finetune"]["trials"]


def describe_trials(trials):
    best = max(trials, key=lambda name: trials[name]["score"])
    epochs = sum(trial["curves"][-1]["validation"] for trial in trials.values())
    return f"{epochs} epochs, and {best} won with {trials[best]['score']:.3f}"


with (
    tempfile.TemporaryDirectory() as directory,
    RunDirectory.open_directory(Path(directory, "run"), demo) as run,
    connect_to_ray(),
):
    from pipelines.stages.sequence import prepare_inputs, train_components

    inputs = prepare_inputs(run, None, None)
    train_components(run, inputs, "pretrain")
    learning_rates, batch_sizes = paper.finetune.learning_rate, paper.finetune.batch_size
    asha_seconds, asha_trials = run_grid(learning_rates, batch_sizes)
    full_seconds, full_trials = zip(
        *(run_grid([rate], [size]) for rate, size in product(learning_rates, batch_sizes)), strict=True
    )
    print_comparison("The paper's grid", "six full runs", [asha_seconds], [sum(full_seconds)])
    merged_trials = {name: trial for trials in full_trials for name, trial in trials.items()}
    print(f"* Ours: {describe_trials(asha_trials)}. In full: {describe_trials(merged_trials)}.")
