"""A process, told apart from a later one with the same id."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil
from msgspec import Struct


class ProcessId(Struct, frozen=True):
    pid: int
    birth: str
    job: int = 0  # tells apart the jobs that one program launches with `fit`

    @classmethod
    def of(cls, pid: int) -> "ProcessId":
        """Not by psutil's `create_time`, which on Linux and macOS moves whenever the clock is set."""
        if sys.platform != "linux":
            return cls(pid, f"{abs(hash(psutil.Process(pid))):x}")  # of the id and the kernel's own start time
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
        ticks_since_boot = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19])
        return cls(pid, f"{boot}-{ticks_since_boot}")

    def find(self) -> psutil.Process | None:
        """The process, unless it has ended."""
        with suppress(psutil.Error, OSError):
            process = psutil.Process(self.pid)
            if self.birth == ProcessId.of(self.pid).birth and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    def is_stopped(self) -> bool:
        with suppress(psutil.Error):
            return psutil.Process(self.pid).status() == psutil.STATUS_STOPPED
        return False


def kill_tree(pid: int) -> None:
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        kill_all([*root.children(recursive=True), root])


def kill_all(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
