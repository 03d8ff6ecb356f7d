"""Stacks as a diagnosis shows them: the innermost calls, the last at the end, worded as faulthandler words them."""

import re
import signal
import sys
import threading
import traceback
from collections.abc import Iterable
from types import FrameType

from yolo_accel.terminal import plain

FRAMES_SHOWN = 8
DUMP_SIGNAL = getattr(signal, "SIGUSR2", None)  # asks faulthandler for every thread's stack; Windows has none
_CRASH = re.compile(r"Fatal Python error: |Windows fatal exception: (?=access violation)")
_FATAL_SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "access violation": "SIGSEGV",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating": "SIGFPE",
}


def of_main_thread() -> str:
    innermost_first = traceback.walk_stack(sys._current_frames().get(threading.main_thread().ident or 0))
    return _of_frames(reversed(list(innermost_first)))


def of_error(error: BaseException) -> str:
    return _of_frames(traceback.walk_tb(error.__traceback__))


def of_dump(dump: str) -> str:
    """The main thread's, which faulthandler writes last."""
    frames = re.findall(r"^  File .*", dump.strip().rpartition("\n\n")[2], re.M)
    return "\n".join(reversed(frames[:FRAMES_SHOWN]))


def of_crash(dumps: str) -> tuple[str, str] | None:
    """The signal's name and the crashed thread's stack, if faulthandler has reported a crash."""
    *earlier, words = _CRASH.split(dumps)
    if not earlier:
        return None
    name = next((name for start, name in _FATAL_SIGNALS.items() if words.startswith(start)), "SIGABRT")
    threads = [block for block in words.split("\n\n") if "most recent call first" in block]
    return name, of_dump(next((block for block in threads if "Current thread" in block), "".join(threads[-1:])))


def _of_frames(frames: Iterable[tuple[FrameType, int]]) -> str:
    lines = [f'  File "{frame.f_code.co_filename}", line {line} in {frame.f_code.co_name}' for frame, line in frames]
    return plain("\n".join(lines[-FRAMES_SHOWN:]))
