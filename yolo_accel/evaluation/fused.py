"""Faster convolutions on a CPU, where no gradient is needed, by the oneDNN operators that torch's own compiler emits.

The weights are laid out only when the batch's shape changes, and the activation costs no second pass.
Winograd's convolution has neither gain, but is faster still where it suits.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from yolo_accel.models import winograd
from yolo_accel.models.blocks import Conv

_ACTIVATIONS = {nn.SiLU: "swish", nn.ReLU: "relu", nn.LeakyReLU: "leaky_relu", nn.Identity: "none"}


def fused[Module: nn.Module](folded: Module, dtype: torch.dtype) -> Module:
    """Changes a model, or a layer, for good."""
    for module in folded.modules() if _has_kernels(folded, dtype) else ():
        if isinstance(module, Conv) and type(module.act) in _ACTIVATIONS:
            module.forward = _fused(module.conv, module.act, dtype)  # type: ignore[assignment]
    return folded


def fuse_outputs(head: nn.Module) -> None:
    """A head's last convolutions have no block around them. They stay in fp32, so that boxes are fine."""
    for module in head.modules() if _has_kernels(head, torch.float32) else ():
        for child in () if isinstance(module, Conv) else module.children():
            if isinstance(child, nn.Conv2d):
                child.forward = _fused(child, nn.Identity(), torch.float32)  # type: ignore[assignment]


def _has_kernels(module: nn.Module, dtype: torch.dtype) -> bool:
    if not all(parameter.is_cpu for parameter in module.parameters()):
        return False
    if not torch.backends.mkldnn.is_available() or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    return dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()


def _fused(conv: Any, activation: nn.Module, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    geometry = conv.padding, conv.stride, conv.dilation, conv.groups
    bias, name = conv.bias.data.to(dtype), _ACTIVATIONS[type(activation)]
    slope = [activation.negative_slope] if isinstance(activation, nn.LeakyReLU) else []
    convolve, suits_winograd = torch.ops.mkldnn._convolution_pointwise.default, winograd.suits(conv, dtype)

    @lru_cache(maxsize=1)
    def weight_for(shape: torch.Size, threads: int) -> Tensor:
        """oneDNN chooses its layout by both. Given another, a convolution takes up to ten times as long."""
        return torch.ops.mkldnn._reorder_convolution_weight(conv.weight.data.to(dtype), *geometry, shape)

    def forward(x: Tensor) -> Tensor:
        if suits_winograd and winograd.repays(conv, x):
            return activation(winograd.convolve(conv, x.to(dtype)))
        return convolve(x.to(dtype), weight_for(x.shape, torch.get_num_threads()), bias, *geometry, name, slope, "")

    return forward
