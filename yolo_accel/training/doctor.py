"""What `yolo-accel doctor` looks at."""

import importlib.metadata
import platform
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import psutil
import torch

from yolo_accel.distributed.device import choose_device, supports
from yolo_accel.distributed.group import backend_for
from yolo_accel.distributed.machine import count_cores, nvidia_gpus
from yolo_accel.distributed.probe import MEGABYTES, probe
from yolo_accel.errors import UserError

ENOUGH_SHARED_MEMORY = 2**30


class Check(NamedTuple):
    verdict: Literal["ok", "note", "FAULT"]
    subject: str
    detail: str
    remedy: str = ""


def examine(processes: int | None, timeout: float) -> Iterator[Check]:
    versions = [f"{name} {importlib.metadata.version(name)}" for name in ("yolo-accel", "torch", "accelerate")]
    yield Check("ok", "versions", ", ".join([*versions, f"Python {platform.python_version()}"]))
    bf16 = "with" if supports(torch.device("cpu"), "bf16") else "without"
    yield Check(
        "ok",
        "cores",
        f"{count_cores()} usable, {bf16} bf16; {psutil.virtual_memory().available / 1e9:.1f} GB of memory free",
    )
    drivers = {gpu.rpartition(", ")[2] for gpu in nvidia_gpus()}
    yield Check(
        "ok", "driver", f"NVIDIA {', '.join(drivers) or 'not found'}; torch is built for CUDA {torch.version.cuda}"
    )
    devices = list(_devices())
    yield from devices
    gpus = len(devices) if all(check.subject.startswith("GPU") for check in devices) else 0
    if Path("/dev/shm").is_dir():
        yield _shared_memory(gpus)
    ranks = processes or gpus or 2
    yield _collective(backend_for(ranks, gpus), ranks, timeout)


def _devices() -> Iterator[Check]:
    try:
        if choose_device().type == "cpu":
            gpu = "Apple's GPU (MPS) is not supported" if torch.backends.mps.is_available() else "no GPU"
            yield Check("ok", "devices", f"{gpu}, so training uses the CPU")
            return
        for index in range(torch.cuda.device_count()):
            device = choose_device(index)
            free, total = torch.cuda.mem_get_info(device)
            detail = f"{torch.cuda.get_device_name(device)}, {free / 1e9:.1f} of {total / 1e9:.1f} GB free"
            in_use = free < total / 2
            yield Check(
                "note" if in_use else "ok", f"GPU {index}", detail, "`nvidia-smi` shows what is using it." * in_use
            )
    except UserError as error:
        yield Check("FAULT", "devices", error.cause, error.remedy)


def _shared_memory(gpus: int) -> Check:
    free = shutil.disk_usage("/dev/shm").free
    if gpus > 1 and free < ENOUGH_SHARED_MEMORY:
        remedy = "Loading data needs none, but NCCL may. In Docker, add --shm-size 1g."
        return Check("note", "/dev/shm", f"{free / 1e6:.0f} MB free", remedy)
    return Check("ok", "/dev/shm", f"{free / 1e6:.0f} MB free")


def _collective(backend: str, ranks: int, timeout: float) -> Check:
    test = f"{backend}: an all-reduce of {MEGABYTES} MB among {ranks} process(es)"
    result = probe(backend, ranks, timeout)
    if result.seconds is not None:
        return Check("ok", "collective", f"{test} took {result.seconds * 1000:.0f} ms")
    remedy = "Check GLOO_SOCKET_IFNAME, any firewall on loopback, and that this host's name resolves."
    if backend == "nccl":
        remedy = _nccl_remedy(ranks, timeout)
    return Check("FAULT", "collective", f"{test} failed: {result.failure}", remedy)


def _nccl_remedy(ranks: int, timeout: float) -> str:
    """Switch off one transport after another, until it works."""
    if probe("nccl", ranks, timeout, NCCL_P2P_DISABLE="1").seconds is not None:
        return "The fault is peer-to-peer transfer. Set NCCL_P2P_DISABLE=1, or turn off IOMMU and ACS in the BIOS."
    if probe("nccl", ranks, timeout, NCCL_P2P_DISABLE="1", NCCL_SHM_DISABLE="1").seconds is not None:
        return "The fault is shared memory. Enlarge /dev/shm, or set NCCL_P2P_DISABLE=1 and NCCL_SHM_DISABLE=1."
    return "It is not peer-to-peer transfer. Check NCCL_SOCKET_IFNAME, and run again with NCCL_DEBUG=INFO."
