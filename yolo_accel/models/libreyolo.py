"""Imports LibreYOLO's YOLOv9 files, which hold the MIT-licensed COCO weights."""

import pickle
import re
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace

from yolo_accel.errors import UserError
from yolo_accel.models.weights import Description, Weights
from yolo_accel.models.yolov9 import SIZES, yolov9

_BACKBONE = ("conv0", "conv1", "elan1", "down2", "elan2", "down3", "elan3", "down4", "elan4", "spp")
_NECK = {"elan_up1": 12, "elan_up2": 15, "down1": 16, "elan_down1": 18, "down2": 19, "elan_down2": 21}
PREFIXES = {
    **{f"backbone.{name}": f"layers.{index}" for index, name in enumerate(_BACKBONE)},
    **{f"neck.{name}": f"layers.{index}" for name, index in _NECK.items()},
    "head.cv2": "head.boxes",
    "head.cv3": "head.classes",
}
# The auxiliary branch only helps training, and `dfl` holds the numbers 0 to 15.
_NO_PART = re.compile(r"aux\.|aux_head\.|head\.dfl\.")


def read_libreyolo(path: Path) -> Weights:
    try:
        file = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError):
        raise UserError(
            f"{path} is cut short, or holds more than tensors and plain data. Pickled code is never run."
        ) from None
    if not isinstance(file, dict) or file.get("model_family") != "yolo9" or file.get("size") not in SIZES:
        raise UserError(f"{path} is not a LibreYOLO file of YOLOv9 t, s, m or c.")
    try:
        weights = _translated(file)
    except (LookupError, AttributeError, TypeError) as error:
        raise UserError(f"{path} does not have the layout of a LibreYOLO YOLOv9 file: {error!r}.") from None
    weights.model()  # every tensor must have a place, and every place a tensor
    return weights


def _translated(file: dict[str, Any]) -> Weights:
    tensors, ignored = {}, []
    for key, tensor in file["model"].items():
        if _NO_PART.match(key):
            ignored.append(key)
        else:
            prefix = ".".join(key.split(".")[:2])
            tensors[PREFIXES[prefix] + key.removeprefix(prefix)] = tensor
    class_count, class_width = tensors["head.classes.0.2.weight"].shape[:2]
    architecture = yolov9(file["size"])
    head = replace(architecture.head, options=architecture.head.options | {"class_width": class_width})
    classes = [str(file["names"][index]) for index in range(class_count)]
    return Weights(
        Description(replace(architecture, head=head), classes, file.get("imgsz", 640)), tensors, tuple(ignored)
    )
