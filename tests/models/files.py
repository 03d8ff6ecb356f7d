"""Model files and weights, written as their own projects write them."""

import sys
import types
from unittest import mock

import torch
import yaml
from torch import nn

from yolo_accel.models.catalogue import find_architecture
from yolo_accel.models.graph import Detector
from yolo_accel.models.weights import Description, Weights

CLASSES = ["cat", "dog", "bird"]


def trained_looking(model):
    """With statistics and biases that a wrong import or a wrong folding would show in."""
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            nn.init.normal_(parameter, 0, 0.3)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.uniform_(module.weight, 0.3, 0.7)
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.rand(2, 3, 128, 128))
    return model.eval()


def detector(model, classes=CLASSES):
    return trained_looking(Detector(find_architecture(str(model)), classes))


def weights_of(model):
    return Weights(Description(model.architecture, model.classes, 96), model.state_dict())


@torch.no_grad()
def predictions(model, height=64, width=128):
    images = torch.rand(2, 3, height, width, generator=torch.Generator().manual_seed(1))
    return model.head.decode(model(images))


def assert_same_predictions(ours, theirs):
    torch.testing.assert_close(ours[0], theirs[0], atol=0.02, rtol=1e-4)  # pixels
    torch.testing.assert_close(ours[1], theirs[1], atol=1e-4, rtol=0)


def yolov5_description(deepest="C3", classes=80):
    """The contents of a model yaml for YOLOv5n."""
    backbone = [[-1, 1, "Conv", [64, 6, 2, 2]]]
    for width, repeats in zip((128, 256, 512, 1024), (3, 6, 9, 3), strict=True):
        backbone += [[-1, 1, "Conv", [width, 3, 2]], [-1, repeats, deepest if width == 1024 else "C3", [width]]]
    backbone.append([-1, 1, "SPPF", [1024, 5]])
    head = []
    for source, width in ((6, 512), (4, 256), (14, 512), (10, 1024)):
        if source < 10:
            head += [[-1, 1, "Conv", [width, 1, 1]], [-1, 1, "nn.Upsample", ["None", 2, "nearest"]]]
        else:
            head.append([-1, 1, "Conv", [width // 2, 3, 2]])
        head += [[[-1, source], 1, "Concat", [1]], [-1, 3, "C3", [width, False]]]
    head.append([[17, 20, 23], 1, "Detect", ["nc", "anchors"]])
    anchors = [sum(level, []) for level in find_architecture("yolov5n").head.options["anchors"]]  # noqa: RUF017
    sizes = {"nc": classes, "depth_multiple": 0.33, "width_multiple": 0.25}
    return sizes | {"anchors": anchors, "backbone": backbone, "head": head}


def small_description(rows, outputs, head=("Detect", ["nc", "anchors"]), **keys):
    rows = [*rows, [outputs, 1, *head]]
    return {"depth_multiple": 1, "width_multiple": 1, "anchors": 3, "backbone": rows[:1], "head": rows[1:]} | keys


def write_yaml(path, description):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(description))
    return path


def write_checkpoint(path, model, /, description, head_parts=None, under="model", **entries):
    """A pickle of whole half-precision modules, of classes from a package that the reader does not have."""
    package = types.ModuleType("their_models")
    for name in ("Model", "Block"):
        setattr(package, name, type(name, (nn.Module,), {"__module__": package.__name__}))

    def foreign(module):
        if type(module).__module__.startswith("torch.") and not isinstance(module, nn.Sequential | nn.ModuleList):
            return module
        block = package.Block()
        for name, child in module.named_children():
            block.add_module(name, foreign(child))
        return block

    head = package.Block()
    for ours, theirs in (head_parts or {"outputs": "m"}).items():
        head.add_module(theirs, foreign(getattr(model.head, ours)))
    head.nc, head.stride = len(model.classes), torch.tensor(model.head.strides).float()
    if "anchors" in model.head.options:
        head.register_buffer("anchors", torch.tensor(model.head.options["anchors"]) / head.stride.view(-1, 1, 1))
    whole = package.Model()
    whole.model = nn.Sequential(*map(foreign, model.layers), head)
    whole.yaml, whole.names = description, dict(enumerate(model.classes))
    with mock.patch.dict(sys.modules, their_models=package):
        torch.save({"ema": None, under: whole.half()} | entries, path)
    model.float()  # it shares the modules, so it now holds the rounded numbers too
    return path


def write_libreyolo(path, size, classes=CLASSES):
    """Returns LibreYOLO's own network, after its own code has saved it."""
    from libreyolo.models.yolo9.model import LibreYOLO9

    theirs = LibreYOLO9(None, size, nb_classes=len(classes), device="cpu")
    theirs.names = dict(enumerate(classes))
    trained_looking(theirs.model)
    theirs.save(str(path))
    return theirs.model
