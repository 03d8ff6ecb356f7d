"""Heavy imports, in a process that is ours. A user's own program keeps its collector and its bars as they are."""

import atexit
import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def heavy_imports() -> Iterator[None]:
    """They make a million objects that never become garbage, which every collection and the exit would walk through."""
    gc.disable()
    try:
        _keep_bars_from_making_a_semaphore()
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(_before_the_last_collection)


def _before_the_last_collection() -> None:
    if "triton" in sys.modules:  # its bindings would print every object that was not collected as a leak
        gc.unfreeze()
    else:
        gc.freeze()  # what libraries have imported since


def _keep_bars_from_making_a_semaphore() -> None:
    """tqdm's own lock is a file in /dev/shm, which a kill leaves there and `os._exit` draws a warning about."""
    from tqdm import tqdm

    tqdm.set_lock(threading.RLock())
