"""Imports the .pt files of YOLOv5 and YOLOv9, which pickle a whole model with its yaml."""

import re
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from yolo_accel.errors import UserError
from yolo_accel.models.graph import Architecture
from yolo_accel.models.importers.model_yaml import activation_named, from_description
from yolo_accel.models.importers.pickled import StandIn
from yolo_accel.models.weights import Description, Weights

USUAL_IMGSZ = 640


def from_checkpoint(file: dict[str, Any], path: Path) -> Weights:
    """The averaged weights where the file has them, as those projects' own validation takes."""
    model: StandIn = file.get("ema") or file["model"]
    architecture = from_description(model.state["yaml"], path)
    used, head_index = architecture.sources(), len(architecture.layers)
    head = model.modules()[f"model.{head_index}."]
    if architecture.head.block == "Anchor":
        parts = {"m": "outputs"}
    elif architecture.task == "segment":
        parts = {"cv2": "boxes", "cv3": "classes", "cv4": "coefficients", "proto": "prototypes"}
    else:
        boxes, classes = ("cv4", "cv5") if "cv4" in head.state["_modules"] else ("cv2", "cv3")
        parts = {boxes: "boxes", classes: "classes"}

    tensors, ignored = {}, []
    for key, tensor in model.tensors().items():
        _, number, name = key.split(".", 2)
        part, _, rest = name.partition(".")
        if int(number) == head_index and part in parts:
            tensors[f"head.{parts[part]}.{rest}"] = tensor
        elif int(number) < head_index and int(number) in used:
            tensors[f"layers.{number}.{re.sub(r'^cv5', 'cv2', name)}"] = tensor  # SPPELAN's last convolution
        elif name != "anchors":
            ignored.append(key)

    if architecture.head.block == "Anchor":  # training may have refitted them, so the yaml's do not count
        anchors = head.tensors()["anchors"].float() * head.state["stride"].float().view(-1, 1, 1)
        architecture = architecture.with_head_options(anchors=anchors.tolist(), by_stride=False)
    else:
        architecture = architecture.with_head_options(class_width=tensors["head.classes.0.2.weight"].shape[1])
    names = model.state["names"]
    classes_named = [str(names[index]) for index in range(head.state["nc"])]
    options = file.get("opt")
    imgsz = options.get("imgsz") if isinstance(options, dict) else None
    architecture = _with_activation(architecture, model, path)
    description = Description(architecture, classes_named, imgsz if isinstance(imgsz, int) else USUAL_IMGSZ)
    return Weights(description, tensors, tuple(ignored))


def _with_activation(architecture: Architecture, model: StandIn, path: Path) -> Architecture:
    """The default has changed between releases, so the modules are asked and not the yaml."""
    spellings = {
        f"{type(module).__name__}({module.state.get('negative_slope', '')})"
        for prefix, module in model.modules().items()
        if prefix.endswith(".act.")
    } - {"Identity()"}
    if len(spellings) != 1:
        raise UserError(f"{path} mixes the activations {', '.join(sorted(spellings))}, and a model may have only one.")
    return replace(architecture, activation=activation_named(spellings.pop(), path))
