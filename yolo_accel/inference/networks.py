"""From what a user gives as MODEL to a network on a device."""

import os
from pathlib import Path
from typing import NamedTuple

import cv2
import torch

from yolo_accel.distributed.device import choose_device, keep_freed_memory, supports
from yolo_accel.distributed.machine import count_cores
from yolo_accel.errors import UserError
from yolo_accel.evaluation.network import Network, TorchNetwork
from yolo_accel.inference.onnx_network import OnnxNetwork
from yolo_accel.models.catalogue import read_weights
from yolo_accel.models.graph import Detector

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
Device = str | int | torch.device


class Opened(NamedTuple):
    network: Network
    imgsz: int  # that it was trained at or exported for
    data_fingerprint: str | None


def open_network(model: str | Path, device: Device | None, precision: str | None) -> Opened:
    path = Path(model)
    if path.suffix.lower() == ".pt2":
        raise UserError(
            f"{path} is not opened, since torch.export.load can run code from the file.",
            "Give the weights that it was exported from, or an ONNX file.",
        )
    if path.suffix.lower() == ".onnx" and not path.is_dir():
        if precision not in (None, "fp32"):
            raise UserError(f"An ONNX file runs in fp32, not {precision}.", "Leave the precision out.")
        network = OnnxNetwork.read(path, None if device is None else _named(device))
        return Opened(network, network.metadata.imgsz, network.metadata.data_fingerprint)
    weights, chosen = read_weights(model), choose_device() if device is None else _named(device)
    detector = weights.model()
    precision = precision or _default_precision(detector, chosen)
    if precision not in (offered := [name for name in DTYPES if supports(chosen, name)]):
        raise UserError(f"{chosen} cannot compute in {precision}.", f"Choose {' or '.join(offered)}.")
    description = weights.description
    return Opened(TorchNetwork(detector, chosen, DTYPES[precision]), description.imgsz, description.data_fingerprint)


def use_every_core() -> None:
    """For a command. A program that imports us keeps its own settings."""
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(count_cores())
    keep_freed_memory()
    cv2.setNumThreads(1)  # the lanes share out the images


def _default_precision(model: Detector, device: torch.device) -> str:
    """Not reduced for a timm backbone, which may be anything, nor for depthwise convolutions, whose scores it moves."""
    is_delicate = model.architecture.layers[0].block == "Timm" or any(
        isinstance(module, torch.nn.Conv2d) and 1 < module.groups == module.in_channels for module in model.modules()
    )
    return "bf16" if device.type == "cpu" and supports(device, "bf16") and not is_delicate else "fp32"


def _named(name: Device) -> torch.device:
    try:
        device = torch.device(f"cuda:{name}" if str(name).isdecimal() else name)
        return torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"Cannot use the device {name}: {cause}", "Give `cpu`, or a GPU's number.") from None
