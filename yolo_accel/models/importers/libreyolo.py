"""Imports LibreYOLO's YOLOv9 files, which hold the MIT-licensed COCO weights."""

import re
from pathlib import Path
from typing import Any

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


def from_libreyolo(file: dict[str, Any], path: Path) -> Weights:
    if file["model_family"] != "yolo9" or file["size"] not in SIZES:
        raise UserError(f"{path} holds LibreYOLO's {file['model_family']}, and only its yolo9 t, s, m and c are read.")
    tensors, ignored = {}, []
    for key, tensor in file["model"].items():
        if _NO_PART.match(key):
            ignored.append(key)
        else:
            prefix = ".".join(key.split(".")[:2])
            name = key.removeprefix(prefix).replace(".cv.", ".cv1.").replace(".cv5.", ".cv2.")
            tensors[PREFIXES[prefix] + name] = tensor
    class_count, class_width = tensors["head.classes.0.2.weight"].shape[:2]
    architecture = yolov9(file["size"]).with_head_options(class_width=class_width)
    classes = [str(file["names"][index]) for index in range(class_count)]
    return Weights(Description(architecture, classes, file.get("imgsz", 640)), tensors, tuple(ignored))
