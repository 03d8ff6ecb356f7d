"""Heavy imports, in a process that is ours. A user's own program keeps its collector as it is."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def heavy_imports() -> Iterator[None]:
    """They make a million objects that never become garbage, which every collection and the exit would walk through."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)  # for what libraries import later
