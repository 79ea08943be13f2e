"""MedCLIP's two image towers, and their published checkpoints."""

from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import normalize
from torchvision.models import resnet50
from transformers import SwinConfig, SwinModel

from lrta.models.pretrained import (
    check_state_dict_keys,
    filter_by_prefix,
    load_state_dict_strict,
    read_checkpoint,
    suppress_hf_logging,
)
from lrta.settings import PretrainedModelSettings
from lrta.storage.io import read_json, write_json

EMBEDDING_DIM = 512
NORMALISATION = {"mean": [0.5862785803] * 3, "std": [0.2795008897] * 3}
CONFIG_FILE = "medclip.json"
_WEIGHTS_FILE = "model.safetensors"


class ResNetTower(nn.Module):
    name = "medclip-resnet"
    hidden_size = 2048

    def __init__(self) -> None:
        super().__init__()
        self.model = resnet50()
        self.model.fc = nn.Linear(self.hidden_size, EMBEDDING_DIM, bias=False)

    def forward(self, rgb_pixels: Tensor) -> tuple[Tensor, Tensor]:
        """rgb_pixels: (images, 3, size, size). Returns (images, 512) and (images, 2048, rows, columns)."""
        feature_map = nn.Sequential(*list(self.model.children())[:-2])(rgb_pixels)
        return normalize(self.model.fc(feature_map.mean(dim=(2, 3)))), feature_map


class SwinTower(nn.Module):
    """The Swin-T variant, which MedCLIP calls ViT."""

    name = "medclip-vit"
    hidden_size = 768

    def __init__(self) -> None:
        super().__init__()
        self.model = SwinModel(SwinConfig())  # The defaults are Swin-T's.
        self.projection_head = nn.Linear(self.hidden_size, EMBEDDING_DIM, bias=False)

    def forward(self, rgb_pixels: Tensor) -> tuple[Tensor, Tensor]:
        """rgb_pixels: (images, 3, size, size). Returns (images, 512) and (images, 768, rows, columns)."""
        output = self.model(pixel_values=rgb_pixels)
        grid_size = round(output.last_hidden_state.shape[1] ** 0.5)
        feature_map = output.last_hidden_state.unflatten(1, (grid_size, grid_size)).permute(0, 3, 1, 2)
        return normalize(self.projection_head(output.pooler_output)), feature_map


Tower = ResNetTower | SwinTower
VARIANTS: dict[str, type[Tower]] = {ResNetTower.name: ResNetTower, SwinTower.name: SwinTower}


def load_published_checkpoint(model_settings: PretrainedModelSettings) -> Tower:
    """`model_settings.source` is the `pytorch_model.bin` of MedCLIP's archive, or its directory."""
    tower = VARIANTS[model_settings.config["model_type"]]()
    if model_settings.source:
        path = Path(model_settings.local_source)
        checkpoint_path = path / "pytorch_model.bin" if path.is_dir() else path
        weights = filter_by_prefix("vision_model.", read_checkpoint(checkpoint_path))
        if isinstance(tower, SwinTower):
            weights = _convert_swin_keys(weights, path)
        load_state_dict_strict(tower, weights, path)
    return tower.eval()


def _convert_swin_keys(weights: dict[str, Tensor], path: Path) -> dict[str, Tensor]:
    """Convert legacy Swin keys to transformers' current ones. Only `from_pretrained` applies that mapping."""
    legacy_weights = {
        name: weight
        for name, weight in filter_by_prefix("model.", weights).items()
        if not name.endswith("relative_position_index")
    }
    with suppress_hf_logging():
        loaded: Any = SwinModel.from_pretrained(
            None, config=SwinConfig(), state_dict=legacy_weights, output_loading_info=True, use_kernels=False
        )
    swin, loading_info = loaded
    check_state_dict_keys(path, loading_info["missing_keys"], loading_info["unexpected_keys"])
    head_weights = {name: weight for name, weight in weights.items() if not name.startswith("model.")}
    return head_weights | swin.state_dict(prefix="model.")


def save_tower(tower: Tower, directory: Path) -> None:
    write_json(directory / CONFIG_FILE, {"variant": tower.name})
    save_file(tower.state_dict(), directory / _WEIGHTS_FILE)


def load_tower(directory: Path) -> Tower:
    tower = VARIANTS[read_json(directory / CONFIG_FILE)["variant"]]()
    load_state_dict_strict(tower, load_file(directory / _WEIGHTS_FILE), directory)
    return tower.eval()
