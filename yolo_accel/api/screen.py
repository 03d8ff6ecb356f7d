"""Brings what a job says to where its caller's output goes. A notebook's cell hears nothing from other processes."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from yolo_accel.runs.folder import Run
from yolo_accel.terminal import duration, say

BAR_WIDTH = 24
BAR_EVERY = 1.0  # seconds, which is how often the run's status changes


class Screen:
    """For a caller whose standard error is still its process's own. The ranks write there, and draw their own bar."""

    output: TextIO | None = None

    def say(self, text: str) -> None:
        say(text, self.output)
        self.refresh()

    def refresh(self) -> None:
        pass

    def hide_bar(self) -> None:
        if sys.stderr.isatty():
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        pass


class Relay(Screen):
    """Through a file, which unlike a pipe never fills up and holds the ranks while the caller is in a callback."""

    def __init__(self, file: Path, stream: TextIO, bar_of: Run | None) -> None:
        self._stream, self._run = stream, bar_of
        self.output = self._writer = file.open("a", encoding="utf-8")
        self._reader = file.open("rb")
        self._unfinished, self._bar = b"", ""
        self._began = self._drawn = time.monotonic()

    def refresh(self) -> None:
        lines, newline, self._unfinished = (self._unfinished + self._reader.read()).rpartition(b"\n")
        if newline:
            self.hide_bar()
            self._write((lines + newline).decode(errors="replace"))
        if self._run and time.monotonic() - self._drawn >= BAR_EVERY:
            self._bar, self._drawn = self._progress(self._run).ljust(len(self._bar)), time.monotonic()
            self._write(f"\r{self._bar}")

    def hide_bar(self) -> None:
        """With spaces, since notebooks do not know the code that clears a line."""
        if self._bar:
            self._write(f"\r{' ' * len(self._bar)}\r")
            self._bar = ""

    def close(self) -> None:
        self._run = None
        self.refresh()
        self.hide_bar()
        self._write(self._unfinished.decode(errors="replace"))
        self._reader.close()
        with suppress(OSError):  # the disk is full
            self._writer.close()

    def _progress(self, run: Run) -> str:
        status, elapsed = run.status(), f"{duration(time.monotonic() - self._began)} so far"
        if not status.total_steps:
            return f"Starting, {elapsed}"
        share = status.step / status.total_steps
        left = "" if status.seconds_left is None else f", about {duration(status.seconds_left)} left"
        return (
            f"epoch {min(status.epoch + 1, status.epochs)}/{status.epochs}"
            f" {'█' * int(share * BAR_WIDTH):░<{BAR_WIDTH}} step {status.step}/{status.total_steps}, {elapsed}{left}"
        )

    def _write(self, text: str) -> None:
        with suppress(OSError, ValueError):  # a closed stream must not cost the run
            print(text, end="", file=self._stream, flush=True)


def open_screen(run: Run, scratch: Path) -> Screen:
    if _in_notebook():
        is_log = os.environ.get("KAGGLE_KERNEL_RUN_TYPE") == "Batch"  # where each drawing of a bar would be a line
        return Relay(scratch / "output", sys.stdout, None if is_log else run)
    return Screen() if sys.stderr is sys.__stderr__ else Relay(scratch / "output", sys.stderr, None)


def tell(text: str) -> None:
    """Outside a job. A notebook shows standard error in red, so all goes to standard output there."""
    say(text, sys.stdout if _in_notebook() else None)


def _in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")
