"""The process group, and every collective that we make. Each is counted, so that the watchdog can tell who waits."""

import os
import sys
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, check_cuda_p2p_ib_support, gather_object
from torch import Tensor

from yolo_accel.distributed.board import Board
from yolo_accel.distributed.launch import Launch
from yolo_accel.distributed.stopwatch import Stopwatch
from yolo_accel.distributed.watch import Watch
from yolo_accel.errors import UserError

NEVER = timedelta(days=7)  # the deadlines are the watchdog's, which can name a cause
LOOPBACK = {"linux": "lo", "darwin": "lo0"}.get(sys.platform)


def backend_for(ranks_here: int, gpus: int) -> str:
    """NCCL refuses two ranks on one GPU, and Windows' torch lacks it."""
    return "nccl" if ranks_here <= gpus and dist.is_nccl_available() else "gloo"


def join(launch: Launch, device: torch.device) -> None:
    """Start the group that Accelerate then adopts. Its own would find the last attempt's addresses in the store."""
    flight_recorder = "TORCH_FR_BUFFER_SIZE" if torch.__version__ >= (2, 8) else "TORCH_NCCL_TRACE_BUFFER_SIZE"  # type: ignore[operator]
    os.environ.setdefault(flight_recorder, "2000")
    store = _private_store(launch) if launch.ranks_here == launch.ranks else _launchers_store(launch)
    dist.init_process_group(
        backend_for(launch.ranks_here, torch.cuda.device_count() if device.type == "cuda" else 0),
        store=dist.PrefixStore(f"yolo-accel/ranks/{launch.attempt}", store),
        rank=launch.rank,
        world_size=launch.ranks,
        timeout=NEVER,
    )


def _private_store(launch: Launch) -> dist.Store:
    """Neither the launcher's store nor collectives are authenticated, and some of those carry pickles."""
    if LOOPBACK:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", LOOPBACK)
        os.environ.setdefault("NCCL_SOCKET_IFNAME", LOOPBACK)
    store = dist.FileStore(str(Board(launch).attempt.folder / "store"), launch.ranks)
    store.set_timeout(NEVER)
    return store


def _launchers_store(launch: Launch) -> dist.Store:
    try:
        return next(dist.rendezvous("env://", launch.rank, launch.ranks, timeout=NEVER))[0]
    except RuntimeError as error:
        if "EADDRINUSE" not in str(error) and "already in use" not in str(error):
            raise
        raise UserError(f"Port {os.environ['MASTER_PORT']} is in use.", "Choose another MASTER_PORT.") from None


class Group:
    def __init__(self, watch: Watch, device: torch.device) -> None:
        self.watch, self.rank, self.ranks = watch, watch.launch.rank, watch.launch.ranks
        self.stopwatch = Stopwatch(device)
        if device.type == "cuda" and not check_cuda_p2p_ib_support():  # as Accelerate's launcher would, and it insists
            os.environ.setdefault("NCCL_P2P_DISABLE", "1")
            os.environ.setdefault("NCCL_IB_DISABLE", "1")
        if "RANK" in os.environ:
            with watch.waiting("the rendezvous", count=0):
                join(watch.launch, device)
            if dist.get_backend() == "nccl":
                watch.on_stall = self._keep_flight_record
        state = PartialState(cpu=device.type == "cpu")
        assert state.num_processes == self.ranks, f"Accelerate sees {state.num_processes} of {self.ranks} ranks"

    def tick(self) -> None:
        self.watch.tick()

    def sum(self, tensor: Tensor) -> None:
        """In place, and in one piece: DDP's buckets would change the order of addition after a restart."""
        if self.ranks > 1:
            with self.watch.waiting("all-reduce"), self.stopwatch.spending("sync"):
                dist.all_reduce(tensor)

    def copy_from_first(self, tensor: Tensor) -> None:
        if self.ranks > 1:
            with self.watch.waiting("broadcast"):
                dist.broadcast(tensor, 0)

    def from_first[Value](self, value: Value) -> Value:
        if self.ranks == 1:
            return value
        with self.watch.waiting("broadcast"):
            return broadcast_object_list([value])[0]

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, on every rank."""
        if self.ranks == 1:
            return [value]
        with self.watch.waiting("all-gather"):
            return gather_object([value])

    def _keep_flight_record(self) -> None:
        if run := self.watch.run:
            record = torch._C._distributed_c10d._dump_nccl_trace_json()  # type: ignore[attr-defined]
            (run.path / "logs" / f"rank-{self.rank}.nccl.json").write_bytes(record)
