"""One builder for every family: a model is a list of layers, and a head that reads some of them."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from msgspec import Struct
from msgspec.structs import replace
from torch import Tensor, nn

from yolo_accel.models import blocks
from yolo_accel.models.backbone import TimmBackbone
from yolo_accel.models.heads import AnchorFreeHead

BLOCKS: dict[str, Callable[..., nn.Module]] = {
    "Conv": blocks.Conv,
    "ELAN": blocks.ELAN,
    "AConv": blocks.AConv,
    "ADown": blocks.ADown,
    "SPPELAN": blocks.SPPELAN,
    "Upsample": blocks.Upsample,
    "Concat": blocks.Concat,
    "Pick": blocks.Pick,
    "Timm": TimmBackbone,
}
HEADS = {"AnchorFree": AnchorFreeHead}
PROBE_SIZE = 128


class Layer(Struct, frozen=True, forbid_unknown_fields=True):
    block: str
    options: dict[str, Any] = {}
    source: int | list[int] = -1  # the layer or layers that feed it; -1 is the one before


class Architecture(Struct, frozen=True, forbid_unknown_fields=True):
    """Plain data, so that a weights file can carry it."""

    name: str
    layers: list[Layer]
    head: Layer


class Detector(nn.Module):
    """Takes RGB images [B, 3, H, W] from 0 to 1, and gives its head's raw output."""

    def __init__(self, architecture: Architecture, classes: list[str]) -> None:
        super().__init__()
        self.classes = classes
        self.layers = nn.ModuleList()
        # A blank image goes through each layer as it is built, so that no block has to declare its output's shape.
        outputs: list[Any] = []
        with torch.no_grad():
            for layer in architecture.layers:
                x = _gather(outputs, layer.source) if outputs else torch.zeros(1, 3, PROBE_SIZE, PROBE_SIZE)
                self.layers.append(BLOCKS[layer.block](_channels(x), **layer.options).eval())
                outputs.append(self.layers[-1](x))
        maps = _gather(outputs, architecture.head.source)
        strides = [PROBE_SIZE // features.shape[-1] for features in maps]
        self.head = HEADS[architecture.head.block](_channels(maps), strides, len(classes), **architecture.head.options)
        # With the widths that the head chose, so that its weights still fit when the classes change.
        self.architecture = replace(architecture, head=replace(architecture.head, options=self.head.options))
        self.stride = max(strides)
        sources = [layer.source for layer in (*architecture.layers, architecture.head)]
        self.read_later = {i for source in sources for i in (source if isinstance(source, list) else [source])}
        self.train()

    def forward(self, images: Tensor) -> Any:
        outputs: list[Any] = []
        for index, (layer, module) in enumerate(zip(self.architecture.layers, self.layers, strict=True)):
            outputs.append(module(_gather(outputs, layer.source) if outputs else images))
            if index and index - 1 not in self.read_later:
                outputs[-2] = None
        return self.head(_gather(outputs, self.architecture.head.source))

    def folded(self) -> "Detector":
        """A copy for inference, with BatchNorm and parallel branches folded into the convolutions."""
        model = copy.deepcopy(self).eval().requires_grad_(False)
        for module in list(model.modules()):
            if isinstance(module, blocks.Conv | blocks.RepConv):
                module.fold()
        return model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _gather(outputs: list[Any], source: int | list[int]) -> Any:
    return [outputs[index] for index in source] if isinstance(source, list) else outputs[source]


def _channels(x: Any) -> Any:
    return x.shape[1] if isinstance(x, Tensor) else [features.shape[1] for features in x]
