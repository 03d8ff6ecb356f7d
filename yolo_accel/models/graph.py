"""One builder for every family: a model is a list of layers, and a head that reads some of them."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from msgspec import Struct
from msgspec.structs import replace
from torch import Tensor, nn

from yolo_accel.config import Task
from yolo_accel.errors import UserError
from yolo_accel.models import blocks
from yolo_accel.models.anchor_head import AnchorHead
from yolo_accel.models.backbone import TimmBackbone
from yolo_accel.models.heads import AnchorFreeHead
from yolo_accel.models.mask_head import MaskHead

BLOCKS: dict[str, Callable[..., nn.Module]] = {
    "AConv": blocks.AConv,
    "ADown": blocks.ADown,
    "Add": blocks.Add,
    "Bottleneck": blocks.Bottleneck,
    "BottleneckCSP": blocks.BottleneckCSP,
    "C3": blocks.c3,
    "C3TR": blocks.c3_transformer,
    "Concat": blocks.Concat,
    "Conv": blocks.Conv,
    "ELAN": blocks.ELAN,
    "Focus": blocks.Focus,
    "Fuse": blocks.Fuse,
    "Identity": nn.Identity,
    "MaxPool": blocks.MaxPool,
    "Pick": blocks.Pick,
    "SPP": blocks.SPP,
    "Split": blocks.Split,
    "Timm": TimmBackbone,
    "Upsample": blocks.Upsample,
    "ZeroPad": blocks.ZeroPad,
}
HEADS: dict[str, Callable[..., AnchorFreeHead | AnchorHead]] = {"AnchorFree": AnchorFreeHead, "Anchor": AnchorHead}
MASKS = 32  # prototypes
PROBE_SIZE = 128  # also the largest stride
FINE_STRIDE = 8
MOST_PARAMETERS = 500_000_000


class Layer(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    block: str
    options: dict[str, Any] = {}
    source: int | list[int] = -1  # the layer or layers that feed it; below 0, counted back from this one
    copies: int = 1  # of the block, in a row


class Architecture(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Plain data, so that a weights file can carry it."""

    name: str
    layers: list[Layer]
    head: Layer
    activation: str = "silu"  # of every block that names none

    def with_head_options(self, **options: Any) -> "Architecture":
        return replace(self, head=replace(self.head, options=self.head.options | options))

    @property
    def task(self) -> Task:
        return "segment" if "masks" in self.head.options else "detect"

    def for_task(self, task: Task | None) -> "Architecture":
        """With or without masks. The rest is the same, so the one's weights can start the other."""
        if task in (None, self.task):
            return self
        if task == "detect":
            options = {key: value for key, value in self.head.options.items() if not key.startswith("mask")}
            return replace(self, head=replace(self.head, options=options))
        if self.head.block == "Anchor":
            raise UserError(
                f"{self.name} has anchors, and only anchor-free models learn masks.",
                "Choose one such as --model yolov5nu, which YOLOv5n's weights can start, or yolov9t.",
            )
        return self.with_head_options(masks=MASKS)

    def sources(self) -> dict[int, list[int]]:
        """For the head, which is numbered last, and each layer that it depends on: what it reads. -1 is the image."""
        found, needed = {}, {len(self.layers)}
        for index, layer in reversed(list(enumerate([*self.layers, self.head]))):
            listed = layer.source if isinstance(layer.source, list) else [layer.source]
            absolute = [source + index if source < 0 else source for source in listed]
            if not all(-1 <= source < index for source in absolute):
                raise UserError(f"Layer {index} of {self.name} reads from {layer.source}, which is no earlier layer.")
            if index in needed:
                found[index] = absolute
                needed.update(absolute)
        return found


