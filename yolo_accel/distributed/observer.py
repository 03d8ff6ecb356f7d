"""The monitor's eyes and hands on one rank of its own node."""

import os
import re
import signal
import socket
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from yolo_accel.distributed import stacks
from yolo_accel.distributed.board import Board, Hello, Outcome
from yolo_accel.runs.status import Incident

KILLED, OUT_OF_MEMORY = "SIGKILL", "OOM"  # the deaths that leave no word
BEATS_BETWEEN_OOM_COUNTS = 5


class View(msgspec.Struct):
    """A rank at one moment. The defaults describe one that has not been heard from."""

    rank: int
    host: str = ""
    phase: str = ""
    step: int = 0
    ticks: int = 0
    beats: int = 0
    cpu_s: float = 0
    collectives: int = 0
    waiting_in: str = ""
    stop_signal: int = 0
    interrupts: int = 0
    busy_s: float = 0
    images: int = 0
    saves: int = 0
    stack: str = ""
    reading: list[str] = []
    incidents: list[Incident] = []
    outcome: Outcome | None = None
    stopped: bool = False
    died_of: str = ""  # a signal's name, or OUT_OF_MEMORY
    reachable: bool = True

    @property
    def has_crashed(self) -> bool:
        """As opposed to living, or having been killed."""
        return self.died_of not in ("", KILLED, OUT_OF_MEMORY)

    @property
    def has_own_cause(self) -> bool:
        """Whether it has ended, and not just been killed along with its launcher."""
        return bool(self.outcome) or self.died_of not in ("", KILLED)


class Observer:
    def __init__(self, board: Board, rank: int) -> None:
        self.board, self.rank, self.slot = board, rank, board.slot(rank)
        self.hello: Hello | None = None
        self._dump: tuple[int, str] = (-1, "")  # the beat at which it was taken, and the stack
        # A large process is slow to die, so the newer count may hold its own kill. The older one cannot.
        self._oom_counts, self._counted_at = deque([_oom_kills()], maxlen=2), 0

    def process(self) -> psutil.Process | None:
        self.hello = self.hello or self.board.attempt.read(f"hello-{self.rank}", Hello)
        return self.hello.process.find() if self.hello else None

    def view(self) -> View:
        process = self.process()
        if self.hello is None:
            return View(self.rank)
        shared = {name: getattr(self.slot, name) for name, *_ in self.slot._fields_ if name != "reading"}
        view = View(
            self.rank,
            socket.gethostname(),
            **{name: _text(value) if isinstance(value, bytes) else value for name, value in shared.items()},  # type: ignore[arg-type]
            reading=[_text(line.value) for line in self.slot.reading if line.value],
            incidents=self.board.attempt.read(f"incidents-{self.rank}", list[Incident]) or [],
            outcome=self.board.attempt.read(f"outcome-{self.rank}", Outcome),
        )
        if process is None:
            # Only a parent is told the signal, but faulthandler reports those of a crash.
            silent_death = OUT_OF_MEMORY if _oom_kills() > self._oom_counts[0] else KILLED
            view.died_of, stack = stacks.of_crash(self.dumps()) or (silent_death, "")
            view.stack = stack or view.stack
            return view
        if view.beats >= self._counted_at + BEATS_BETWEEN_OOM_COUNTS:
            self._oom_counts.append(_oom_kills())
            self._counted_at = view.beats
        with suppress(psutil.Error):
            view.cpu_s, view.stopped = sum(process.cpu_times()[:2]), process.status() == psutil.STATUS_STOPPED
        if self._dump[0] == view.beats:
            view.stack = self._dump[1] or view.stack
        return view

    def dump_stacks(self) -> None:
        """Ask faulthandler, which answers even while the GIL is held."""
        if (number := stacks.DUMP_SIGNAL) and self._dump[0] != self.slot.beats and self.process():
            known = len(self.dumps())
            self.ask(lambda process: process.send_signal(number))
            time.sleep(0.1)
            self._dump = (self.slot.beats, stacks.of_dump(self.dumps()[known:]))

    def dumps(self) -> str:
        """All that faulthandler has written."""
        with suppress(FileNotFoundError):
            return _text(self.board.stacks(self.rank).read_bytes())
        return ""

    def ask(self, action: Callable[[psutil.Process], object]) -> None:
        """Act on the process, if it is still there."""
        with suppress(psutil.Error):
            if process := self.process():
                action(process)

    def descendants(self) -> list[psutil.Process]:
        """But not the monitor, nor its parent: on Windows that is a stub, whose end is the monitor's too."""
        with suppress(psutil.Error):
            if process := self.process():
                spared = (os.getpid(), os.getppid())
                return [child for child in process.children(recursive=True) if child.pid not in spared]
        return []

    def kill(self) -> None:
        self.ask(psutil.Process.kill)
        if self.hello and sys.platform != "win32":
            with suppress(OSError):  # there is such a group only if the rank led it, and has left children
                os.killpg(self.hello.process.pid, signal.SIGKILL)


def _text(content: bytes) -> str:
    return content.decode(errors="replace")


def _oom_kills() -> int:
    """How many processes the kernel has ended for want of memory: in this container, or else on this host."""
    for path in ("/sys/fs/cgroup/memory.events", "/proc/vmstat"):
        with suppress(OSError):
            if found := re.search(r"^oom_kill (\d+)", Path(path).read_text(), re.M):
                return int(found[1])
    return 0
