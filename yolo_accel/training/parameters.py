"""A model's tensors in one flat buffer, so that syncing, clipping, updating and averaging are one operation each."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from yolo_accel.evaluation.fused import fused
from yolo_accel.models.graph import Detector, folded

ALIGNMENT = 16  # elements; kernels are slower on unaligned weights


class Role(NamedTuple):
    """What the optimizer needs to know of a parameter."""

    kind: str  # "hidden" for a matrix inside the network, "edge" for one at its input or output, or "vector"
    pretrained: bool


class Place(NamedTuple):
    start: int
    shape: torch.Size
    stride: tuple[int, ...]


def padded(elements: int) -> int:
    return -(-elements // ALIGNMENT) * ALIGNMENT


def freezable_layers(model: Detector, pretrained: Collection[str]) -> int:
    """The fine layers, if the whole body starts trained. Under a new neck they have to adapt too."""
    body = {name for name, _ in model.layers.named_parameters(prefix="layers")}
    return model.fine_layers if body <= set(pretrained) else 0


def freeze(model: Detector, layers: int, statistics: bool, dtype: torch.dtype) -> None:
    model.train()
    for layer in model.layers[:layers].requires_grad_(False).eval():
        layer.forward = fused(folded(layer), dtype).forward  # its own tensors stay, for checkpoints
    for module in model.modules():
        if statistics and isinstance(module, _BatchNorm):
            module.eval()


class FlatParameters:
    """`values` holds the trained parameters role by role, then the frozen ones, then the buffers.

    The model's own tensors become views into it.
    """

    def __init__(self, model: Detector, pretrained: Collection[str]) -> None:
        tensors = model.state_dict(keep_vars=True)
        self.counters = {name: tensor.cpu() for name, tensor in tensors.items() if not tensor.is_floating_point()}
        for module in model.modules():
            if isinstance(module, _BatchNorm) and not isinstance(module, nn.SyncBatchNorm):  # which insists on it
                module.num_batches_tracked = None  # nothing reads it, and counting costs a kernel for each layer

        self.roles: dict[Role, list[str]] = {}
        # Muon takes rows of one length together.
        by_shape = sorted(model.named_parameters(), key=lambda pair: (pair[1].shape[1:].numel(), pair[1].shape))
        for name, parameter in by_shape:
            if parameter.requires_grad:
                role = Role(_kind(name, parameter, tensors), name in pretrained)
                self.roles.setdefault(role, []).append(name)
        trained = [name for names in self.roles.values() for name in names]
        frozen = [name for name, parameter in by_shape if not parameter.requires_grad]
        buffers = [name for name, _ in model.named_buffers() if name in tensors and name not in self.counters]

        self.places: dict[str, Place] = {}
        size = 0
        for name in (*trained, *frozen, *buffers):
            self.places[name] = Place(
                size, tensors[name].shape, torch.empty_like(tensors[name], device="meta").stride()
            )
            size += padded(tensors[name].numel())
        self.values = tensors[trained[0]].new_zeros(size)
        self.load(self.values, tensors)
        for name, view in self.named(self.values).items():
            tensors[name].data = view
        self.trained: list[nn.Parameter] = [tensors[name] for name in trained]
        self.trained_size = self.span(trained).stop
        self.buffers = self.values[self.span(buffers)]

    def span(self, names: list[str]) -> slice:
        if not names:
            return slice(0, 0)
        last = self.places[names[-1]]
        return slice(self.places[names[0]].start, last.start + padded(last.shape.numel()))

    def named(self, flat: Tensor, start: int = 0) -> dict[str, Tensor]:
        """Views into any tensor that is laid out as `values[start:]` is."""
        offset = flat.storage_offset() - start
        return {
            name: flat.detach().as_strided(place.shape, place.stride, offset + place.start)
            for name, place in self.places.items()
            if start <= place.start < start + len(flat)
        }

    def load(self, flat: Tensor, tensors: Mapping[str, Tensor], start: int = 0) -> None:
        for name, view in self.named(flat, start).items():
            view.copy_(tensors[name].detach())

    def state_dict(self, flat: Tensor) -> dict[str, Tensor]:
        return self.named(flat) | self.counters


def _kind(name: str, parameter: Tensor, tensors: Mapping[str, Tensor]) -> str:
    if parameter.ndim < 2:
        return "vector"
    is_output = name.startswith("head.") and name.removesuffix("weight") + "bias" in tensors
    return "edge" if is_output or parameter.shape[1] <= 3 else "hidden"  # few inputs: the stem, or depthwise
