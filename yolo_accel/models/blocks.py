"""The blocks that a graph's layers are made of.

Each takes its input's channel count first. Attribute names (`cv1`, `m`) are those in published checkpoints.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "silu": nn.SiLU,  # in place, it would copy its input for the backward pass
    "leaky": partial(nn.LeakyReLU, 0.1, inplace=True),
    "relu": partial(nn.ReLU, inplace=True),
    "hardswish": nn.Hardswish,
    "mish": nn.Mish,
    "logistic": nn.Sigmoid,
    "linear": nn.Identity,
}
NORM_EPSILON = 1e-3


class Conv(nn.Module):
    """Convolution, BatchNorm and activation. With no `epsilon`, a bias stands in for the BatchNorm."""

    def __init__(
        self,
        inputs: int,
        channels: int,
        kernel: int = 1,
        stride: int = 1,
        padding: int | None = None,
        groups: int = 1,
        activation: str = "silu",
        epsilon: float | None = NORM_EPSILON,
    ) -> None:
        super().__init__()
        padding = kernel // 2 if padding is None else padding
        self.conv = nn.Conv2d(inputs, channels, kernel, stride, padding, groups=groups, bias=epsilon is None)
        self.bn: nn.Module = nn.Identity() if epsilon is None else nn.BatchNorm2d(channels, epsilon)
        self.act = ACTIVATIONS[activation]()

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.bn(self.conv(x)))

    def fold(self) -> None:
        if isinstance(self.bn, nn.BatchNorm2d):
            self.conv, self.bn = fuse_conv_bn_eval(self.conv, self.bn), nn.Identity()


class Focus(nn.Module):
    """Moves each 2x2 patch of pixels into the channels, then convolves."""

    def __init__(self, inputs: int, channels: int, kernel: int = 1) -> None:
        super().__init__()
        self.conv = Conv(4 * inputs, channels, kernel)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(torch.cat([x[..., row::2, column::2] for column in (0, 1) for row in (0, 1)], 1))


class RepConv(nn.Module):
    """A 3x3 and a 1x1 branch while training, which fold into one 3x3."""

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.conv1 = Conv(inputs, channels, 3, activation="linear")
        self.conv2: Conv | None = Conv(inputs, channels, 1, activation="linear")
        self.act = ACTIVATIONS["silu"]()

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.conv1(x) if self.conv2 is None else self.conv1(x) + self.conv2(x))

    def fold(self) -> None:
        if self.conv2 is None:
            return
        self.conv1.fold()
        self.conv2.fold()
        wide, point = self.conv1.conv, self.conv2.conv
        assert wide.bias is not None and point.bias is not None
        wide.weight.data[:, :, 1:2, 1:2] += point.weight.data
        wide.bias.data += point.bias.data
        self.conv2 = None


class Bottleneck(nn.Module):
    def __init__(
        self,
        inputs: int,
        channels: int,
        shortcut: bool = True,
        hidden: int | None = None,
        first: Callable[[int, int], nn.Module] = Conv,
    ) -> None:
        super().__init__()
        hidden = hidden or channels // 2
        self.cv1 = first(inputs, hidden)
        self.cv2 = Conv(hidden, channels, 3)
        self.shortcut = shortcut and inputs == channels

    def forward(self, x: Tensor) -> Tensor:
        y = self.cv2(self.cv1(x))
        return x + y if self.shortcut else y


class Attention(nn.Module):
    """Self-attention and two linear maps, each with a shortcut, over [cells, B, channels]."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.q, self.k, self.v, self.fc1, self.fc2 = (nn.Linear(channels, channels, bias=False) for _ in range(5))
        self.ma = nn.MultiheadAttention(channels, num_heads=4)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.ma(self.q(x), self.k(x), self.v(x), need_weights=False)[0]
        return x + self.fc2(self.fc1(x))


class Transformer(nn.Module):
    """Lets every cell of a map attend to every other."""

    def __init__(self, channels: int, repeats: int) -> None:
        super().__init__()
        self.linear = nn.Linear(channels, channels)
        self.tr = nn.Sequential(*(Attention(channels) for _ in range(repeats)))

    def forward(self, x: Tensor) -> Tensor:
        cells = x.flatten(2).permute(2, 0, 1)
        return self.tr(cells + self.linear(cells)).permute(1, 2, 0).view(x.shape)


