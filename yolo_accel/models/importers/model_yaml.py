"""Reads the model yaml of YOLOv5 and YOLOv9. A row's words are looked up in tables, and never evaluated."""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import yaml
from msgspec import Meta, Struct

from yolo_accel.errors import UserError
from yolo_accel.models.graph import Architecture, Layer
from yolo_accel.models.importers.text import MOST_LAYERS, read_text
from yolo_accel.models.yolov5 import scaled_channels, scaled_repeats

Channels = Annotated[int, Meta(ge=1, le=2**16)]
Prototypes = Annotated[int, Meta(ge=1, le=512)]
Small = Annotated[int, Meta(ge=1, le=64)]
Padding = Annotated[int, Meta(ge=0, le=64)]
Multiple = Annotated[float, Meta(gt=0, le=8)]
Few = Meta(min_length=1, max_length=64)
AnchorTable = Annotated[list[Annotated[list[Annotated[float, Meta(gt=0, le=1e5)]], Few]], Few]
ACTIVATION_NAMES = {
    "SiLU()": "silu",
    "LeakyReLU(0.1)": "leaky",
    "ReLU()": "relu",
    "Hardswish()": "hardswish",
    "Mish()": "mish",
}


class _Row(NamedTuple):
    source: int | Annotated[list[int], Meta(max_length=64)]
    repeats: Small
    module: str
    arguments: list[Any]


class _File(Struct):
    backbone: list[Any]
    head: list[Any]
    depth_multiple: Multiple
    width_multiple: Multiple
    anchors: AnchorTable | Small | None = None
    activation: str | None = None
    ch: Literal[3] = 3


class _Module(NamedTuple):
    """Our block, and the row's arguments as (option, type) or (option, type, default). `_x` is only checked."""

    block: str
    arguments: list[Any]
    holds_repeats: bool = False


_CHANNELS, _SHORTCUT = ("channels", Channels), ("shortcut", bool, True)
_ELAN = [_CHANNELS, ("split", Channels), ("hidden", Channels)]
MODULES = {
    "Conv": _Module(
        "Conv",
        [
            _CHANNELS,
            ("kernel", Small, 1),
            ("stride", Small, 1),
            ("padding", Padding | None, None),
            ("groups", Channels, 1),
        ],
    ),
    "Focus": _Module("Focus", [_CHANNELS, ("kernel", Small, 1)]),
    "Bottleneck": _Module("Bottleneck", [_CHANNELS, _SHORTCUT]),
    "BottleneckCSP": _Module("BottleneckCSP", [_CHANNELS, _SHORTCUT], holds_repeats=True),
    "C3": _Module("C3", [_CHANNELS, _SHORTCUT], holds_repeats=True),
    "C3TR": _Module("C3TR", [_CHANNELS, ("_shortcut", bool, True)], holds_repeats=True),
    "SPP": _Module("SPP", [_CHANNELS, ("windows", Annotated[tuple[Small, ...], Few], (5, 9, 13))]),
    "SPPF": _Module("SPP", [_CHANNELS, ("window", Small, 5)]),
    "SPPELAN": _Module("SPP", [_CHANNELS, ("hidden", Channels)]),
    "ELAN1": _Module("ELAN", _ELAN),
    "RepNCSPELAN4": _Module("ELAN", [*_ELAN, ("repeats", Small, 1)]),
    "AConv": _Module("AConv", [_CHANNELS]),
    "ADown": _Module("ADown", [_CHANNELS]),
    "CBLinear": _Module("Split", [("widths", Annotated[list[Channels], Few])]),
    "CBFuse": _Module("Fuse", [("picks", Annotated[list[int], Few])]),
    "Silence": _Module("Identity", []),
    "Concat": _Module("Concat", [("_dimension", Literal[1], 1)]),
    "nn.Upsample": _Module(
        "Upsample", [("_size", None), ("factor", Small, 2), ("_mode", Literal["nearest"], "nearest")]
    ),
    "nn.MaxPool2d": _Module("MaxPool", [("window", Small), ("stride", Small | None, None), ("padding", Padding, 0)]),
    "nn.ZeroPad2d": _Module("ZeroPad", [("padding", tuple[Padding, Padding, Padding, Padding])]),
}
HEADS = ("Detect", "DDetect", "DualDetect", "DualDDetect", "Segment")


