"""Download weights in advance, for nodes without internet access."""

from os.path import expanduser

from huggingface_hub import hf_hub_download
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

from lrta.evaluation.optional_metrics import BERTSCORE_MODEL, CHEXBERT_FILE
from lrta.models.pretrained import load_pretrained, translate_download_errors
from lrta.models.vision import medclip
from lrta.models.vision.backbones import load_published_normalization
from lrta.settings import PretrainedModelSettings, Settings
from lrta.storage.io import parse_path
from pipelines.console import print_status


def download_models(settings: Settings) -> None:
    """Loading each pretrained model downloads exactly the files that a run needs, and validates them."""
    hub_models = [
        model_settings
        for model_settings in settings.parts
        if model_settings.source
        and model_settings.config.get("model_type") not in medclip.VARIANTS
        and not parse_path(expanduser(model_settings.source)).is_dir()
    ]
    for model_settings in hub_models:
        is_llm = model_settings is settings.maira.llm
        _download_model(model_settings, is_llm, has_tokenizer=model_settings in settings.text_models)
    print_status("The weights are in the Hugging Face cache." if hub_models else "This recipe has nothing to download.")


def download_metrics() -> None:
    _download_model(PretrainedModelSettings(source=BERTSCORE_MODEL), is_llm=False, has_tokenizer=True)
    print_status(f"BERTScore is ready.\nfetching {'/'.join(CHEXBERT_FILE)}")
    with translate_download_errors(CHEXBERT_FILE[0]):
        hf_hub_download(*CHEXBERT_FILE)
    print_status("CheXbert is ready.")


def _download_model(model_settings: PretrainedModelSettings, is_llm: bool, has_tokenizer: bool) -> None:
    print_status(f"fetching {model_settings.source}")
    load_pretrained(model_settings, AutoModelForCausalLM if is_llm else AutoModel, dtype="auto")
    if has_tokenizer:
        with translate_download_errors(model_settings.source or ""):
            AutoTokenizer.from_pretrained(model_settings.source)
    else:
        load_published_normalization(model_settings)
