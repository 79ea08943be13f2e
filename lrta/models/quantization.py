"""Linear layers for CPU decoding, where a forward pass has few tokens and is bound by memory bandwidth."""

from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn


class Fp16PackedLinear(nn.Module):
    """A linear layer that stores prepacked fp16 weights and computes in fp32.

    Dynamic int8 would quantise the inputs too, and a report would then depend on the others in its batch.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        bias = None if linear.bias is None else linear.bias.detach()
        self._packed = torch.ops.quantized.linear_prepack_fp16(linear.weight.detach(), bias)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = torch.ops.quantized.linear_dynamic_fp16(inputs, self._packed)
        return outputs


def pack_linear_layers(model: nn.Module) -> None:
    """Replace the linear layers in place, which prevents training and saving. Only x86 has these kernels."""
    if "fbgemm" in torch.backends.quantized.supported_engines:
        layers = {name: module for name, module in model.named_modules() if type(module) is nn.Linear}
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for name, packed in zip(layers, pool.map(Fp16PackedLinear, layers.values()), strict=True):
                model.set_submodule(name, packed)
