"""Reads a darknet .cfg. Its training settings are not read: those come from the run's options."""

from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from yolo_accel.errors import UserError
from yolo_accel.models.graph import Architecture, Layer
from yolo_accel.models.importers.text import MOST_LAYERS, read_text
from yolo_accel.models.yolov3 import DARKNET_EPSILON, OUTPUT

Count = Annotated[int, Meta(ge=1, le=2**20)]
Small = Annotated[int, Meta(ge=1, le=64)]
Activation = Literal["leaky", "linear", "relu", "mish", "swish", "logistic"]
_LISTS = ("layers", "from", "mask", "anchors")


class Network(NamedTuple):
    architecture: Architecture
    class_count: int
    imgsz: int


class _Net(Struct):
    width: Count = 416
    height: Count = 416
    channels: Literal[3] = 3


class _Yolo(Struct):
    anchors: list[Annotated[float, Meta(gt=0, le=1e5)]]
    classes: Count = 20
    mask: list[Annotated[int, Meta(ge=0)]] | None = None
    scale_x_y: Annotated[float, Meta(ge=1, le=3)] = 1.0
    new_coords: bool = False


class _Section(Struct, forbid_unknown_fields=True, kw_only=True):
    """A key that is not known may change what the layer computes, so it is refused."""

    stopbackward: int = 0

    def layer(self) -> Layer:
        raise NotImplementedError


class _Convolutional(_Section):
    filters: Count = 1
    size: Small = 1
    stride: Small = 1
    pad: bool = False
    padding: Annotated[int, Meta(ge=0, le=64)] = 0
    groups: Count = 1
    batch_normalize: bool = False
    activation: Activation = "logistic"

    def layer(self) -> Layer:
        options = {
            "channels": self.filters,
            "kernel": self.size,
            "stride": self.stride,
            "padding": self.size // 2 if self.pad else self.padding,
            "groups": self.groups,
            "activation": self.activation.replace("swish", "silu"),
            "epsilon": DARKNET_EPSILON if self.batch_normalize else None,
        }
        return Layer("Conv", options)


class _MaxPool(_Section):
    stride: Small = 1
    size: Small | None = None

    def layer(self) -> Layer:
        return Layer("MaxPool", {"window": self.size or self.stride, "stride": self.stride})


class _Route(_Section):
    layers: list[int]
    groups: Small = 1
    group_id: int = 0

    def layer(self) -> Layer:
        if self.groups > 1:
            return Layer("Concat", {"parts": self.groups, "part": self.group_id}, self.layers)
        return Layer("Concat", source=self.layers) if self.layers[1:] else Layer("Identity", source=self.layers[0])


class _Shortcut(_Section):
    sources: list[int] = msgspec.field(name="from")
    activation: Literal["linear", "leaky", "relu", "mish"] = "linear"

    def layer(self) -> Layer:
        return Layer("Add", {} if self.activation == "linear" else {"activation": self.activation}, [-1, *self.sources])


class _Upsample(_Section):
    stride: Small = 2

    def layer(self) -> Layer:
        return Layer("Upsample", {"factor": self.stride})


class _Dropout(Struct):
    def layer(self) -> Layer:
        return Layer("Identity")


SECTIONS: dict[str, Any] = {
    "net": _Net,
    "convolutional": _Convolutional,
    "maxpool": _MaxPool,
    "route": _Route,
    "shortcut": _Shortcut,
    "upsample": _Upsample,
    "dropout": _Dropout,
    "yolo": _Yolo,
}


def read_cfg(path: Path) -> Network:
    sections = _sections(path)
    if not sections or not isinstance(net := sections[0][1], _Net):
        raise UserError(f"{path} does not start with [net], so it is no darknet model.")
    layers: list[Layer] = []
    outputs: dict[int, _Yolo] = {}  # by the layer that feeds it
    for (_, previous), (place, section) in pairwise(sections):
        if isinstance(section, _Net):
            raise UserError(f"{place} is the second [net].")
        if isinstance(section, _Yolo):
            _check_output(place, previous, section)
            outputs[len(layers) - 2] = section
            layers[-1:] = OUTPUT
        else:
            layers.append(section.layer())
    yolos = list(outputs.values())
    if len({yolo.new_coords for yolo in yolos}) != 1:
        raise UserError(f"{path} needs at least one [yolo] section, and the same new_coords in each.")
    options = {
        "anchors": [_anchors(yolo) for yolo in yolos],
        "spreads": [yolo.scale_x_y for yolo in yolos],
        "exponential": not yolos[0].new_coords,
    }
    architecture = Architecture(path.name, layers, Layer("Anchor", options, list(outputs)))
    return Network(architecture, yolos[0].classes, max(net.width, net.height))


def _sections(path: Path) -> list[tuple[str, Any]]:
    """Each section, after the words that say where it is."""
    found: list[tuple[str, str, dict[str, Any]]] = []
    for number, spaced in enumerate(read_text(path).splitlines(), 1):
        line = "".join(spaced.partition("#")[0].partition(";")[0].split())
        key, equals, value = line.partition("=")
        if line.startswith("["):
            place, name = f"{line} on line {number} of {path} (layer {len(found) - 1})", line.strip("[]")
            if name not in SECTIONS:
                raise UserError(f"Unknown layer {place}.", f"The known ones are {', '.join(SECTIONS)}.")
            found.append((place, name, {}))
        elif found and equals:
            found[-1][2][key] = value.rstrip(",").split(",") if key in _LISTS else value
        elif line:
            raise UserError(f"Line {number} of {path} is neither a [section] nor a key=value inside one.")
    if len(found) > MOST_LAYERS:
        raise UserError(f"{path} is past the limit of {MOST_LAYERS} layers.")
    sections = []
    for place, name, keys in found:
        try:
            sections.append((place, msgspec.convert(keys, SECTIONS[name], strict=False)))
        except msgspec.ValidationError as error:
            raise UserError(f"Cannot read {place}: {error}.") from None
    return sections


def _check_output(place: str, previous: Any, yolo: _Yolo) -> None:
    """The number of filters is not checked: it follows the data's classes."""
    activation: Activation = "logistic" if yolo.new_coords else "linear"
    if previous != _Convolutional(
        filters=getattr(previous, "filters", 1), pad=getattr(previous, "pad", False), activation=activation
    ):
        raise UserError(f"{place} must follow a 1x1 convolution with activation={activation} and no batch_normalize.")
    if len(yolo.anchors) % 2 or max(yolo.mask or [0]) >= len(yolo.anchors) // 2:
        raise UserError(f"{place} needs a width and a height in `anchors` for each number in `mask`.")


def _anchors(yolo: _Yolo) -> list[list[float]]:
    return [yolo.anchors[2 * index : 2 * index + 2] for index in yolo.mask or range(len(yolo.anchors) // 2)]
