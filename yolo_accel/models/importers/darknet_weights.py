"""Imports darknet weights: a short header, then bare numbers whose meaning only the .cfg gives."""

from pathlib import Path

import numpy as np
import torch

from yolo_accel.errors import UserError
from yolo_accel.models.graph import Detector
from yolo_accel.models.importers.darknet_cfg import Network
from yolo_accel.models.importers.text import read_text
from yolo_accel.models.weights import Description, Weights

_WITH_NORM = ("bn.bias", "bn.weight", "bn.running_mean", "bn.running_var", "conv.weight")
_WITH_BIAS = ("conv.bias", "conv.weight")


def read_darknet(path: Path, network: Network) -> Weights:
    """A file that stops between two convolutions, before the first output, is a backbone."""
    architecture, classes = network.architecture, _class_names(path, network.class_count)
    model = Detector(architecture, classes)
    blank, numbers = model.state_dict(), _numbers(path)
    outputs = model.sources[len(model.layers)]
    in_file_order = []
    for index, layer in enumerate(architecture.layers):
        if layer.block == "Conv":
            if index not in model.sources:
                raise UserError(
                    f"Layer {index} of {architecture.name} feeds no output, so {path} cannot be read by it."
                )
            parts = _WITH_NORM if layer.options["epsilon"] else _WITH_BIAS
            in_file_order.append([f"layers.{index}.{part}" for part in parts])
        if index in outputs:
            in_file_order.append([f"head.outputs.{outputs.index(index)}.{part}" for part in ("bias", "weight")])

    ends = np.cumsum([sum(blank[name].numel() for name in names) for names in in_file_order]).tolist()
    first_output = next(place for place, names in enumerate(in_file_order) if names[0].startswith("head."))
    if len(numbers) not in (*ends[:first_output], ends[-1]):
        raise UserError(
            f"{path} holds {len(numbers):,} numbers, and {architecture.name} with {len(classes)} classes has "
            f"{ends[-1]:,}: it is cut short, or belongs to another model.",
            f"Download it again, or put the .cfg that it was trained with at {path.with_suffix('.cfg')}.",
        )
    names = [name for convolution in in_file_order[: ends.index(len(numbers)) + 1] for name in convolution]
    values = numbers.split([blank[name].numel() for name in names])
    tensors = {name: value.view(blank[name].shape) for name, value in zip(names, values, strict=True)}
    counters = [name.replace("running_var", "num_batches_tracked") for name in names if name.endswith("running_var")]
    return Weights(Description(model.architecture, classes, network.imgsz), tensors | {n: blank[n] for n in counters})


def _numbers(path: Path) -> torch.Tensor:
    version = np.fromfile(path, "<i4", 2).tolist()
    header = 20 if len(version) == 2 and 10 * version[0] + version[1] >= 2 else 16
    if path.stat().st_size <= header or path.stat().st_size % 4:
        raise UserError(f"{path} is cut short, or holds no darknet weights.", "Download it again.")
    return torch.from_numpy(np.fromfile(path, "<f4", offset=header))


def _class_names(path: Path, count: int) -> list[str]:
    """From the .names file of the same name, or else the only one nearby that lists so many classes."""
    own = path.with_suffix(".names")
    nearby = (path.parent, path.parent / "data", path.parent / ".." / "data")
    files = {own} if own.is_file() else {file.resolve() for folder in nearby for file in folder.glob("[!.]*.names")}
    lists = [[line.strip() for line in read_text(file).splitlines() if line.strip()] for file in files]
    fitting = [names for names in lists if len(names) == count]
    return fitting[0] if len(fitting) == 1 else [f"class{index}" for index in range(count)]
