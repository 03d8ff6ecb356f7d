"""The settings that make the most of a device."""

import os

import cv2
import torch
from accelerate import Accelerator
from accelerate.utils import GradScalerKwargs

from yolo_accel.config import Config
from yolo_accel.distributed.device import keep_freed_memory, supports

FIRST_LOSS_SCALE = 1024.0  # fp16's; torch's 65536 would spend the first steps overflowing


def fastest_precision(device: torch.device) -> str:
    if supports(device, "bf16"):
        return "bf16"
    return "fp16" if device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0) else "fp32"


def tune(config: Config, device: torch.device) -> None:
    torch.set_num_threads(config.threads or 1)
    cv2.setNumThreads(1)  # the loader's own threads share out the images
    if config.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    if device.type == "cpu":
        keep_freed_memory()


def accelerator(config: Config, device: torch.device) -> Accelerator:
    return Accelerator(
        cpu=device.type == "cpu",
        mixed_precision="no" if config.precision == "fp32" else config.precision,
        dynamo_backend="no",
        kwargs_handlers=[GradScalerKwargs(init_scale=FIRST_LOSS_SCALE)],
    )


def described(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else f"CPU, {torch.get_num_threads()} thread(s)"
