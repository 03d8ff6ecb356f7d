"""A process, told apart from a later one with the same id."""

from contextlib import suppress

import psutil
from msgspec import Struct


class ProcessId(Struct, frozen=True):
    pid: int
    started: float

    @classmethod
    def of(cls, pid: int) -> "ProcessId":
        return cls(pid, psutil.Process(pid).create_time())

    def find(self) -> psutil.Process | None:
        """The process, unless it has ended."""
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            # Start times are derived from the boot time, which moves a little when the clock is set.
            if abs(process.create_time() - self.started) < 3 and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    def is_stopped(self) -> bool:
        with suppress(psutil.Error):
            return psutil.Process(self.pid).status() == psutil.STATUS_STOPPED
        return False
