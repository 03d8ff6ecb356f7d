"""One of our ONNX files, run by onnxruntime."""

import importlib
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec
import torch
from torch import Tensor

from yolo_accel.errors import UserError
from yolo_accel.evaluation.network import Network
from yolo_accel.evaluation.suppression import Selection
from yolo_accel.formats import decode_versioned
from yolo_accel.inference.metadata import Metadata
from yolo_accel.models.weights import METADATA_KEY

_EXPORT_AGAIN = "Write it again with `yolo-accel export`."
_ON_CPU, _ON_GPU = "CPUExecutionProvider", "CUDAExecutionProvider"


class OnnxNetwork(Network):
    device = torch.device("cpu")  # of its inputs and outputs, wherever it computes

    def __init__(self, content: bytes, path: Path, device: torch.device | None) -> None:
        self.session = open_session(content, path, device)
        self.path, self.metadata = path, _metadata(self.session.get_modelmeta().custom_metadata_map, path)
        self.classes, self.task, self.stride = self.metadata.classes, self.metadata.task, self.metadata.stride
        if [output.name for output in self.session.get_outputs()] != list(self.metadata.outputs):
            raise UserError(f"The outputs of {path} have been changed since it was exported.", _EXPORT_AGAIN)

    @classmethod
    def read(cls, path: Path, device: torch.device | None) -> "OnnxNetwork":
        try:
            return cls(path.read_bytes(), path, device)
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None

    def run(self, images: Tensor) -> list[Tensor]:
        """The file's own outputs."""
        batches = [images] if "batch" in self.metadata.free_axes else images.split(1)
        outputs = [self.session.run(None, {"images": batch.contiguous().numpy()}) for batch in batches]
        return [torch.cat(list(map(torch.from_numpy, parts))) for parts in zip(*outputs, strict=True)]

    def outputs(self, images: Tensor) -> Sequence[Tensor]:
        boxes, scores, *rest = self.run(images)
        if self.metadata.nms:  # each detection as a cell that scores for its own class alone
            by_class = scores.new_zeros(*scores.shape, len(self.classes))
            scores = by_class.scatter_(2, rest.pop(0)[..., None], scores[..., None])
        return boxes, scores, *rest

    def padding_step(self, imgsz: int) -> int:
        if "height" in self.metadata.free_axes:
            return super().padding_step(imgsz)
        if imgsz != self.metadata.imgsz:
            raise UserError(
                f"{self.path} takes images of {self.metadata.imgsz} pixels only.",
                f"Leave out --imgsz, or export the model again with --imgsz {imgsz}.",
            )
        return imgsz

    def caveat(self, selection: Selection) -> str | None:
        own = self.metadata.nms
        if own and (
            own.conf > selection.conf or own.iou < selection.iou or own.max_detections < selection.max_detections
        ):
            return (
                f"{self.path} has NMS built in, and gives only what that keeps: scores above {own.conf:g}, overlaps of "
                f"up to {own.iou:g}, and {own.max_detections} detections an image."
            )
        return None


def open_session(content: bytes, path: Path, device: torch.device | None) -> Any:
    """From bytes, so that a file cannot bring in the files beside it."""
    runtime = from_onnx_extra("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4  # errors are raised
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the cores have other work
    providers = _providers(runtime.get_available_providers(), device)
    try:
        with redirect_stdout(sys.stderr):  # it prints why it falls back to the CPU, and standard output is for results
            session = runtime.InferenceSession(content, options, providers)
    except Exception as error:  # its errors have no base class
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"{path} is damaged, or is no ONNX model: {cause}", _EXPORT_AGAIN) from None
    if device and device.type != "cpu" and _ON_GPU not in session.get_providers():
        raise UserError(f"onnxruntime cannot start on {device}.", "Check that it suits this CUDA, or choose `cpu`.")
    return session


def from_onnx_extra(name: str) -> ModuleType:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or onnxruntime reports each session to its makers
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise UserError(
            f"ONNX needs {name}: {error}.", "Install it with `pip install onnx onnxruntime onnxscript`."
        ) from None


def _providers(available: list[str], device: torch.device | None) -> list[object]:
    wants_gpu = device.type != "cpu" if device else _ON_GPU in available and torch.cuda.is_available()
    if wants_gpu and _ON_GPU not in available:
        raise UserError("This onnxruntime is for the CPU only.", "Install onnxruntime-gpu instead, or choose `cpu`.")
    return [(_ON_GPU, {"device_id": device.index if device else 0}), _ON_CPU] if wants_gpu else [_ON_CPU]


def _metadata(entries: dict[str, str], path: Path) -> Metadata:
    if METADATA_KEY not in entries:
        raise UserError(
            f"{path} was not exported by yolo-accel: it does not describe its classes and outputs.",
            "Give the weights that it was made from.",
        )
    try:
        return decode_versioned(entries[METADATA_KEY].encode(), Metadata, path)
    except msgspec.DecodeError as error:
        raise UserError(f"The metadata of {path} is damaged: {error}", _EXPORT_AGAIN) from None
