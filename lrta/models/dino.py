"""DINOv2's student and teacher, and its three losses, for RAD-DINO's continued pretraining."""

import copy
from typing import Any

import torch
from lightly.loss import DINOLoss, IBOTPatchLoss, KoLeoLoss
from lightly.models.modules import DINOProjectionHead
from lightly.models.utils import random_block_mask, update_momentum
from torch import Tensor, nn

from lrta.images.transforms import GLOBAL_CROPS
from lrta.models.vision.encoders import to_normalized_rgb
from lrta.settings import DinoSettings

_KOLEO_WEIGHT = 0.1
# Half of the global crops are masked for the student, each with 10% to 50% of its patches.
_MASK_RATIOS = {"batch_mask_ratio": 0.5, "min_image_mask_ratio": 0.1, "max_image_mask_ratio": 0.5}


class DinoModel(nn.Module):
    def __init__(self, backbone: Any, settings: DinoSettings, mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.normalisation = {"image_mean": mean, "image_std": std}
        self.backbone = backbone
        self.head = DINOProjectionHead(backbone.config.hidden_size, settings.head_width, output_dim=settings.prototypes)
        self.teacher = copy.deepcopy(backbone).requires_grad_(False)
        # `deepcopy` fails on a module with weight normalisation.
        self.teacher_head = DINOProjectionHead(
            backbone.config.hidden_size, settings.head_width, output_dim=settings.prototypes
        ).requires_grad_(False)
        self.teacher_head.load_state_dict(self.head.state_dict())
        self.image_loss = DINOLoss(settings.prototypes)
        self.patch_loss = IBOTPatchLoss(settings.prototypes)
        self.spreading_loss = KoLeoLoss()

    def forward(self, crops: list[Tensor]) -> Tensor:
        """Return the mean loss per image: DINO, iBOT and KoLeo.

        crops: each (images, size, size), the global crops first
        """
        global_crops = self._to_normalized_rgb(torch.cat(crops[:GLOBAL_CROPS]))
        image_count = len(crops[0])
        grid_size = global_crops.shape[-1] // self.backbone.config.patch_size
        patch_count = grid_size * grid_size
        # A small image has fewer masked patches than lightly's default minimum block size.
        min_block_size = min(4, int(_MASK_RATIOS["min_image_mask_ratio"] * grid_size * grid_size))
        mask = random_block_mask(
            (len(global_crops), grid_size, grid_size),
            device=global_crops.device,
            min_num_masks_per_block=min_block_size,
            **_MASK_RATIOS,
        )
        mask[0, 0, 0] = True  # The iBOT loss needs at least one masked patch.
        is_masked = mask.flatten(1)
        with torch.no_grad():
            teacher_tokens = self.teacher.eval()(global_crops).last_hidden_state
            teacher_class_logits = self.teacher_head(teacher_tokens[:, 0])
            teacher_patch_logits = self.teacher_head(teacher_tokens[:, -patch_count:][is_masked])
        student_tokens = self.backbone(global_crops, bool_masked_pos=is_masked).last_hidden_state
        class_tokens = [student_tokens[:, 0]]
        if local_crops := crops[GLOBAL_CROPS:]:
            class_tokens.append(self.backbone(self._to_normalized_rgb(torch.cat(local_crops))).last_hidden_state[:, 0])
        all_class_tokens = torch.cat(class_tokens)
        masked_tokens = student_tokens[:, -patch_count:][is_masked]
        class_logits = self.head(all_class_tokens)
        patch_logits = self.head(masked_tokens)
        dino_loss = self.image_loss(
            teacher_class_logits.float().split(image_count), class_logits.float().split(image_count)
        )
        ibot_loss = self.patch_loss(teacher_patch_logits.float(), patch_logits.float(), mask)
        koleo_loss = sum(self.spreading_loss(tokens) for tokens in student_tokens[:, 0].float().split(image_count))
        loss: Tensor = dino_loss + ibot_loss + _KOLEO_WEIGHT * koleo_loss
        return loss

    def update_teacher(self, momentum: float) -> None:
        update_momentum(self.backbone, self.teacher, momentum)
        update_momentum(self.head, self.teacher_head, momentum)

    def embed(self, pixels: Tensor) -> Tensor:
        """Concatenate the class token and the mean patch token of the teacher, which is the network that is saved.

        pixels: (images, size, size)
        Returns (images, 2 * hidden_size).
        """
        tokens = self.teacher(self._to_normalized_rgb(pixels)).last_hidden_state
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)

    def _to_normalized_rgb(self, pixels: Tensor) -> Tensor:
        return to_normalized_rgb(pixels, pixels.shape[-1], *self.normalisation.values())
