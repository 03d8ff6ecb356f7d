"""Other ways to compute the convolutions whose usual backward pass is slow on a CPU."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from yolo_accel.models import winograd

FEWEST_CHANNELS = 32  # for a product of matrices to beat a 1x1 convolution


def choose_cpu_kernels(model: nn.Module, dtype: torch.dtype) -> None:
    for conv in model.modules():
        if not isinstance(conv, nn.Conv2d):
            continue
        is_plain = type(conv) is nn.Conv2d  # timm's subclasses pad or scale in their own `forward`
        if dtype == torch.bfloat16 and _is_slow_in_bf16(conv):
            conv.forward = partial(_in_fp32, conv.forward)  # type: ignore[method-assign]
        elif is_plain and winograd.suits(conv, dtype):
            conv.forward = partial(_by_winograd, conv)  # type: ignore[method-assign]
        elif is_plain and _is_faster_as_product(conv, dtype):
            conv.forward = partial(_as_product, conv)  # type: ignore[method-assign]


def _is_slow_in_bf16(conv: nn.Conv2d) -> bool:
    """Depthwise ones are up to ten times slower than in fp32, but for 3x3 with stride 1."""
    return 1 < conv.groups == conv.in_channels and (conv.kernel_size, conv.stride) != ((3, 3), (1, 1))


def _in_fp32(forward: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        return forward(x.float()).to(x.dtype)


def _by_winograd(conv: nn.Conv2d, x: Tensor) -> Tensor:
    return winograd.convolve(conv, x) if winograd.repays(conv, x) else nn.Conv2d.forward(conv, x)


def _is_faster_as_product(conv: nn.Conv2d, dtype: torch.dtype) -> bool:
    """With AVX2, oneDNN finds the weights' gradient at as little as a third of the speed."""
    is_pointwise = (conv.kernel_size, conv.stride, conv.padding, conv.groups) == ((1, 1), (1, 1), (0, 0), 1)
    return winograd.is_avx2(dtype) and is_pointwise and min(conv.in_channels, conv.out_channels) >= FEWEST_CHANNELS


def _as_product(conv: nn.Conv2d, x: Tensor) -> Tensor:
    return F.linear(x.permute(0, 2, 3, 1), conv.weight.flatten(1), conv.bias).permute(0, 3, 1, 2)
