"""Where a node's ranks, its monitor and the supervisor leave word for each other: a folder on the local disk.

A rank's slot is shared memory, so its last words are there even if it is killed. The rest is small notes.
"""

import ctypes
import errno
import mmap
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from yolo_accel.distributed.launch import Launch, boards_of_gone_launchers
from yolo_accel.files import write_whole
from yolo_accel.processes import ProcessId
from yolo_accel.runs.claim import Claim
from yolo_accel.runs.status import State

MOST_READERS = 40
BALLAST_FILES, BALLAST_BYTES = 8, 2**16
ORDERLY = ("finished", "interrupted")  # the ranks have saved, and are leaving by themselves
FRESHEN_EVERY, LITTER_AFTER = 3600.0, 24 * 3600.0  # seconds


class Slot(ctypes.Structure):
    _fields_ = (
        ("phase", ctypes.c_char * 16),
        ("step", ctypes.c_int64),
        ("ticks", ctypes.c_int64),  # grows with progress
        ("beats", ctypes.c_int64),  # grows with life
        ("collectives", ctypes.c_int64),
        ("waiting_in", ctypes.c_char * 32),  # the collective that it has entered and not left
        ("stop_signal", ctypes.c_int64),
        ("interrupts", ctypes.c_int64),
        ("busy_s", ctypes.c_double),  # on its own work in steps, without waiting for other ranks
        ("images", ctypes.c_int64),
        ("saves", ctypes.c_int64),  # checkpoints past the one that this attempt began from
        ("stack", ctypes.c_char * 4096),
        ("reading", ctypes.c_char * 512 * MOST_READERS),
    )


class Hello(Struct):
    process: ProcessId
    error_file: str | None  # torch elastic's


class Job(Struct, frozen=True):
    """What a monitor needs to know of the run. It outlasts restarts."""

    stall_timeout: float
    max_restarts: int
    folder: str | None = None
    is_new: bool = False
    settled: bool = False  # start-up has passed, and config.yaml holds all that a restart needs
    steps_per_epoch: int = 0
    epochs: int = 0
    micro_batch: int = 0

    @classmethod
    def of(cls, claim: Claim) -> "Job":
        config = claim.config
        return cls(config.stall_timeout, config.max_restarts, str(claim.run.path), claim.is_new, claim.is_settled)


class Outcome(Struct, frozen=True):
    """How a rank has ended, in its own words."""

    kind: str  # finished, interrupted, mistake, or a kind of incident
    message: str = ""
    remedy: str = ""
    stack: str = ""
    in_collective: bool = False  # then the cause most likely lies with another rank
    at: float = 0


class Ending(Struct, frozen=True):
    """The monitor's last word on an attempt."""

    state: State  # "running" if a restart is to follow
    exit_code: int
    cause: str = ""  # of a failure, for a program that has started the job
    remedy: str = ""  # for a mistake

    @property
    def is_orderly(self) -> bool:
        return self.state in ORDERLY


class Notes:
    def __init__(self, root: Path, name: str = "") -> None:
        self.root, self.folder = root, root / name

    def post(self, name: str, note: Any) -> None:
        """The board often shares a disk with the run. When that fills up, ballast makes room to say so."""
        while True:
            try:
                return write_whole(self.folder / name, msgspec.msgpack.encode(note))
            except OSError as error:
                ballast = next(self.root.glob("ballast-*"), None)
                if error.errno not in (errno.ENOSPC, errno.EDQUOT) or ballast is None:
                    raise
                ballast.unlink(missing_ok=True)

    def read[Note](self, name: str, kind: type[Note]) -> Note | None:
        with suppress(FileNotFoundError, PermissionError):  # the second is Windows', while a note is replaced
            return msgspec.msgpack.decode((self.folder / name).read_bytes(), type=kind)
        return None


class Board:
    def __init__(self, launch: Launch) -> None:
        self.launch = Notes(Path(launch.board))
        self.attempt = Notes(Path(launch.board), f"attempt-{launch.attempt}")

    def open(self) -> bool:
        """Whether this process is the first of the attempt."""
        self.launch.folder.mkdir(mode=0o700, exist_ok=True)
        self.launch.folder.chmod(0o700)  # fails if another user has made it
        try:
            self.attempt.folder.mkdir()
        except FileExistsError:
            return False
        for number in range(BALLAST_FILES):
            with suppress(OSError):
                (self.launch.folder / f"ballast-{number}").write_bytes(os.urandom(BALLAST_BYTES))
        return True

    def signals_to_launcher(self) -> list[int]:
        """Those that have asked the supervisor to stop."""
        return self.launch.read("stop", list[int]) or []

    def keep_fresh(self) -> None:
        """Or else, in time, the system and `remove_litter` take its files for litter."""
        for path in [self.launch.folder, *self.launch.folder.rglob("*")]:
            with suppress(OSError):
                os.utime(path)

    def slot(self, rank: int) -> Slot:
        with (self.attempt.folder / f"slot-{rank}").open("a+b") as file:
            # Real bytes: a hole in a mapped file gives SIGBUS when the disk is full.
            file.write(bytes(max(0, ctypes.sizeof(Slot) - file.tell())))
            file.flush()
            return Slot.from_buffer(mmap.mmap(file.fileno(), ctypes.sizeof(Slot)))

    def stacks(self, rank: int) -> Path:
        """Where faulthandler writes."""
        return self.attempt.folder / f"stacks-{rank}"


def remove_litter() -> None:
    """The boards of jobs whose every process was killed. A fresh one may be in use from another host or container."""
    for board in boards_of_gone_launchers():
        with suppress(OSError):
            if time.time() - board.stat().st_mtime > LITTER_AFTER:
                shutil.rmtree(board)
