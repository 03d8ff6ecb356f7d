"""Fits a run's settings to the machine that it starts on, which may not be the one that it last had."""

import os
from collections.abc import Mapping
from typing import Any

import torch
from msgspec.structs import replace

from yolo_accel.config import Config
from yolo_accel.distributed.device import supports
from yolo_accel.distributed.group import Group
from yolo_accel.distributed.launch import threads_from_environment
from yolo_accel.distributed.machine import count_cores
from yolo_accel.training.hardware import fastest_precision

MOST_WORKERS = 16
USUAL_WORKERS = {"cpu": 1, "cuda": 8}
BY_RARITY = ("fp32", "fp16", "bf16")  # where ranks differ, all can do the first of their choices
Choices = dict[str, Any]  # by option: what a run chose for its device, and was not asked for


def for_cores(
    config: Config, recorded: Config | None, given: Mapping[str, Any], group: Group, neighbours: int
) -> Config:
    """With this machine's numbers of processes and threads."""
    share = _share_of_cores(neighbours)
    threads = config.threads or threads_from_environment(group.watch.launch) or share
    if recorded and recorded.processes and recorded.threads:
        if "threads" not in given and (threads > count_cores() or recorded.processes != group.ranks):
            threads = share
        if (recorded.processes, recorded.threads) != (group.ranks, threads):
            group.watch.say(
                f"The run had {recorded.processes} process(es) of {recorded.threads} thread(s),"
                f" and now has {group.ranks} of {threads}."
                " It sees the same samples, but sums in another order, so the last bits will differ."
            )
    return replace(config, processes=group.ranks, threads=threads)


def for_device(
    config: Config, given: Mapping[str, Any], earlier: Choices, group: Group, device: torch.device, neighbours: int
) -> tuple[Config, Choices]:
    """With a precision and workers. What the run chose `earlier` is chosen again: a CPU's would hold a GPU back."""
    asked: dict[str, Any] = {"precision": config.precision or _precision_of_launcher(), "workers": config.workers}
    asked |= {key: None for key in asked.keys() - given.keys() if asked[key] == earlier.get(key)}
    may_emulate = "precision" in given or not config.precision  # only if this very command asks
    settings: dict[str, Any] = {
        "precision": _precision(asked["precision"], may_emulate, group, device),
        "workers": _workers(asked["workers"], group, device, neighbours),
    }
    if asked["precision"] is None and config.precision not in (None, settings["precision"]):
        group.watch.say(f"{config.precision} was chosen for another device, so the run uses {settings['precision']}.")
    if os.environ.get("ACCELERATE_DYNAMO_BACKEND", "NO").upper() != "NO":
        group.watch.say("The launcher's dynamo backend is not used: the model is not compiled.")
    if config.sync_bn and device.type == "cpu":
        group.watch.say("--sync-bn is skipped on the CPU: each rank keeps its own BatchNorm statistics.")
    return replace(config, **settings), {key: value for key, value in settings.items() if value != asked[key]}


def _precision_of_launcher() -> str | None:
    precision = os.environ.get("ACCELERATE_MIXED_PRECISION")
    return precision if precision in ("fp16", "bf16") else None


def _precision(asked: str | None, may_emulate: bool, group: Group, device: torch.device) -> str:
    is_possible = asked and (supports(device, asked) or (may_emulate and (asked, device.type) == ("bf16", "cpu")))
    precision: str = min(group.gather(asked if is_possible else fastest_precision(device)), key=BY_RARITY.index)
    if asked not in (None, precision):
        group.watch.say(f"This device does not do {asked}, so the run uses {precision}.")
    return precision


def _workers(asked: int | None, group: Group, device: torch.device, neighbours: int) -> int:
    workers = min(USUAL_WORKERS[device.type] if asked is None else asked, _share_of_cores(neighbours), MOST_WORKERS)
    if asked and asked > workers:
        group.watch.say(f"{asked} workers are more than a rank has cores for, so each rank uses {workers}.")
    return workers


def _share_of_cores(neighbours: int) -> int:
    return max(1, count_cores() // neighbours)
