"""Injects the faults in $TEST_FAULTS into ranks. Python imports this file at start-up when it is on PYTHONPATH."""

import ctypes
import gc
import json
import os
import signal
import sys
import time
from pathlib import Path


def die(number):
    os.kill(os.getpid(), number)


def hold_the_gil():
    ctypes.PyDLL(None).sleep(1000)  # woken by a signal, it goes back to sleep
    hold_the_gil()


def the(kind):
    """The rank's one object of that class."""
    return next(thing for thing in gc.get_objects() if type(thing).__name__ == kind)


def install(faults, folder):
    from yolo_accel.distributed.watch import Watch

    enter = Watch.enter

    def enter_with_faults(watch, phase, step=None):
        enter(watch, phase, step)
        for number, fault in enumerate(faults):
            is_here = fault["rank"] in (None, watch.launch.rank) and fault["phase"] == phase.removeprefix("first ")
            mark = folder / f"fired-{number}-{watch.launch.rank}"
            if is_here and fault["step"] in (None, watch.slot.step) and not (fault["once"] and mark.exists()):
                mark.write_text(f"{os.getpid()} {time.time()}")
                exec(fault["code"], globals() | {"watch": watch, "folder": folder, "signal": signal})

    Watch.enter = enter_with_faults


def pause():
    """Until the test lets the rank go on."""
    while not Path(os.environ["TEST_JOB"], "released").exists():
        time.sleep(0.02)


if "TEST_LIKE_WINDOWS" in os.environ:
    import like_windows  # noqa: F401

if "TEST_FAULTS" in os.environ and "yolo_accel.train" in sys.orig_argv[2:4]:
    install(json.loads(os.environ["TEST_FAULTS"]), Path(os.environ["TEST_JOB"]))
