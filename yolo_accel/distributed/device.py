"""The device that a process works on, the precisions that it has, and the host's memory."""

import ctypes
import sys
import warnings
from contextlib import suppress

import torch

from yolo_accel.distributed.machine import gpus_are_hidden, nvidia_gpus
from yolo_accel.errors import UserError

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # glibc's names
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


def keep_freed_memory() -> None:
    """glibc gives large blocks back to the kernel, and every batch then pays to have them zeroed again.

    It gives back a thread's own heaps whatever it is told, and one heap cannot use another's free blocks, so
    all threads share the main one.
    """
    if sys.platform == "linux":
        with suppress(AttributeError):
            ctypes.CDLL(None).mallopt(_M_MMAP_MAX, 0)
            ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
