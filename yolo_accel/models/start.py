"""The model that a new run starts from."""

from collections.abc import Callable
from dataclasses import dataclass

from huggingface_hub import hf_hub_download
from numpy.typing import ArrayLike

from yolo_accel.config import Config
from yolo_accel.errors import UserError
from yolo_accel.models.backbone import TimmBackbone
from yolo_accel.models.catalogue import COCO_WEIGHTS, find_architecture, read_weights
from yolo_accel.models.graph import Detector
from yolo_accel.models.transfer import carry_over

DEFAULT_MODEL = "yolov9t"
FALLBACK_MODEL = "timm/mobilenetv4_conv_small.e2400_r224_in1k"
REMEDY = "Give a local file with --weights FILE, or train from nothing with --weights none."


class Unavailable(UserError):
    """The published weights are refused or unusable, so trying again would not help."""


@dataclass(frozen=True)
class Start:
    model: Detector
    pretrained: list[str]  # the tensors that start trained


def starting_model(
    config: Config, classes: list[str], box_sizes: Callable[[], ArrayLike], say: Callable[[str], None]
) -> Start:
    name, weights = config.model, config.weights
    if weights is None and name is None:
        try:
            return _published(DEFAULT_MODEL, classes, say)
        except Unavailable as error:
            say(f"{error.cause} Starting from {FALLBACK_MODEL}, with ImageNet weights, instead.")
            return _published(FALLBACK_MODEL, classes, say)
    if weights is None:
        return _published(str(name), classes, say)
    if weights == "none":
        return Start(Detector(find_architecture(name or DEFAULT_MODEL), classes), [])
    return _from_file(name, weights, classes, say)


def _from_file(name: str | None, path: str, classes: list[str], say: Callable[[str], None]) -> Start:
    weights = read_weights(path)
    own = weights.description.architecture
    model = Detector(own if name in (None, own.name) else find_architecture(str(name)), classes)
    pretrained, account = carry_over(weights, model)
    say(account)
    return Start(model, pretrained)


def _published(name: str, classes: list[str], say: Callable[[str], None]) -> Start:
    architecture = find_architecture(name)
    if name in COCO_WEIGHTS:
        repository, file = COCO_WEIGHTS[name]
        try:
            path = hf_hub_download(repository, file)
        except Exception as error:
            raise _download_failure(repository, error) from None
        try:
            return _from_file(name, path, classes, say)
        except UserError as error:
            raise Unavailable(f"The COCO weights in {repository} cannot be used. {error.cause}", REMEDY) from None
    model = Detector(architecture, classes)
    try:
        trained = TimmBackbone(3, **architecture.layers[0].options, pretrained=True)
    except Exception as error:
        raise _download_failure(name, error) from None
    model.layers[0].load_state_dict(trained.state_dict())
    return Start(model, list(trained.state_dict(prefix="layers.0.")))


def _download_failure(repository: str, error: Exception) -> UserError:
    """The client's error has one type for a refusal and for no connection. Its cause tells them apart."""
    for link in (error, error.__cause__):
        status = getattr(getattr(link, "response", None), "status_code", None)
        if status in (403, 404):
            return Unavailable(f"The Hub answered {status} for {repository}.", REMEDY)
    reason = str(error.__cause__ or error).strip().partition("\n")[0]
    return UserError(f"Cannot download the weights of {repository}: {reason}", REMEDY)
