"""From what a user types, a model's name, a path or a Hub id, to an architecture or to weights."""

import os
import re
from pathlib import Path, PureWindowsPath

from msgspec.structs import replace

from yolo_accel.errors import UserError
from yolo_accel.models import hub, yolov5, yolov9
from yolo_accel.models.graph import MASKS, Architecture, Layer
from yolo_accel.models.importers.darknet_cfg import Network, read_cfg
from yolo_accel.models.importers.darknet_weights import read_darknet
from yolo_accel.models.importers.libreyolo import from_libreyolo
from yolo_accel.models.importers.model_yaml import read_yaml
from yolo_accel.models.importers.pickled import read_pickled
from yolo_accel.models.importers.yolo_checkpoint import from_checkpoint
from yolo_accel.models.weights import Origin, Weights, read_safetensors
from yolo_accel.models.yolov3 import yolov3, yolov3_tiny

_DARKNET = [yolov3(), yolov3_tiny(), yolov3(spp=True)]
_GELAN = replace(yolov9.yolov9("c"), name="gelan-c")  # YOLOv9 without its auxiliary branch is GELAN
_GELAN_MASKS = Layer("AnchorFree", {"masks": MASKS, "mask_width": 256}, _GELAN.head.source)
NAMED = {
    architecture.name: architecture
    for architecture in (
        *_DARKNET,
        *(yolov5.yolov5(letter) for letter in yolov5.SIZES),
        *(yolov5.yolov5(letter, anchors=None) for letter in yolov5.SIZES),
        _GELAN,
        replace(_GELAN, name="gelan-c-seg", head=_GELAN_MASKS),
        *(yolov9.yolov9(letter) for letter in yolov9.SIZES),
    )
}
# Hub repository and file
COCO_WEIGHTS = {f"yolov9{size}": (f"LibreYOLO/LibreYOLO9{size}", f"LibreYOLO9{size}.pt") for size in yolov9.SIZES}
COCO_WEIGHTS["gelan-c"] = COCO_WEIGHTS["yolov9c"]
COCO_WEIGHTS |= {f"{name}-seg": place for name, place in COCO_WEIGHTS.items()}  # a detector's, under new masks
COCO_LICENCE = "mit"
_DARKNET_FILES = r"yolov3(-tiny|-spp)?\.weights|darknet53\.conv\.74"
# The files that users fetch for themselves, and where from.
OTHERS_WEIGHTS = {
    r"yolov5[nsmlx]6?\.pt": "https://github.com/ultralytics/yolov5/releases (AGPL)",
    r"(gelan|yolov9)-\w(-converted|-seg)?\.pt": "https://github.com/WongKinYiu/yolov9/releases (GPL)",
    _DARKNET_FILES: "https://pjreddie.com/darknet/yolo/ (public domain)",
}
_READERS = {".cfg": lambda path: read_cfg(path).architecture, ".yaml": read_yaml, ".yml": read_yaml}
_DARKNET_WEIGHTS = re.compile(r"\.(weights|backup|conv\.\d+)$")


def find_architecture(model: str) -> Architecture:
    """From a name, a model file, or the usual path of a known model's file, such as `models/yolov5l.yaml`."""
    path = Path(model)
    if reader := _READERS.get(path.suffix.lower()):
        if path.is_file():
            return reader(path)
        if (name := PureWindowsPath(model).stem.replace("yolov9-", "yolov9")) in NAMED:
            return NAMED[name]
        raise UserError(f"There is no model file {model}.", "Check the path. `yolo-accel models` lists those built in.")
    if model.endswith("-seg") and model not in NAMED:
        return replace(find_architecture(model.removesuffix("-seg")).for_task("segment"), name=model)
    if model.startswith("timm/"):
        return yolov9.on_timm(model.removeprefix("timm/"))
    if model not in NAMED:
        raise UserError(
            f"There is no model {model}.",
            f"Choose a .cfg or .yaml file, a backbone such as timm/resnet18.a1_in1k, or one of {', '.join(NAMED)}. "
            "Trained weights go after --weights.",
        )
    return NAMED[model]


def read_weights(source: str | Path, model: str | None = None) -> Weights:
    """From a file, a run's folder or a Hub id. `model` describes darknet weights that have no .cfg of their own."""
    if hub.is_hub_id(source):
        return _read_from_hub(str(source))
    path = weights_file(Path(source))
    if not path.is_file():
        raise UserError(f"There is no weights file or run at {path}.", _where_to_get(path.name))
    if not os.access(path, os.R_OK):
        raise UserError(f"You may not read {path}.", "Check its permissions.")
    if path.suffix == ".safetensors":
        return read_safetensors(path)
    if _DARKNET_WEIGHTS.search(path.name):
        is_published = re.fullmatch(_DARKNET_FILES, path.name)
        origin = Origin("darknet's YOLOv3", "public domain") if is_published else Origin("darknet weights")
        return read_darknet(path, _network_of(path, model)).deriving_from(origin)
    return _read_torch_file(path)


