"""MAIRA's one training stage."""

from functools import partial
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from lrta.data.dataset import read_dataset
from lrta.families.maira.prompts import train_chat_tokenizer
from lrta.families.maira.task import MairaTask, load_prompt_builder
from lrta.models.pretrained import load_pretrained, save_pretrained
from lrta.settings import PretrainedModelSettings
from lrta.storage.io import Location, parse_path
from lrta.storage.layout import WRITER
from lrta.storage.s3 import S3Path
from lrta.text.bpe import list_shared_words
from pipelines.cluster.nodes import check_shared_locations
from pipelines.run.run_directory import RunDirectory
from pipelines.stages.features import fingerprint_weights
from pipelines.stages.prepare import DatasetRef
from pipelines.stages.training import train_on_images


def prepare_initial_llm(
    run: RunDirectory, dataset: DatasetRef, init_directory: Location | None
) -> PretrainedModelSettings:
    """A pretrained LLM is not copied into the run: each worker reads its shard from the source."""
    settings = run.settings
    llm = settings.maira.llm

    def write_output(directory: Path) -> None:
        torch.manual_seed(settings.seed)
        model = load_pretrained(llm, AutoModelForCausalLM)
        words = list_shared_words(
            [(study.patient_id, study.report) for study in read_dataset(dataset.directory, "train")]
        )
        train_chat_tokenizer(words, model.config.model_type, model.config.vocab_size).save_pretrained(directory)
        save_pretrained(model, directory)

    if init_directory:
        llm = PretrainedModelSettings(source=str(init_directory / WRITER / "llm"))
    elif llm.source is None:
        llm = PretrainedModelSettings(
            source=str(run.build("llm", [dataset.key, llm.config, settings.seed], write_output))
        )
    elif Path(llm.source).expanduser().is_dir():  # Workers have another working directory.
        llm = PretrainedModelSettings(source=str(Path(llm.source).expanduser().resolve()), config=llm.config)
    directory = parse_path(llm.source or "")
    if isinstance(directory, S3Path) or directory.is_absolute():
        check_shared_locations([directory])
    load_prompt_builder(llm, settings.maira)  # Fail on an invalid model name before the long stages.
    return llm


def run_finetuning(
    run: RunDirectory,
    dataset: DatasetRef,
    encoders: Location,
    tagger: Location | None,
    llm: PretrainedModelSettings,
    init_directory: Location | None,
) -> Location:
    settings = run.settings
    adapter = init_directory / WRITER / "adapter.safetensors" if init_directory else None
    task = partial(MairaTask, settings, dataset.directory, encoders, tagger, llm, adapter)
    # A randomly initialized LLM's path already depends on its inputs, and changes when the run is moved.
    weights_key = fingerprint_weights(settings.maira.llm)
    inputs = [tagger, weights_key, settings.maira.model_dump(), settings.decoding.clean]
    return train_on_images(run, "finetune", task, dataset, encoders, inputs) / WRITER