def read_yaml(path: Path) -> Architecture:
    try:
        return from_description(yaml.safe_load(read_text(path)), path)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"Cannot read {path}: {error}") from None


def from_description(description: Any, path: Path) -> Architecture:
    """From the contents of a model yaml, which a checkpoint holds too."""
    try:
        file = msgspec.convert(description, _File, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"{path} does not describe a YOLOv5 or YOLOv9 model: {error}.") from None
    rows = file.backbone + file.head
    if not 2 <= len(rows) <= MOST_LAYERS:
        raise UserError(f"{path} has {len(rows)} rows, and a model has from 2 to {MOST_LAYERS}.")
    layers = []
    for index, listed in enumerate(rows):
        place, last = f"row {index} of {path}", index == len(rows) - 1
        try:
            row = msgspec.convert(listed, _Row)
            place = f"{row.module} in {place}"
            if row.module not in (known := HEADS if last else MODULES):
                raise UserError(f"Unknown {'head' if last else 'layer'} {place}.", f"Known: {', '.join(known)}.")
            layers.append(_head(row, file) if last else _layer(row, file))
        except (msgspec.ValidationError, ValueError) as error:
            raise UserError(f"Cannot read {place}: {error}.", "A row is [from, repeats, module, arguments].") from None
    return Architecture(path.name, layers[:-1], layers[-1], activation_named(file.activation or "SiLU()", path))


def activation_named(spelling: str, path: Path) -> str:
    name = ACTIVATION_NAMES.get(spelling.removeprefix("nn.").replace(" ", ""))
    if name is None:
        raise UserError(f"Unknown activation {spelling} in {path}.", f"Known: {', '.join(ACTIVATION_NAMES)}.")
    return name


def _layer(row: _Row, file: _File) -> Layer:
    module = MODULES[row.module]
    form = msgspec.defstruct(row.module, module.arguments, array_like=True, forbid_unknown_fields=True)
    given = msgspec.convert([None if word == "None" else word for word in row.arguments], form)
    options = {
        name: getattr(given, name)
        for name, _, *default in module.arguments
        if not name.startswith("_") and [getattr(given, name)] != default
    }
    if "channels" in options:
        options["channels"] = scaled_channels(options["channels"], file.width_multiple)
    # Where the module's defaults are not the block's.
    match row.module:
        case "SPPF" if window := options.pop("window", None):
            options["windows"] = [window, 2 * window - 1, 3 * window - 2]
        case "RepNCSPELAN4" | "ELAN1":
            options.setdefault("repeats", int(row.module != "ELAN1"))
        case "nn.MaxPool2d":
            options.setdefault("padding", 0)
    repeats = scaled_repeats(row.repeats, file.depth_multiple)
    if module.holds_repeats:
        return Layer(module.block, options | {"repeats": repeats}, row.source)
    return Layer(module.block, options, row.source, copies=repeats)


def _head(row: _Row, file: _File) -> Layer:
    """The first argument is the class count, which the data gives."""
    if not isinstance(row.source, list) or not row.source:
        raise ValueError("a head reads from a list of rows")
    if row.module == "Segment":
        if len(row.arguments) > 3:
            raise ValueError("it has anchors, and only anchor-free models learn masks")
        masks, width = msgspec.convert(row.arguments[1:], tuple[Prototypes, Prototypes])
        options = {"masks": masks, "mask_width": scaled_channels(width, file.width_multiple)}
        return Layer("AnchorFree", options, row.source)
    if row.module != "Detect" or len(row.arguments) < 2:
        # The first half of a dual head is an aid to training, which predictions do not use.
        sources = row.source[len(row.source) // 2 :] if row.module.startswith("Dual") else row.source
        return Layer("AnchorFree", {"box_groups": 4} if row.module.endswith("DDetect") else {}, sources)
    table = msgspec.convert(file.anchors if row.arguments[1] == "anchors" else row.arguments[1], AnchorTable | Small)
    if isinstance(table, int):
        return Layer("Anchor", {"anchors": table}, row.source)
    if len(table) != len(row.source) or any(len(level) % 2 for level in table):
        raise ValueError(f"`anchors` needs a list of widths and heights for each of its {len(row.source)} outputs")
    anchors = [[level[start : start + 2] for start in range(0, len(level), 2)] for level in table]
    return Layer("Anchor", {"anchors": anchors, "by_stride": True}, row.source)
