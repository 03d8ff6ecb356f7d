"""The monitor's eyes and hands on one rank of its own node."""

import os
import re
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from yolo_accel.distributed.board import Board, Hello, Outcome
from yolo_accel.distributed.watch import DUMP_SIGNAL, FRAMES_SHOWN
from yolo_accel.runs.status import Incident

_FATAL_SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating": "SIGFPE",
}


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
    died_of: str = ""  # a signal's name, or "OOM"
    reachable: bool = True

    @property
    def has_crashed(self) -> bool:
        """As opposed to living, or having been killed."""
        return self.died_of not in ("", "SIGKILL", "OOM")


class Observer:
    def __init__(self, board: Board, rank: int) -> None:
        self.board, self.rank, self.slot = board, rank, board.slot(rank)
        self.hello: Hello | None = None
        self._dump: tuple[int, str] = (-1, "")  # the beat at which it was taken, and the stack
        self._oom_kills = _oom_kills()

    def process(self) -> psutil.Process | None:
        self.hello = self.hello or self.board.attempt.read(f"hello-{self.rank}", Hello)
        return self.hello.process.find() if self.hello else None

    def view(self) -> View:
        oom_kills, process = _oom_kills(), self.process()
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
            view.died_of, stack = self._last_words(oom_kills > self._oom_kills)
            view.stack = stack or view.stack
            return view
        self._oom_kills = oom_kills if view.beats % 10 == 0 else self._oom_kills  # a large process is slow to die
        with suppress(psutil.Error):
            view.cpu_s, view.stopped = sum(process.cpu_times()[:2]), process.status() == psutil.STATUS_STOPPED
        if self._dump[0] == view.beats:
            view.stack = self._dump[1] or view.stack
        return view

    def dump_stacks(self) -> None:
        """Ask faulthandler, which answers even while the GIL is held."""
        if DUMP_SIGNAL and self._dump[0] != self.slot.beats and self.process():
            known = len(self.stacks())
            self.send(DUMP_SIGNAL)
            time.sleep(0.1)
            self._dump = (self.slot.beats, _frames(self.stacks()[known:].strip().rpartition("\n\n")[2]))

    def stacks(self) -> str:
        with suppress(FileNotFoundError):
            return _text(self.board.stacks(self.rank).read_bytes())
        return ""

    def send(self, number: int) -> None:
        with suppress(psutil.Error):
            if process := self.process():
                process.send_signal(number)

    def descendants(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            if process := self.process():
                return [child for child in process.children(recursive=True) if child.pid != os.getpid()]
        return []

    def kill(self) -> None:
        with suppress(psutil.Error):
            if process := self.process():
                process.kill()
        if self.hello and hasattr(os, "killpg"):
            with suppress(OSError):  # there is such a group only if the rank led it, and has left children
                os.killpg(self.hello.process.pid, signal.SIGKILL)

    def _last_words(self, kernel_ran_out: bool) -> tuple[str, str]:
        """Only a parent is told the signal. But faulthandler reports those of a crash, and SIGKILL leaves no word."""
        _, fatal, words = self.stacks().rpartition("Fatal Python error: ")
        if not fatal:
            return "OOM" if kernel_ran_out else "SIGKILL", ""
        name = next((name for start, name in _FATAL_SIGNALS.items() if words.startswith(start)), "SIGABRT")
        threads = [block for block in words.split("\n\n") if "most recent call first" in block]
        return name, _frames(next((block for block in threads if "Current thread" in block), "".join(threads[-1:])))


def _frames(thread_dump: str) -> str:
    return "\n".join(reversed(re.findall(r"^  File .*", thread_dump, re.M)[:FRAMES_SHOWN]))


def _text(content: bytes) -> str:
    return content.decode(errors="replace")


def _oom_kills() -> int:
    """How many processes the kernel has ended for want of memory: in this container, or else on this host."""
    for path in ("/sys/fs/cgroup/memory.events", "/proc/vmstat"):
        with suppress(OSError):
            if found := re.search(r"^oom_kill (\d+)", Path(path).read_text(), re.M):
                return int(found[1])
    return 0
