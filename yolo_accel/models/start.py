"""The model that a new run starts from."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from numpy.typing import ArrayLike

from yolo_accel.config import Config, Task
from yolo_accel.errors import UserError
from yolo_accel.models.anchor_head import AnchorHead
from yolo_accel.models.anchors import checked_anchors
from yolo_accel.models.backbone import TimmBackbone
from yolo_accel.models.catalogue import COCO_LICENCE, COCO_WEIGHTS, NAMED, find_architecture, read_weights
from yolo_accel.models.graph import Architecture, Detector
from yolo_accel.models.hub import reason_of, status_of, without_retry_notices
from yolo_accel.models.transfer import carry_over
from yolo_accel.models.weights import Origin, Weights

Say = Callable[[str], None]
DEFAULT_MODEL = "yolov9t"
FALLBACK_MODEL = "timm/mobilenetv3_large_100.ra_in1k"
REMEDY = "Give a local file with --weights FILE, or train from nothing with --weights none."


class Unavailable(UserError):
    """The published weights are refused or unusable, so trying again would not help."""


@dataclass(frozen=True)
class Start:
    model: Detector
    pretrained: list[str]  # the tensors that start trained
    origins: list[Origin] | None  # as in `Description`


def starting_model(config: Config, classes: list[str], box_sizes: Callable[[], ArrayLike], say: Say) -> Start:
    """`box_sizes` gives the training boxes' widths and heights [n, 2], in pixels at the run's image size."""
    start = _chosen(config.model, config.weights, config.task, classes, say)
    architecture, head = start.model.architecture, start.model.head
    if config.model and architecture.name not in (config.model, Path(config.model).name):
        say(f"There is no file {config.model}, so the built-in {architecture.name} is used.")
    idle = [i for i, layer in enumerate(architecture.layers) if i not in start.model.sources and layer.options]
    if idle:
        say(f"Layers {', '.join(map(str, idle))} do not feed the predictions, and are left out.")
    if isinstance(head, AnchorHead) and config.autoanchor:
        anchors, account = checked_anchors(head.options["anchors"], head.strides, box_sizes(), config.anchor_ratio)
        say(account)
        if anchors != head.options["anchors"]:
            model = Detector(architecture.with_head_options(anchors=anchors), classes)
            model.load_state_dict(start.model.state_dict())
            return Start(model, start.pretrained, start.origins)
    return start


def _chosen(name: str | None, source: str | None, task: Task | None, classes: list[str], say: Say) -> Start:
    def named(name: str) -> Architecture:
        return find_architecture(name).for_task(task)

    if source is None and name is None:
        try:
            return _published(named(DEFAULT_MODEL), classes, say)
        except Unavailable as error:
            say(f"{error.cause} Starting from {FALLBACK_MODEL}, with ImageNet weights, instead.")
            return _published(named(FALLBACK_MODEL), classes, say)
    if source is None:
        return _published(named(str(name)), classes, say)
    if source == "none":
        return Start(Detector(named(name or DEFAULT_MODEL), classes), [], [])
    weights = read_weights(source, name)
    own = weights.description.architecture
    is_own = name is None or (name == own.name and not Path(name).is_file())
    return _from_weights(own.for_task(task) if is_own else named(str(name)), weights, classes, say)


def _from_weights(architecture: Architecture, weights: Weights, classes: list[str], say: Say) -> Start:
    own = weights.description.architecture
    if architecture.head.block == own.head.block == "AnchorFree":
        architecture = architecture.with_head_options(class_width=own.head.options.get("class_width"))
        if architecture.task == own.task == "segment" and "mask_width" not in architecture.head.options:
            architecture = architecture.with_head_options(mask_width=own.head.options.get("mask_width"))
    elif architecture.name in NAMED and architecture.name == own.name:
        architecture = own  # with the anchors that the weights were trained for
    model = Detector(architecture, classes)
    pretrained, account = carry_over(weights, model)
    say(account)
    return Start(model, pretrained, weights.description.origins)


def _published(architecture: Architecture, classes: list[str], say: Say) -> Start:
    if architecture.name in COCO_WEIGHTS:
        repository, file = COCO_WEIGHTS[architecture.name]
        try:
            with without_retry_notices():
                path = hf_hub_download(repository, file)
        except Exception as error:
            raise _download_failure(repository, error) from None
        try:
            weights = read_weights(path).deriving_from(Origin(repository, COCO_LICENCE, is_on_hub=True))
            return _from_weights(architecture, weights, classes, say)
        except UserError as error:
            raise Unavailable(f"The COCO weights in {repository} cannot be used. {error.cause}", REMEDY) from None
    model = Detector(architecture, classes)
    if architecture.layers[0].block != "Timm":
        say(f"{architecture.name} has no weights to download, so it trains from nothing. --weights does far better.")
        return Start(model, [], [])
    try:
        with without_retry_notices():
            trained = TimmBackbone(3, **architecture.layers[0].options, pretrained=True)
    except Exception as error:
        raise _download_failure(architecture.name, error) from None
    model.layers[0].load_state_dict(trained.state_dict())
    return Start(model, list(trained.state_dict(prefix="layers.0.")), [_timm_origin(architecture)])


def _timm_origin(architecture: Architecture) -> Origin:
    import timm  # the backbone has imported it by now

    name = architecture.layers[0].options["name"]
    published: Any = timm.get_pretrained_cfg(name)
    return Origin(published.hf_hub_id or f"timm/{name}", published.license or None, bool(published.hf_hub_id))


def _download_failure(repository: str, error: Exception) -> UserError:
    if (status := status_of(error)) in (403, 404):
        return Unavailable(f"The Hub answered {status} for {repository}.", REMEDY)
    return UserError(f"Cannot download the weights of {repository}: {reason_of(error)}", REMEDY)
