"""A real collective among fresh processes, under a deadline."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from yolo_accel.distributed.launch import same_imports

MEGABYTES = 32


class Result(NamedTuple):
    seconds: float | None  # for one all-reduce; None if it failed
    failure: str = ""


def probe(backend: str, ranks: int, timeout: float, **env: str) -> Result:
    env = os.environ | same_imports() | env
    with tempfile.TemporaryDirectory() as folder:
        logs = [Path(folder, f"{rank}.log") for rank in range(ranks)]
        children = []
        try:
            for rank, log in enumerate(logs):
                with log.open("wb") as output:
                    command = [sys.executable, "-m", __name__, backend, str(rank), str(ranks), folder]
                    children.append(subprocess.Popen(command, stdout=output, stderr=output, env=env))
            give_up = time.monotonic() + timeout
            while (
                None in (codes := [child.poll() for child in children])
                and not any(codes)
                and time.monotonic() < give_up
            ):
                time.sleep(0.05)
        finally:
            for child in children:
                child.kill()
                child.wait()
        last_lines = [log.read_text(errors="replace").strip().rpartition("\n")[2] for log in logs]
    if failed := [rank for rank, code in enumerate(codes) if code]:
        return Result(None, f"rank {failed[0]} exited with {codes[failed[0]]}: {last_lines[failed[0]]}")
    if None in codes:
        return Result(
            None,
            f"no answer in {timeout:.0f} s ({'; '.join(f'rank {r}: {line}' for r, line in enumerate(last_lines))})",
        )
    return Result(float(last_lines[0]))


def _take_part(backend: str, rank: int, ranks: int, folder: str) -> None:
    print("importing torch", flush=True)
    import torch
    import torch.distributed as dist

    device = torch.device("cuda", rank) if backend == "nccl" else torch.device("cpu")
    if backend == "nccl":
        torch.cuda.set_device(device)
    print("joining", flush=True)
    dist.init_process_group(backend, Path(folder, "store").as_uri(), rank=rank, world_size=ranks)
    print("in the all-reduce", flush=True)
    for _ in range(2):  # the first also sets up the connections
        values, began = torch.ones(MEGABYTES * 250_000, device=device), time.perf_counter()
        dist.all_reduce(values)
        if not values.eq(ranks).all():
            sys.exit("the sum was wrong")
    seconds = time.perf_counter() - began
    dist.destroy_process_group()
    print(seconds, flush=True)
    os._exit(0)


if __name__ == "__main__":
    _take_part(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
