"""Who started this process, and its place among the ranks, read from the environment."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator, MutableMapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
import psutil

from yolo_accel.errors import UserError
from yolo_accel.processes import ProcessId

SUPERVISOR_VARIABLE = "YOLO_ACCEL_SUPERVISOR"
_GROUP_VARIABLES = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
# Left over from another job, any of these would make Accelerate wait for ranks that do not exist.
STRAY_VARIABLES = (
    *("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_USE_AGENT_STORE"),
    *("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE"),
)
_OTHER_ENGINES = {"DEEPSPEED": "DeepSpeed", "FSDP": "FSDP", "MEGATRON_LM": "Megatron-LM"}
Kind = Literal["supervised", "elastic", "single", "manual"]


class Launch(msgspec.Struct, frozen=True):
    # "single" is `accelerate launch` with one process; "manual" is a rank whose variables a script has set.
    kind: Kind
    launcher: ProcessId  # the job lives as long as this process; for "manual" it is the rank itself
    board: str  # this launch's folder on this node
    began: float  # when the launcher started, by the wall clock
    attempt: int = 0
    may_restart: bool = False
    rank: int = 0
    ranks: int = 1
    first_here: int = 0  # this node's monitor watches `ranks_here` ranks, from this one on
    ranks_here: int = 1

    @property
    def local_ranks(self) -> range:
        return range(self.first_here, self.first_here + self.ranks_here)


def find_launch(env: MutableMapping[str, str] = os.environ) -> Launch | None:
    """None if nothing has launched this process as a rank, so that it has to start ranks itself."""
    in_group = all(name in env for name in _GROUP_VARIABLES)
    is_elastic = in_group and "TORCHELASTIC_RUN_ID" in env
    if not in_group:
        for name in STRAY_VARIABLES:
            env.pop(name, None)
    rank, ranks = int(env.get("RANK", 0)), int(env.get("WORLD_SIZE", 1))
    place = {"rank": rank, "ranks": ranks, "first_here": rank}
    if is_elastic:
        place |= {"first_here": rank - int(env["LOCAL_RANK"]), "ranks_here": int(env["LOCAL_WORLD_SIZE"])}

    if SUPERVISOR_VARIABLE in env:
        return msgspec.structs.replace(msgspec.json.decode(env.pop(SUPERVISOR_VARIABLE), type=Launch), **place)
    if is_elastic:
        attempt = int(env["TORCHELASTIC_RESTART_COUNT"])
        launch = new_launch("elastic", os.getppid())
        may_restart = attempt < int(env["TORCHELASTIC_MAX_RESTARTS"])
        return msgspec.structs.replace(launch, attempt=attempt, may_restart=may_restart, **place)
    if in_group:
        env.setdefault("LOCAL_RANK", "0")
        return msgspec.structs.replace(new_launch("manual", os.getpid()), **place)
    return new_launch("single", os.getppid()) if "ACCELERATE_DYNAMO_BACKEND" in env else None


def new_launch(kind: Kind, pid: int, job: int = 0) -> Launch:
    """Every rank of a launcher works out the same folder, without a word between them."""
    launcher = msgspec.structs.replace(ProcessId.of(pid), job=job)
    board = Path(tempfile.gettempdir(), f"yolo-accel-board-{pid}-{launcher.birth}-{job}")
    return Launch(kind, launcher, str(board), began=psutil.Process(pid).create_time())


def boards_of_gone_launchers() -> Iterator[Path]:
    for board in Path(tempfile.gettempdir()).glob("yolo-accel-board-*"):
        named = re.fullmatch(r"yolo-accel-board-(\d+)-(.+)-\d+", board.name)
        if named and not ProcessId(int(named[1]), named[2]).find():
            yield board


def same_imports(*also: Path) -> dict[str, str]:
    """Variables with which a child imports what this process would.

    `python -m` alone would look in the working folder first, where a `datasets.py` or a download's files may lie.
    """
    folders = [*(Path(folder).absolute() for folder in sys.path), *also]
    return {"PYTHONPATH": os.pathsep.join(map(str, folders)), "PYTHONSAFEPATH": "1"}


def environment_for_own_ranks() -> dict[str, str]:
    """For a program that starts a job, and that may itself have been started by a launcher."""
    env = dict(os.environ)
    launch = find_launch(env)
    if launch is None:
        return env
    if launch.ranks > 1:
        raise UserError(
            f"This program is rank {launch.rank} of a launcher's {launch.ranks}, and each would start a whole job.",
            "Run it with plain `python`: `fit` starts one process for each GPU, or `processes=N`."
            " For several nodes, launch `-m yolo_accel.train` in its place.",
        )
    if threads_from_environment(launch) is None:
        env.pop("OMP_NUM_THREADS", None)
    launchers = (*_GROUP_VARIABLES, *STRAY_VARIABLES)
    return {name: value for name, value in env.items() if not (name in launchers or name.startswith("TORCHELASTIC_"))}


def refuse_unworkable(launch: Launch, processes: int | None) -> None:
    if launch.kind == "single" and "MASTER_ADDR" in os.environ and "MASTER_ADDR" not in _launcher_env(launch):
        raise UserError(
            "`accelerate launch` was asked for several processes, and has started one.",
            "Add --multi_gpu, with or without GPUs (`distributed_type: MULTI_GPU` in a config),"
            " or use `yolo-accel train --processes N`.",
        )
    for variable, engine in _OTHER_ENGINES.items():
        if os.environ.get(f"ACCELERATE_USE_{variable}", "").lower() == "true":
            raise UserError(
                f"Accelerate is set to use {engine}, but each of yolo-accel's ranks holds and updates the whole model.",
                f"Launch with --multi_gpu or one of our configs, and with no ACCELERATE_USE_{variable} variable.",
            )
    if launch.kind != "supervised" and processes not in (None, launch.ranks):
        raise UserError(
            f"`processes` is {processes}, but the launcher has started {launch.ranks}.",
            "Under a launcher, give the number to the launcher alone.",
        )
    if not 0 <= launch.rank < launch.ranks:
        raise UserError(f"RANK is {launch.rank} and WORLD_SIZE is {launch.ranks}.", "Correct them, or unset both.")


def overrule_accelerate() -> None:
    """Call it before Accelerate is imported. It would let the environment move the model, or shrink the gradients."""
    os.environ["USE_TORCH_XLA"] = "0"  # where torch_xla is installed, it wins even over `cpu=True`
    for name in ("ACCELERATE_TORCH_DEVICE", "ACCELERATE_GRADIENT_ACCUMULATION_STEPS"):
        os.environ.pop(name, None)


def threads_from_environment(launch: Launch) -> int | None:
    """OMP_NUM_THREADS, unless it is the 1 that launchers set when nobody has asked for it."""
    threads = os.environ.get("OMP_NUM_THREADS", "")
    if not threads.isdecimal() or (threads == "1" and "OMP_NUM_THREADS" not in _launcher_env(launch)):
        return None
    return int(threads) or None


def write_past_launcher(launch: Launch) -> None:
    """With one process, Accelerate pipes standard error: that hides a terminal, and repeats it all after a failure."""
    if launch.kind == "single" and sys.platform == "linux":
        os.dup(2)  # the launcher still waits for this process's last words, until the pipe closes
        with suppress(OSError):
            target = Path(f"/proc/{launch.launcher.pid}/fd/2")
            if os.path.samestat(target.stat(), os.fstat(1)):
                os.dup2(1, 2)
            elif not target.is_file():  # in a file, the launcher would write over what is added behind its back
                os.dup2(os.open(target, os.O_WRONLY | os.O_NOCTTY), 2)


def _launcher_env(launch: Launch) -> dict[str, str]:
    with suppress(psutil.Error):
        return psutil.Process(launch.launcher.pid).environ()
    return {}