def weights_file(path: Path) -> Path:
    """A run's folder stands for its best weights, or for its last before any validation."""
    if not path.is_dir():
        return path
    for name in ("best", "last"):
        if (file := path / "weights" / f"{name}.safetensors").exists():
            return file
    raise UserError(f"{path} holds no weights.", "Give a run that has finished an epoch, or a weights file.")


def weights_origin(name: str) -> str:
    """Where a built-in model's COCO weights come from."""
    if name in COCO_WEIGHTS:
        return f"downloaded from the Hub: {COCO_WEIGHTS[name][0]} (MIT){', without masks' * name.endswith('-seg')}"
    file = f"{name}.weights" if NAMED[name] in _DARKNET else f"{name.removesuffix('u')}.pt"
    place = _published_at(file)
    return f"fetch {file}{', for the body,' * name.endswith('u')} from {place}" if place else "none"


def _read_from_hub(source: str) -> Weights:
    repository = source.partition("@")[0]
    if file := dict(COCO_WEIGHTS.values()).get(repository):
        return read_weights(hub.download(source, file)).deriving_from(Origin(repository, COCO_LICENCE, is_on_hub=True))
    path = hub.download(source, hub.WEIGHTS_FILE)
    try:
        weights = read_weights(path)
    except UserError as error:  # the user knows it by its id, not by its place in the cache
        raise UserError(error.cause.replace(str(path), source), error.remedy) from None
    own = Origin(repository, hub.licence_of(source), is_on_hub=True)
    return weights.deriving_from(*weights.description.origins or [], own)


def _published_at(file: str) -> str | None:
    return next((place for pattern, place in OTHERS_WEIGHTS.items() if re.fullmatch(pattern, file)), None)


def _where_to_get(file: str) -> str:
    if (place := _published_at(file)) is None:
        return "Check the path."
    model = name if (name := file.partition(".")[0]) in NAMED else "MODEL"
    return (
        f"yolo-accel does not download it. Get it from {place}.\nWithout it, `--model {model} --weights none` trains "
        "from nothing, and `--model yolov9t` starts from MIT-licensed COCO weights."
    )


def _network_of(path: Path, model: str | None) -> Network:
    """The file's own .cfg comes first: the model to be trained may have other classes."""
    stem = _DARKNET_WEIGHTS.sub("", path.name)
    trained = re.sub(r"_(best|last|final|\d+)$", "", stem)  # darknet adds these to the name of the .cfg
    for folder in (path.parent, path.parent / "cfg", path.parent / ".." / "cfg"):
        for name in (stem, trained):
            if (cfg := folder / f"{name}.cfg").is_file():
                return read_cfg(cfg)
    if (known := NAMED.get(stem.replace("darknet53", "yolov3"))) not in _DARKNET and model:
        if model.lower().endswith(".cfg") and Path(model).is_file():
            return read_cfg(Path(model))
        known = find_architecture(model)
    if known is None or known not in _DARKNET:
        raise UserError(f"{path} does not say what model it is for.", f"Put its .cfg at {path.with_name(stem)}.cfg.")
    return Network(known, class_count=80, imgsz=416)


def _read_torch_file(path: Path) -> Weights:
    file = read_pickled(path)
    try:
        weights = from_libreyolo(file, path) if "model_family" in file else from_checkpoint(file, path)
    except (LookupError, AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{path} is not a checkpoint of YOLOv5, YOLOv9 or LibreYOLO: {error!r}.") from None
    # Building it shows that every tensor has a place, and every place a tensor.
    architecture = weights.model().architecture
    for known in NAMED.values():
        same_body = (known.layers, known.activation) == (architecture.layers, architecture.activation)
        same_head = (known.head.block, known.task) == (architecture.head.block, architecture.task)
        if same_body and same_head and architecture.name not in NAMED:
            architecture = replace(architecture, name=known.name)
    if "model_family" in file:
        origin = Origin("a LibreYOLO file")  # anybody's, under any terms
    elif architecture.head.block == "Anchor":
        origin = Origin("a checkpoint of YOLOv5 (whose older releases were GPL-3.0)", "agpl-3.0")
    else:
        origin = Origin("a checkpoint of YOLOv9", "gpl-3.0")
    description = replace(weights.description, architecture=architecture, origins=[origin])
    return Weights(description, weights.tensors, weights.ignored)
