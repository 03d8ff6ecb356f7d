"""From what a user types, a model's name or a path, to an architecture or to weights."""

from pathlib import Path

from yolo_accel.errors import UserError
from yolo_accel.models.graph import Architecture
from yolo_accel.models.libreyolo import read_libreyolo
from yolo_accel.models.weights import Weights, read_safetensors
from yolo_accel.models.yolov9 import SIZES, on_timm, yolov9

NAMED = {f"yolov9{letter}": yolov9(letter) for letter in SIZES}
# Hub repository and file
COCO_WEIGHTS = {f"yolov9{letter}": (f"LibreYOLO/LibreYOLO9{letter}", f"LibreYOLO9{letter}.pt") for letter in SIZES}


def find_architecture(name: str) -> Architecture:
    if name.startswith("timm/"):
        return on_timm(name.removeprefix("timm/"))
    if name not in NAMED:
        raise UserError(
            f"There is no model {name}.",
            f"Choose one of {', '.join(NAMED)}, or a backbone such as timm/resnet18.a1_in1k. A file goes after --weights.",
        )
    return NAMED[name]


def read_weights(source: str | Path) -> Weights:
    """From a weights file, or from a run's folder."""
    path = Path(source)
    if path.is_dir():
        saved = [file for name in ("best", "last") if (file := path / "weights" / f"{name}.safetensors").exists()]
        if not saved:
            raise UserError(f"{path} holds no weights.", "Give a run that has finished an epoch, or a weights file.")
        path = saved[0]
    if not path.is_file():
        raise UserError(f"There is no weights file or run at {path}.", "Check the path.")
    return read_safetensors(path) if path.suffix == ".safetensors" else read_libreyolo(path)
