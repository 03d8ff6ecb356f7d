"""The hyp files and presets of YOLOv5 and YOLOv9, as our settings."""

from collections.abc import Callable, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec
import yaml

from yolo_accel.config import validated
from yolo_accel.errors import UserError

_SAME = (
    *("momentum", "weight_decay", "warmup_epochs", "label_smoothing", "hsv_h", "hsv_s", "hsv_v"),
    *("degrees", "translate", "scale", "shear", "perspective", "flipud", "fliplr", "mosaic", "mixup", "copy_paste"),
)
KEYS = {key: key for key in _SAME} | {
    "lr0": "lr",
    "lrf": "final_lr",
    "box": "box_gain",
    "cls": "class_gain",
    "obj": "object_gain",
    "dfl": "distribution_gain",
    "cls_pw": "class_positive_weight",
    "obj_pw": "object_positive_weight",
    "anchor_t": "anchor_ratio",
}
IDLE = ("iou_t", "fl_gamma")  # the first does nothing in those projects either, and the second must be 0
NOT_USED = {
    "warmup_momentum": "only the learning rate warms up",
    "warmup_bias_lr": "biases warm up with the rest",
    "anchors": "their number is the model's",
}

_LOW = {"lr0": 0.01, "lrf": 0.01, "momentum": 0.937, "weight_decay": 5e-4, "warmup_epochs": 3.0}
_LOW |= {"hsv_h": 0.015, "hsv_s": 0.7, "hsv_v": 0.4, "translate": 0.1, "scale": 0.5, "fliplr": 0.5, "mosaic": 1.0}
_LOW |= dict.fromkeys(("degrees", "shear", "perspective", "flipud", "mixup", "copy_paste"), 0.0)
_MED = _LOW | {"lrf": 0.1, "scale": 0.9, "mixup": 0.1}
_FREE_GAINS = {"box": 7.5, "cls": 0.5, "dfl": 1.5}
PRESETS = {
    "Anchor": {
        "scratch-low": _LOW | {"box": 0.05, "cls": 0.5, "obj": 1.0},
        "scratch-med": _MED | {"box": 0.05, "cls": 0.3, "obj": 0.7},
        "scratch-high": _MED | {"box": 0.05, "cls": 0.3, "obj": 0.7, "copy_paste": 0.1},
    },
    "AnchorFree": {
        "scratch-low": _LOW | _FREE_GAINS,
        "scratch-med": _MED | _FREE_GAINS,
        "scratch-high": _LOW | _FREE_GAINS | {"scale": 0.9, "mixup": 0.15, "copy_paste": 0.3},
    },
}
BOX_GAIN_BETWEEN_HEADS = 0.6  # a twelfth of the one head's usual gain, and twelve times the other's


def hyp_settings(hyp: str, given: Mapping[str, Any], say: Callable[[str], None]) -> dict[str, Any]:
    """`given` holds the model, weights and optimizer, where the user has named them."""
    head = _head(given.get("model"), given.get("weights"))
    values = _read(Path(hyp)) if Path(hyp).is_file() else _preset(hyp, head)
    if unknown := [key for key in values if key not in (*KEYS, *IDLE, *NOT_USED)]:
        raise UserError(f"Unknown key `{unknown[0]}` in {hyp}.", f"A hyp file may hold: {', '.join(KEYS)}.")
    if values.get("fl_gamma"):
        raise UserError(f"{hyp} sets fl_gamma, and focal loss is not supported.", "Set it to 0.")
    if values.get("box") and (values["box"] < BOX_GAIN_BETWEEN_HEADS) != (head == "Anchor"):
        raise UserError(
            f"`box: {values['box']}` in {hyp} suits the other kind of head: 0.05 is usual with anchors, 7.5 without.",
            "Take `box` out of the file, or give any other value as --box-gain.",
        )
    if unused := [f"{key} ({reason})" for key, reason in NOT_USED.items() if values.get(key)]:
        say(f"Not used from {hyp}: {', '.join(unused)}.")
    settings: dict[str, Any] = {KEYS[key]: value for key, value in values.items() if key in KEYS}
    validated(settings, hyp)
    if "lr" in settings:  # it was chosen for their default optimizer, and for every layer alike
        settings |= {"optimizer": given.get("optimizer", "sgd"), "pretrained_lr": 1.0}
    return settings


def _read(path: Path) -> dict[str, float]:
    try:
        return msgspec.convert(yaml.safe_load(path.read_bytes()), dict[str, float], strict=False)
    except (OSError, yaml.YAMLError, msgspec.ValidationError) as error:
        raise UserError(f"Cannot read {path} as lines of `key: number`: {error}") from None


def _preset(hyp: str, head: str) -> dict[str, float]:
    name = PureWindowsPath(hyp).name.removeprefix("hyp.").removesuffix(".yaml")
    if name not in PRESETS[head]:
        raise UserError(f"There is no hyp file {hyp}.", f"Give a file, or one of hyp.{', hyp.'.join(PRESETS[head])}.")
    return PRESETS[head][name]


def _head(model: str | None, weights: str | None) -> str:
    """Only a model that the user names can have anchors, so only then is torch imported."""
    if not model and weights in (None, "none"):
        return "AnchorFree"
    from yolo_accel.models.catalogue import find_architecture, read_weights

    return (find_architecture(model) if model else read_weights(str(weights)).description.architecture).head.block
