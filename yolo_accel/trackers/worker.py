"""A tracker's process. It has no terminal, hears from rank 0 through a pipe, and ends when that closes."""

import os
import queue
import signal
import sys
import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NoReturn

import msgspec

from yolo_accel.errors import UserError
from yolo_accel.imports import heavy_imports
from yolo_accel.processes import kill_tree
from yolo_accel.terminal import without_secrets
from yolo_accel.trackers.messages import MARK, Begin, End, Order, Report

LONGEST_TEXT = 400


def serve(inbox: "queue.Queue[Any]") -> None:
    # Only now, with signals and standard input seen to: Accelerate imports torch, which takes seconds.
    with heavy_imports():
        from accelerate import PartialState

        from yolo_accel.trackers.built_in import BUILT_IN
        from yolo_accel.trackers.sink import OwnClass

    PartialState(cpu=True)  # its trackers need one
    begin: Begin = inbox.get()
    sink = BUILT_IN.get(begin.tracker, OwnClass)(begin)
    report(Report("loaded"))
    inbox.get()  # `Open`
    if not sink.is_local:
        report(Report("ready"))
    pending, is_open, end = deque(begin.history), False, None
    while True:
        try:
            if not is_open:
                report(Report("opened", sink.open()))
                is_open = True
            while pending:
                sink.log(pending[0])
                pending.popleft()
                report(Report("logged"))
            if end:
                return sink.finish(end.is_complete)
        except Exception as error:
            if end or not sink.tries_again_after(error):
                raise
            report(Report("trouble", described(error)))
        report(Report("ready"))
        for message in [inbox.get(), *(inbox.get() for _ in range(inbox.qsize()))]:
            if isinstance(message, End):
                end = message
            else:
                pending.append(message)


def report(news: Report) -> None:
    os.write(REPORTS, MARK + msgspec.json.encode(news) + b"\n")


def described(error: BaseException) -> str:
    """Secrets go before the text is cut, or a part of one could stay."""
    return " ".join(without_secrets(f"{type(error).__name__}: {error}").split())[:LONGEST_TEXT]


def listen(lines: Iterable[bytes], inbox: "queue.Queue[Any]") -> NoReturn:
    with suppress(msgspec.DecodeError):  # the rank has died in the middle of a line
        for line in lines:
            inbox.put(msgspec.json.decode(line, type=Order))
    leave()


def leave() -> NoReturn:
    """With whatever the library has started, and past its threads and exit hooks."""
    kill_tree(os.getpid())
    os._exit(0)


if __name__ == "__main__":
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):  # a scheduler signals every process; the rank says when to end
        signal.signal(getattr(signal, name, signal.SIGINT), signal.SIG_IGN)
    orders, REPORTS = os.fdopen(os.dup(0), "rb"), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    messages: "queue.Queue[Any]" = queue.Queue()
    threading.Thread(target=listen, args=(orders, messages), daemon=True).start()
    try:
        serve(messages)
        outcome = Report("finished")
    except UserError as mistake:
        outcome = Report("mistake", mistake.cause, mistake.remedy)
    except BaseException as error:  # some call sys.exit
        outcome = Report("failed", described(error))
    with suppress(OSError):
        sys.stdout.flush()
        report(outcome)
    leave()
