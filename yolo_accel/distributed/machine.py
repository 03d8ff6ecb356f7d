"""What this machine has, found without importing torch."""

import math
import os
import subprocess
from collections.abc import Mapping, MutableMapping
from contextlib import suppress
from pathlib import Path

import psutil

from yolo_accel.errors import UserError


def count_cores() -> int:
    """Those that this process may really use: a container often sees many more."""
    limits = [max(2, psutil.cpu_count(logical=False) or 1), os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        limits.append(math.ceil(int(quota) / int(period)))
    return min(limits)


def select_devices(devices: str | None, env: MutableMapping[str, str] = os.environ) -> None:
    """Call it once, before CUDA starts. Local ranks then take the listed GPUs in order.

    They are counted among the visible ones, as torch counts them: a scheduler has given the rest to other jobs.
    """
    if devices is None:
        return
    if devices != "cpu" and "CUDA_VISIBLE_DEVICES" in env and not gpus_are_hidden(env):
        visible, numbers = env["CUDA_VISIBLE_DEVICES"].split(","), list(map(int, devices.split(",")))
        if max(numbers) >= len(visible):
            raise UserError(
                f"`devices` names GPU {max(numbers)}, but CUDA_VISIBLE_DEVICES shows only {len(visible)}.",
                "Give --devices numbers among those, counted from 0.",
            )
        devices = ",".join(visible[number] for number in numbers)
    env["CUDA_VISIBLE_DEVICES"] = devices.removeprefix("cpu")


def nvidia_gpus() -> list[str]:
    """The name and driver version of each GPU that the driver knows, whatever torch makes of them."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        return subprocess.run(query, capture_output=True, text=True, timeout=20, check=True).stdout.splitlines()
    except (OSError, subprocess.SubprocessError) as error:
        words = str(getattr(error, "stdout", None) or error).strip().partition("\n")[0]
        count = len(list(Path("/dev").glob("nvidia[0-9]*"))) or "version mismatch" in words
        return [f"nvidia-smi fails, {words}"] * count


def gpus_are_hidden(env: Mapping[str, str] = os.environ) -> bool:
    asked_for_cpu = env.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true")
    first = env.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]  # CUDA reads no further than an invalid one
    return asked_for_cpu or first in ("", "-1")


def count_gpus(env: Mapping[str, str] = os.environ) -> int:
    if gpus_are_hidden(env) or not (present := len(nvidia_gpus())):
        return 0
    visible = env.get("CUDA_VISIBLE_DEVICES")
    return present if visible is None else len(visible.split(","))