class CSP(nn.Module):
    """Half of the channels pass through `inner`, and half go round it."""

    def __init__(self, inputs: int, channels: int, inner: nn.Module) -> None:
        super().__init__()
        half = channels // 2
        self.cv1 = Conv(inputs, half)
        self.cv2 = Conv(inputs, half)
        self.cv3 = Conv(2 * half, channels)
        self.m = inner

    def forward(self, x: Tensor) -> Tensor:
        return self.cv3(_joined(self.m(self.cv1(x)), self.cv2(x)))


def c3(inputs: int, channels: int, repeats: int = 1, shortcut: bool = True) -> CSP:
    return CSP(inputs, channels, _bottlenecks(channels // 2, repeats, shortcut))


def c3_transformer(inputs: int, channels: int, repeats: int = 1) -> CSP:
    return CSP(inputs, channels, Transformer(channels // 2, repeats))


class BottleneckCSP(nn.Module):
    """The forerunner of `c3`, which normalises its two halves together."""

    def __init__(self, inputs: int, channels: int, repeats: int = 1, shortcut: bool = True) -> None:
        super().__init__()
        half = channels // 2
        self.cv1 = Conv(inputs, half)
        self.m = _bottlenecks(half, repeats, shortcut)
        self.cv2, self.cv3 = (nn.Conv2d(width, half, 1, bias=False) for width in (inputs, half))
        self.bn = nn.BatchNorm2d(2 * half, NORM_EPSILON)
        self.act = ACTIVATIONS["silu"]()
        self.cv4 = Conv(2 * half, channels)

    def forward(self, x: Tensor) -> Tensor:
        halves = [self.cv3(self.m(self.cv1(x))), self.cv2(x)]
        return self.cv4(self.act(self.bn(torch.cat(halves, 1))))


class ELAN(nn.Module):
    """Two stages in a row, and everything on the way joined. With no repeats, a stage is one convolution."""

    def __init__(self, inputs: int, channels: int, split: int, hidden: int, repeats: int = 0) -> None:
        super().__init__()

        def stage(width: int) -> nn.Module:
            if not repeats:
                return Conv(width, hidden, 3)
            inner = _bottlenecks(hidden // 2, repeats, first=RepConv)
            return nn.Sequential(CSP(width, hidden, inner), Conv(hidden, hidden, 3))

        self.cv1 = Conv(inputs, split)
        self.cv2 = stage(split // 2)
        self.cv3 = stage(hidden)
        self.cv4 = Conv(split + 2 * hidden, channels)

    def forward(self, x: Tensor) -> Tensor:
        both = self.cv1(x)
        first = self.cv2(_dense(both.chunk(2, 1)[1]))
        return self.cv4(_joined(both, first, self.cv3(first)))


class AConv(nn.Module):
    """Halves the resolution: a 2x2 blur, then a strided convolution."""

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.cv1 = Conv(inputs, channels, 3, 2)

    def forward(self, x: Tensor) -> Tensor:
        return self.cv1(F.avg_pool2d(x, 2, 1))


class ADown(nn.Module):
    """Halves the resolution: half of the channels by convolution, and half by pooling."""

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.cv1 = Conv(inputs // 2, channels // 2, 3, 2)
        self.cv2 = Conv(inputs // 2, channels // 2)

    def forward(self, x: Tensor) -> Tensor:
        strided, pooled = map(_dense, F.avg_pool2d(x, 2, 1).chunk(2, 1))
        return _joined(self.cv1(strided), self.cv2(F.max_pool2d(pooled, 3, 2, 1)))


class SPP(nn.Module):
    """Widens the receptive field: a map is joined with its own maxima over windows of rising size."""

    def __init__(
        self, inputs: int, channels: int, hidden: int | None = None, windows: Sequence[int] = (5, 9, 13)
    ) -> None:
        super().__init__()
        hidden = hidden or inputs // 2
        self.cv1 = Conv(inputs, hidden)
        self.cv2 = Conv((len(windows) + 1) * hidden, channels)
        self.windows = windows

    def forward(self, x: Tensor) -> Tensor:
        scales, reached = [self.cv1(x)], 1
        for window in self.windows:
            # A wider window's maximum is a maximum of the narrower one's, which is far less work.
            source, step = (scales[-1], window - reached + 1) if window >= reached else (scales[0], window)
            scales.append(F.max_pool2d(source, step, 1, step // 2))
            reached = window
        return self.cv2(torch.cat(scales, 1))


class MaxPool(nn.Module):
    """With no `padding` it pads as darknet does: stride 1 keeps the size, whatever the window."""

    def __init__(self, inputs: int, window: int, stride: int | None = None, padding: int | None = None) -> None:
        super().__init__()
        self.window, self.stride = window, stride or window
        self.padding = (window - 1) // 2 if padding is None else padding
        self.overhangs = padding is None and window % 2 == 0 and self.stride == 1

    def forward(self, x: Tensor) -> Tensor:
        if self.overhangs:
            x = F.pad(x, (0, 1, 0, 1), value=-torch.inf)
        return F.max_pool2d(x, self.window, self.stride, self.padding)


class ZeroPad(nn.ZeroPad2d):
    def __init__(self, inputs: int, padding: tuple[int, int, int, int]) -> None:
        super().__init__(padding)


class Upsample(nn.Upsample):
    def __init__(self, inputs: int, factor: int = 2) -> None:
        super().__init__(scale_factor=factor, mode="nearest")


class Concat(nn.Module):
    """Joins maps. With `parts`, each map's channels are cut into that many, and only one `part` is taken."""

    def __init__(self, inputs: list[int], parts: int = 1, part: int = 0) -> None:
        super().__init__()
        self.parts, self.part = parts, part

    def forward(self, maps: list[Tensor]) -> Tensor:
        return torch.cat(maps if self.parts == 1 else [x.chunk(self.parts, 1)[self.part] for x in maps], 1)


class Add(nn.Module):
    def __init__(self, inputs: list[int], activation: str = "linear") -> None:
        super().__init__()
        self.act = ACTIVATIONS[activation]()

    def forward(self, maps: list[Tensor]) -> Tensor:
        return self.act(sum(maps[1:], maps[0]))


class Split(nn.Module):
    """Projects a map into several, for later `Fuse` layers."""

    def __init__(self, inputs: int, widths: list[int]) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, sum(widths), 1)
        self.widths = widths

    def forward(self, x: Tensor) -> Sequence[Tensor]:
        return self.conv(x).split(self.widths, 1)


class Fuse(nn.Module):
    """Adds one map from each `Split` to the last input, at that input's size."""

    def __init__(self, inputs: list[Any], picks: list[int]) -> None:
        super().__init__()
        self.picks = picks

    def forward(self, inputs: list[Any]) -> Tensor:
        *splits, x = inputs
        return sum((F.interpolate(maps[pick], x.shape[2:]) for maps, pick in zip(splits, self.picks, strict=True)), x)


class Pick(nn.Module):
    """One of the maps of a layer that gives several."""

    def __init__(self, inputs: list[int], index: int) -> None:
        super().__init__()
        self.index = index

    def forward(self, maps: list[Tensor]) -> Tensor:
        return maps[self.index]


def _bottlenecks(
    channels: int, repeats: int, shortcut: bool = True, first: Callable[[int, int], nn.Module] = Conv
) -> nn.Sequential:
    return nn.Sequential(*(Bottleneck(channels, channels, shortcut, channels, first) for _ in range(repeats)))


def _dense(channel_slice: Tensor) -> Tensor:
    """A slice of channels has gaps. Closing them once saves a copy in each convolution's forward and backward."""
    return channel_slice.contiguous(memory_format=torch.channels_last)


def _joined(*maps: Tensor) -> Tensor:
    return _DenseGradients.apply(*maps) if maps[0].is_cpu and maps[0].requires_grad else torch.cat(maps, 1)


class _DenseGradients(torch.autograd.Function):
    """`cat`, whose own gradients are slices. A CPU cannot vectorise an activation's backward pass over narrow ones."""

    @staticmethod
    def forward(context: Any, *maps: Tensor) -> Tensor:
        context.widths = [x.shape[1] for x in maps]
        return torch.cat(maps, 1)

    @staticmethod
    def backward(context: Any, *gradient: Tensor) -> tuple[Tensor, ...]:
        return tuple(map(_dense, gradient[0].split(context.widths, 1)))
