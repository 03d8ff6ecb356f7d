"""The blocks that a graph's layers are made of.

Each takes its input's channel count first. Attribute names (`cv1`, `m`) are those in published checkpoints.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval


class Conv(nn.Module):
    """Convolution, BatchNorm and SiLU."""

    def __init__(
        self, inputs: int, channels: int, kernel: int = 1, stride: int = 1, groups: int = 1, activate: bool = True
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, channels, kernel, stride, kernel // 2, groups=groups, bias=False)
        self.bn: nn.Module = nn.BatchNorm2d(channels, eps=1e-3)
        self.act = nn.SiLU(inplace=True) if activate else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.bn(self.conv(x)))

    def fold(self) -> None:
        if isinstance(self.bn, nn.BatchNorm2d):
            self.conv, self.bn = fuse_conv_bn_eval(self.conv, self.bn), nn.Identity()


class RepConv(nn.Module):
    """A 3x3 and a 1x1 branch while training, which fold into one 3x3."""

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.conv1 = Conv(inputs, channels, 3, activate=False)
        self.conv2: Conv | None = Conv(inputs, channels, 1, activate=False)

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(self.conv1(x) if self.conv2 is None else self.conv1(x) + self.conv2(x), inplace=True)

    def fold(self) -> None:
        assert self.conv2 is not None
        self.conv1.fold()
        self.conv2.fold()
        wide, point = self.conv1.conv, self.conv2.conv
        assert wide.bias is not None and point.bias is not None
        wide.weight.data[:, :, 1:2, 1:2] += point.weight.data
        wide.bias.data += point.bias.data
        self.conv2 = None


class RepBottleneck(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.cv1 = RepConv(channels, channels)
        self.cv2 = Conv(channels, channels, 3)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.cv2(self.cv1(x))


class RepCSP(nn.Module):
    """Half of the channels pass through bottlenecks, and half go round them."""

    def __init__(self, inputs: int, channels: int, repeats: int) -> None:
        super().__init__()
        half = channels // 2
        self.cv1 = Conv(inputs, half)
        self.cv2 = Conv(inputs, half)
        self.cv3 = Conv(2 * half, channels)
        self.m = nn.Sequential(*(RepBottleneck(half) for _ in range(repeats)))

    def forward(self, x: Tensor) -> Tensor:
        return self.cv3(torch.cat([self.m(self.cv1(x)), self.cv2(x)], 1))


class ELAN(nn.Module):
    """Two stages in a row, and everything on the way joined. With no repeats, a stage is one convolution."""

    def __init__(self, inputs: int, channels: int, split: int, hidden: int, repeats: int = 0) -> None:
        super().__init__()

        def stage(width: int) -> nn.Module:
            if not repeats:
                return Conv(width, hidden, 3)
            return nn.Sequential(RepCSP(width, hidden, repeats), Conv(hidden, hidden, 3))

        self.cv1 = Conv(inputs, split)
        self.cv2 = stage(split // 2)
        self.cv3 = stage(hidden)
        self.cv4 = Conv(split + 2 * hidden, channels)

    def forward(self, x: Tensor) -> Tensor:
        both = self.cv1(x)
        first = self.cv2(_dense(both.chunk(2, 1)[1]))
        return self.cv4(torch.cat([both, first, self.cv3(first)], 1))


class AConv(nn.Module):
    """Halves the resolution: a 2x2 blur, then a strided convolution."""

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.cv = Conv(inputs, channels, 3, 2)

    def forward(self, x: Tensor) -> Tensor:
        return self.cv(F.avg_pool2d(x, 2, 1))


class ADown(nn.Module):
    """Halves the resolution: half of the channels by convolution, and half by pooling."""

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.cv1 = Conv(inputs // 2, channels // 2, 3, 2)
        self.cv2 = Conv(inputs // 2, channels // 2)

    def forward(self, x: Tensor) -> Tensor:
        strided, pooled = map(_dense, F.avg_pool2d(x, 2, 1).chunk(2, 1))
        return torch.cat([self.cv1(strided), self.cv2(F.max_pool2d(pooled, 3, 2, 1))], 1)


class SPPELAN(nn.Module):
    """Widens the receptive field with three poolings in a row."""

    def __init__(self, inputs: int, channels: int, hidden: int) -> None:
        super().__init__()
        self.cv1 = Conv(inputs, hidden)
        self.cv5 = Conv(4 * hidden, channels)

    def forward(self, x: Tensor) -> Tensor:
        scales = [self.cv1(x)]
        for _ in range(3):
            scales.append(F.max_pool2d(scales[-1], 5, 1, 2))
        return self.cv5(torch.cat(scales, 1))


class Upsample(nn.Upsample):
    def __init__(self, inputs: int, factor: int = 2) -> None:
        super().__init__(scale_factor=factor, mode="nearest")


class Concat(nn.Module):
    def __init__(self, inputs: list[int]) -> None:
        super().__init__()

    def forward(self, maps: list[Tensor]) -> Tensor:
        return torch.cat(maps, 1)


class Pick(nn.Module):
    """One of the maps of a layer that gives several."""

    def __init__(self, inputs: list[int], index: int) -> None:
        super().__init__()
        self.index = index

    def forward(self, maps: list[Tensor]) -> Tensor:
        return maps[self.index]


def _dense(channel_slice: Tensor) -> Tensor:
    """A slice of channels has gaps. Closing them once saves a copy in each convolution's forward and backward."""
    return channel_slice.contiguous(memory_format=torch.channels_last)
