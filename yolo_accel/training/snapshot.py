"""A run's state as the files of a checkpoint, and back. A new run starts from such files too."""

import msgspec
import safetensors.torch
from torch import Tensor

from yolo_accel.models.graph import Detector
from yolo_accel.models.start import Start
from yolo_accel.models.weights import Description, Weights, serialized
from yolo_accel.runs.checkpoints import Files
from yolo_accel.training.learner import Learner
from yolo_accel.training.progress import Progress

STATE, MODEL, AVERAGE, BEST, OPTIMIZER = (
    "state.json",
    *(f"{name}.safetensors" for name in ("model", "ema", "best", "optimizer")),
)


def of_start(start: Start, imgsz: int, data_fingerprint: str) -> Files:
    description = Description(
        start.model.architecture, start.model.classes, imgsz, origins=start.origins, data_fingerprint=data_fingerprint
    )
    return {
        STATE: msgspec.json.encode(Progress(description, start.pretrained)),
        MODEL: Weights(description, start.model.state_dict()).to_bytes(),
    }


def of_training(learner: Learner, progress: Progress, best: bytes | None) -> Files:
    if scaler := learner.accelerator.scaler:
        progress.scaler = scaler.state_dict()
    return {
        MODEL: weights_file(learner, progress, learner.flat.values),
        AVERAGE: weights_file(learner, progress, learner.average),
        OPTIMIZER: serialized(learner.optimizer_state()),
        STATE: msgspec.json.encode(progress),
    } | ({BEST: best} if best else {})


def weights_file(learner: Learner, progress: Progress, values: Tensor) -> bytes:
    return Weights(progress.model, learner.flat.state_dict(values.cpu())).to_bytes()


def progress_in(files: Files) -> Progress:
    return msgspec.json.decode(files[STATE], type=Progress)


def progress_and_model(files: Files) -> tuple[Progress, Detector]:
    progress = progress_in(files)
    return progress, Weights(progress.model, safetensors.torch.load(files[MODEL])).model()


def restore(learner: Learner, progress: Progress, files: Files) -> None:
    if AVERAGE in files:
        learner.restore(
            safetensors.torch.load(files[AVERAGE]), safetensors.torch.load(files[OPTIMIZER]), progress.scaler
        )
