"""Train MAIRA's adapter and LLM together, to generate a section for each prompt."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoTokenizer

from lrta.data.study import Study
from lrta.errors import InputError
from lrta.families.maira.generator import MairaGenerator
from lrta.families.maira.llm import load_llm
from lrta.families.maira.model import MairaModel, check_context_length
from lrta.families.maira.prompts import PromptBuilder, ensure_chat_template
from lrta.models.pretrained import load_config, load_state_dict_strict, translate_download_errors
from lrta.models.vision.features import ViewPairFeatures
from lrta.settings import MairaSettings, PretrainedModelSettings, Settings
from lrta.storage.io import Location, ensure_local_path
from lrta.storage.layout import WRITER
from lrta.text.labeller import extract_findings
from lrta.text.sections import ReportSections, split_sentences
from lrta.training.generation_task import GenerationTask
from lrta.training.targets import build_target_report, get_reference_tags
from lrta.training.task import FeatureExtractor, ShardedTrainingTask, sample_studies

_STANDARDIZER_SAMPLE_SIZE = 128


def load_prompt_builder(llm: PretrainedModelSettings, maira_settings: MairaSettings) -> PromptBuilder:
    assert llm.source
    with translate_download_errors(llm.source):
        tokenizer = AutoTokenizer.from_pretrained(llm.local_source)
        return PromptBuilder(ensure_chat_template(tokenizer, load_config(llm).model_type), maira_settings)


def build_records(study: Study, maira_settings: MairaSettings, clean: bool) -> list[Study]:
    """Return a record for each non-empty section and each frontal image or frontal-lateral pair."""
    report = build_target_report(study, clean)
    if maira_settings.tags:
        report = ReportSections(_sort_abnormal_first(report.findings), _sort_abnormal_first(report.impression))
    texts = [(report.findings, ""), ("", report.impression if maira_settings.sections == "both" else "")]
    frontals, laterals = ([image for image in study.images if image.view == view] for view in ("frontal", "lateral"))
    view_pairs = product(frontals, laterals) if maira_settings.laterals and laterals else product(frontals)
    return [
        replace(study, images=list(images), findings=findings, impression=impression)
        for images, (findings, impression) in product(view_pairs, filter(any, texts))
    ]


class MairaTask(GenerationTask, ShardedTrainingTask):
    generator_type = MairaGenerator

    def __init__(
        self,
        settings: Settings,
        dataset: Location,
        encoders: Location,
        tagger: Location | None,
        llm: PretrainedModelSettings,
        adapter: Location | None,
    ) -> None:
        """`adapter` is the weights file of a trained adapter to continue from."""
        super().__init__(settings, dataset, encoders, tagger)
        self._llm = llm
        self._adapter = adapter
        self._prompt_builder = load_prompt_builder(llm, settings.maira)
        studies = self.training
        self.training = []
        self._tags: list[list[str]] = []
        for study in studies:
            records = build_records(study, settings.maira, settings.decoding.clean)
            tags = [
                tag for tag in get_reference_tags(study, self.label_source) if self.tagger and tag in self.tagger.tags
            ]
            self.training += records
            self._tags += [tags] * len(records)
        if len(self.training) < settings.compute.workers:
            raise InputError(f"{dataset}: too few training studies have findings. Set maira.sections=both.")
        self._response_ids = [
            self._prompt_builder.encode_response(record.findings or record.impression) for record in self.training
        ]
        self.loss_term_counts = [len(response_ids) for response_ids in self._response_ids]

    def check_context_length(self, image_token_count: int) -> None:
        """Raise InputError for a prompt that exceeds the LLM's context, before training starts."""
        view_count = 2 if self.settings.maira.laterals else 1
        max_new_tokens = self.decoding_config.max_tokens
        longest_indication = max((study.indication for study in self.validation), key=len)
        all_tags = self.tagger.tags if self.tagger else []
        longest_prompt = self._prompt_builder.encode_prompt(
            "impression", view_count, image_token_count, all_tags, longest_indication
        )
        token_counts = [len(longest_prompt) + max_new_tokens]
        for record, tags, response_ids in zip(self.training, self._tags, self._response_ids, strict=True):
            prompt_ids = self._prompt_builder.encode_prompt(
                _get_section_name(record), len(record.images), 0, tags, record.indication
            )
            token_counts.append(len(prompt_ids) + len(record.images) * image_token_count + len(response_ids))
        check_context_length(load_config(self._llm), max(token_counts))

    def build_model(self, extract_features: FeatureExtractor) -> MairaModel:
        sample = extract_features(sample_studies(self.training, _STANDARDIZER_SAMPLE_SIZE, self.settings.seed))
        tokens = sample.tokens[sample.view_mask]
        self.check_context_length(tokens.shape[1])
        model = MairaModel(load_llm(self._llm, self.settings.maira), self._prompt_builder, *tokens.shape[1:])
        model.adapter.scale.fit(tokens)
        if self._adapter:
            load_state_dict_strict(model.adapter, load_file(ensure_local_path(self._adapter)), self._adapter)
        return model

    def loss(self, model: MairaModel, features: ViewPairFeatures, rows: Sequence[int]) -> Tensor:
        prompts = []
        for row, pair in zip(rows, features.unbatch(), strict=True):
            record = self.training[row]
            section = _get_section_name(record)
            prompts.append(model.build_prompt(section, pair, self._tags[row], record.indication, max_new_tokens=0))
        return model.compute_response_loss(prompts, [self._response_ids[row] for row in rows])

    def save(self, model: MairaModel, directory: Path, weights: dict[str, Tensor] | None = None) -> None:
        model.save(directory / WRITER, weights)


def _sort_abnormal_first(text: str) -> str:
    """Greedy decoding prefers the frequent normal sentences. With abnormal ones first, the tags decide the start."""
    return " ".join(sorted(split_sentences(text), key=lambda sentence: not extract_findings(sentence)))


def _get_section_name(record: Study) -> str:
    return "findings" if record.findings else "impression"
