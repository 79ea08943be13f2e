import pytest
import torch

from lrta.families.biomic.builder import build_biomic_model
from lrta.families.maira.llm import load_llm
from lrta.families.maira.model import MairaModel
from lrta.families.maira.prompts import PromptBuilder, ensure_chat_template, train_chat_tokenizer
from lrta.models.vision.features import FeatureDims, ImageFeatures, build_view_pairs
from lrta.settings import PretrainedModelSettings
from pipelines.recipes import load_recipe

DIMS = FeatureDims(clip=12, resnet=10, region=6, token=5)


@pytest.fixture
def biomic_model(phantoms):
    """An untrained BiomicModel of the demo's size, with region attention."""
    torch.manual_seed(0)
    model = build_biomic_model(
        load_recipe("demo").writer, [(study.patient_id, study.report) for study in phantoms], ["edema", "nodule"], DIMS
    )
    model.add_region_attention()
    return model.eval()


@pytest.fixture
def features():
    """Two studies, the second without a lateral image."""
    torch.manual_seed(1)
    shapes = [DIMS.clip], [DIMS.resnet], [29, DIMS.region], [29, 4], [4, DIMS.token], [0, DIMS.token]
    images = ImageFeatures(*(torch.randn(3, *shape) for shape in shapes))
    return build_view_pairs(images, torch.tensor([[0, 1], [2, -1]]))


@pytest.fixture
def build_maira(phantoms):
    """A factory for an untrained MairaModel, smaller than the demo's."""

    def build_model(model_type="llama", **overrides):
        torch.manual_seed(0)
        settings = load_recipe("demo-maira").maira.model_copy(update=overrides)
        llm = load_llm(PretrainedModelSettings(config=settings.llm.config | {"model_type": model_type}), settings)
        tokenizer = train_chat_tokenizer([study.report.text for study in phantoms], model_type, llm.config.vocab_size)
        return MairaModel(
            llm, PromptBuilder(ensure_chat_template(tokenizer, model_type), settings), 4, DIMS.token
        ).eval()

    return build_model
