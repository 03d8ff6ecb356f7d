"""The device, and the settings that make the most of it."""

import ctypes
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import cv2
import torch
from torch import Tensor, nn

from yolo_accel.config import Config
from yolo_accel.distributed.machine import gpus_are_hidden, nvidia_gpus
from yolo_accel.errors import UserError

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # glibc's names
CPU_REMEDY = "To use the CPU all the same, give --devices cpu."


def choose_device(local_rank: int = 0) -> torch.device:
    """A GPU that is there but does not work is an error: a quiet run on the CPU would cost days."""
    if gpus_are_hidden():
        return torch.device("cpu")
    with warnings.catch_warnings(action="ignore"):
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    present = [] if count else nvidia_gpus()
    if not count and not present:
        return torch.device("cpu")
    device = torch.device("cuda", local_rank % max(1, count))
    try:
        torch.cuda.init()
        torch.cuda.set_device(device)
        torch.ones(1, device=device).add_(1).item()
    except torch.OutOfMemoryError:
        raise UserError(f"GPU {device.index} has no free memory.", "`nvidia-smi` shows what is using it.") from None
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0]
        which = present[0] if present else f"number {device.index}"
        raise UserError(
            f"torch {torch.__version__} cannot use the GPU ({which}): {cause}", f"{_remedy(cause)} {CPU_REMEDY}"
        ) from None
    return device


def _remedy(cause: str) -> str:
    if "no kernel image" in cause:
        return "This build has no code for that GPU: install a torch build that supports its compute capability."
    if torch.version.cuda is None:
        return "This build is for the CPU only: install a CUDA build of torch."
    return (
        f"It is built for CUDA {torch.version.cuda}: update the driver, or install a torch build for the driver's CUDA."
        " Check --devices and CUDA_VISIBLE_DEVICES too."
    )


def supports(device: torch.device, precision: str) -> bool:
    if device.type == "cuda":
        return precision != "bf16" or torch.cuda.get_device_capability(device) >= (8, 0)
    # A CPU without bf16 instructions emulates them, many times more slowly.
    return precision == "fp32" or (precision == "bf16" and torch.cpu._is_avx512_bf16_supported())


def fastest_precision(device: torch.device) -> str:
    if supports(device, "bf16"):
        return "bf16"
    return "fp16" if device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0) else "fp32"


def spare_depthwise_convolutions(model: nn.Module) -> None:
    """On a CPU, their backward pass in bf16 is up to ten times slower than in fp32, but for 3x3 with stride 1."""
    for module in model.modules():
        is_depthwise = isinstance(module, nn.Conv2d) and 1 < module.groups == module.in_channels
        if is_depthwise and (module.kernel_size, module.stride) != ((3, 3), (1, 1)):
            module.forward = partial(_in_fp32, module.forward)


def _in_fp32(forward: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        return forward(x.float()).to(x.dtype)


def tune(config: Config, device: torch.device) -> None:
    torch.set_num_threads(config.threads or 1)
    cv2.setNumThreads(1)  # the loader's own threads share out the images
    if config.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    if device.type == "cpu" and sys.platform == "linux":
        # glibc gives large blocks back to the kernel, and every step then pays to have them zeroed again.
        with suppress(AttributeError):
            ctypes.CDLL(None).mallopt(_M_MMAP_MAX, 0)
            ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