class Detector(nn.Module):
    """Takes RGB images [B, 3, H, W] from 0 to 1, and gives its head's raw output.

    A layer that the head does not depend on is left empty, so every parameter gets a gradient.
    """

    def __init__(self, architecture: Architecture, classes: list[str]) -> None:
        super().__init__()
        self.architecture, self.classes = architecture, classes
        self.sources = architecture.sources()
        self.last_reader = {source: index for index in sorted(self.sources) for source in self.sources[index]}
        self.layers = nn.ModuleList()
        try:
            self._build()
        except (RuntimeError, LookupError, TypeError, ValueError, AttributeError, AssertionError) as error:
            index = len(self.layers)
            block = [*architecture.layers, architecture.head][index].block
            raise UserError(f"Layer {index} ({block}) of {architecture.name} cannot be built: {error}") from None
        for module in self.modules():
            if architecture.activation != "silu" and isinstance(getattr(module, "act", None), nn.SiLU):
                module.act = blocks.ACTIVATIONS[architecture.activation]()
        # With what the head chose for itself, so that its weights still fit when the classes change.
        self.architecture = replace(architecture, head=replace(architecture.head, options=self.head.options))
        self.train()

    def forward(self, images: Tensor) -> Any:
        outputs = {-1: images}
        for index, module in enumerate(self.layers):
            if index in self.sources:
                outputs[index] = module(self._inputs(index, outputs))
                outputs = {source: x for source, x in outputs.items() if self.last_reader[source] > index}
        return self.head([outputs[source] for source in self.sources[len(self.layers)]])

    def _inputs(self, index: int, outputs: dict[int, Any]) -> Any:
        inputs = [outputs[source] for source in self.sources[index]]
        return inputs if isinstance(self.architecture.layers[index].source, list) else inputs[0]

    @torch.no_grad()
    def _build(self) -> None:
        """A blank image goes through each layer as it is built, so that no block declares its output's shape."""
        outputs: dict[int, Any] = {-1: torch.zeros(1, 3, PROBE_SIZE, PROBE_SIZE)}
        room = MOST_PARAMETERS
        for index, layer in enumerate(self.architecture.layers):
            module: nn.Module = nn.Identity()
            if index in self.sources:
                x = self._inputs(index, outputs)
                module = _block(layer, _channels(x), room).eval()
                room -= parameter_count(module)
                outputs[index] = module(x)
                if isinstance(outputs[index], Tensor) and outputs[index].shape[-1] > 2 * PROBE_SIZE:
                    raise ValueError("its output is more than twice as wide as the image")
            self.layers.append(module)
        maps = [outputs[source] for source in self.sources[len(self.layers)]]
        if any(PROBE_SIZE % x.shape[-1] for x in maps):
            raise ValueError("the size of a map that it reads does not divide the image's")
        strides = [PROBE_SIZE // x.shape[-1] for x in maps]
        head = self.architecture.head
        kind = MaskHead if self.architecture.task == "segment" else HEADS[head.block]
        self.head = kind(_channels(maps), strides, len(self.classes), **head.options)
        # The body may go coarser than any map that the head reads.
        self.stride = PROBE_SIZE // min(x.shape[-1] for x in outputs.values() if isinstance(x, Tensor))
        self.fine_layers = _fine_layers(outputs)


def folded[Module: nn.Module](module: Module) -> Module:
    """A copy for inference, with BatchNorm and parallel branches folded into the convolutions."""
    module = copy.deepcopy(module).eval().requires_grad_(False)
    for part in list(module.modules()):
        if isinstance(part, blocks.Conv | blocks.RepConv):
            part.fold()
    return module.to(memory_format=torch.channels_last)


def parameter_count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _block(layer: Layer, inputs: Any, room: int) -> nn.Module:
    def one() -> nn.Module:
        return BLOCKS[layer.block](inputs, **layer.options)

    with torch.device("meta"):  # counted before any memory is spent
        if layer.block != "Timm" and layer.copies * parameter_count(one()) > room:
            raise ValueError(f"it takes the model past the limit of {MOST_PARAMETERS:,} parameters")
    return one() if layer.copies == 1 else nn.Sequential(*(one() for _ in range(layer.copies)))


def _fine_layers(outputs: dict[int, Any]) -> int:
    """How many come before the first that is coarser than `FINE_STRIDE`: few parameters, and much of a step's time."""
    coarse = (
        index for index, x in outputs.items() if not isinstance(x, Tensor) or x.shape[-1] * FINE_STRIDE < PROBE_SIZE
    )
    return next(coarse, 0)


def _channels(x: Any) -> Any:
    return x.shape[1] if isinstance(x, Tensor) else [_channels(part) for part in x]
