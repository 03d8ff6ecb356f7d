"""Other ways to compute the convolutions whose usual backward pass is slow on a CPU."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from yolo_accel.models import winograd


def choose_cpu_kernels(model: nn.Module, dtype: torch.dtype) -> None:
    for conv in model.modules():
        if isinstance(conv, nn.Conv2d) and dtype == torch.bfloat16 and _is_slow_in_bf16(conv):
            conv.forward = partial(_in_fp32, conv.forward)  # type: ignore[method-assign]
        elif type(conv) is nn.Conv2d and winograd.suits(conv, dtype):  # timm's subclasses have a `forward` of their own
            conv.forward = partial(_by_winograd, conv)  # type: ignore[method-assign]


def _is_slow_in_bf16(conv: nn.Conv2d) -> bool:
    """A depthwise one's backward pass is up to ten times slower than in fp32, except for 3x3 with stride 1."""
    return 1 < conv.groups == conv.in_channels and (conv.kernel_size, conv.stride) != ((3, 3), (1, 1))


def _in_fp32(forward: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        return forward(x.float()).to(x.dtype)


def _by_winograd(conv: nn.Conv2d, x: Tensor) -> Tensor:
    return winograd.convolve(conv, x) if winograd.repays(conv, x) else nn.Conv2d.forward(conv, x)
