"""Trackers, kept at arm's length: each in a process of its own, where it can neither slow nor fail the run.

A thread would share the GIL with the steps, could not be ended, and would take the rank down with a native crash.
"""

import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import asdict

from yolo_accel.config import Config
from yolo_accel.distributed.launch import STRAY_VARIABLES
from yolo_accel.distributed.watch import Watch
from yolo_accel.errors import UserError
from yolo_accel.processes import kill_tree
from yolo_accel.runs.folder import Run
from yolo_accel.terminal import say, without_secrets
from yolo_accel.trackers.messages import MARK, Begin, End, Epoch, Open, Order, Report

READY_WITHIN = 45.0  # seconds; after that, training starts beside a tracker that is still loading
FINISH_WITHIN = 8.0  # W&B's closing takes several round trips
OWN_CALL_WITHIN = 3.0  # for each of the last calls to a user's class
POLL = 0.05


class Tracker:
    """All that `config.tracker` names."""

    def __init__(self, config: Config, run: Run, history: list[dict[str, Any]], watch: Watch) -> None:
        self.run, self.watch = run, watch
        names = dict.fromkeys(name.strip() for name in str(config.tracker).split(",") if name.strip() != "none")
        settings = {key: value for key, value in asdict(config).items() if value is not None}
        epochs, is_new = [Epoch.of(record) for record in history], not run.checkpoints.exists()
        self.workers = [Worker(Begin(name, str(run.path), is_new, settings, epochs), run, watch) for name in names]
        # Their imports take seconds of a core, so these come before the first step. No server is waited for.
        give_up = time.monotonic() + READY_WITHIN
        self._wait_until(lambda worker: worker.is_loaded, give_up)
        for worker in self.workers:
            worker.require_no_mistake()
        for worker in self.workers:
            worker.send(Open())
        self._wait_until(lambda worker: worker.is_ready, give_up)

    def log(self, record: dict[str, Any]) -> None:
        for worker in self.workers:
            worker.send(Epoch.of(record))

    def finish(self) -> None:
        began, end = time.monotonic(), End(is_complete=self.run.status().state == "finished")
        for worker in self.workers:
            worker.send(end)
        while any(worker.deserves_time(began) for worker in self.workers) and self.watch.stay():
            time.sleep(POLL)
        for worker in self.workers:
            worker.end(f"it has not finished within {time.monotonic() - began:.0f} s")

    def _wait_until(self, holds: Callable[["Worker"], bool], give_up: float) -> None:
        while not all(map(holds, self.workers)) and time.monotonic() < give_up and not self.watch.asked_to_stop:
            self.watch.tick()
            time.sleep(POLL)


class Worker:
    """Rank 0's end of one tracker's process. Threads do the reading and writing, so that no call blocks."""

    def __init__(self, begin: Begin, run: Run, watch: Watch) -> None:
        self.name, self.run, self.watch = begin.tracker, run, watch
        self.is_own_class = ":" in self.name
        self.is_loaded = self.is_ready = self._is_over = False
        self._mistake: Report | None = None
        self._is_starting = True
        self._heard = time.monotonic()
        self._unwarned = threading.Lock()  # taken by the one warning
        self._outbox: queue.Queue[Order] = queue.Queue()
        self._process = subprocess.Popen(
            [sys.executable, "-u", "-m", "yolo_accel.trackers.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={name: value for name, value in os.environ.items() if name not in STRAY_VARIABLES},  # it is no rank
            start_new_session=True,  # with no terminal to open, for a library that goes past standard input
        )
        self.send(begin)
        for work in (self._write, self._read):
            threading.Thread(target=work, name=f"tracker {self.name}", daemon=True).start()

    def send(self, message: Order) -> None:
        self._outbox.put(message)

    def require_no_mistake(self) -> None:
        """From here on, a mistake is only a warning."""
        self._is_starting = False
        if self._mistake:
            raise UserError(without_secrets(self._mistake.text), self._mistake.remedy)

    def deserves_time(self, since: float) -> bool:
        now = time.monotonic()
        is_stuck = self.is_own_class and now - max(since, self._heard) > OWN_CALL_WITHIN
        return not (self._is_over or is_stuck or now - since > FINISH_WITHIN)

    def end(self, reason: str) -> None:
        if not self._is_over:
            self._leave_behind(reason)
        if self._process.poll() is None:
            kill_tree(self._process.pid)

    def _write(self) -> None:
        assert self._process.stdin
        with suppress(OSError):
            while True:
                self._process.stdin.write(msgspec.json.encode(self._outbox.get()) + b"\n")
                self._process.stdin.flush()

    def _read(self) -> None:
        assert self._process.stdout
        for line in self._process.stdout:
            printed, _, report = line.partition(MARK)
            if self.is_own_class and printed.strip():  # the libraries' own chatter is dropped
                say(without_secrets(printed.decode(errors="replace").rstrip()))
            with suppress(msgspec.DecodeError):
                self._hear(msgspec.json.decode(report, type=Report))
        if not self._is_over:
            self._leave_behind(f"its process has ended with status {self._process.wait()}")

    def _hear(self, report: Report) -> None:
        self._heard = time.monotonic()
        match report.kind:
            case "opened" if report.text:
                self.watch.say(without_secrets(report.text))
            case "trouble":
                self._warn(f"is falling behind ({report.text}). It is tried again after each epoch.")
            case "mistake" if self._is_starting:
                self._mistake, self._is_over = report, True
            case "mistake" | "failed":
                self._leave_behind(report.text)
            case "finished":
                self._is_over = True
        self.is_loaded |= self._is_over or report.kind == "loaded"
        self.is_ready |= self._is_over or report.kind == "ready"

    def _leave_behind(self, reason: str) -> None:
        self._warn(f"is left behind ({reason}). metrics.jsonl is whole.")
        self._is_over = self.is_loaded = self.is_ready = True

    def _warn(self, text: str) -> None:
        if self._unwarned.acquire(blocking=False):
            message = f"Warning: the tracker {self.name} {without_secrets(text)}"
            if self.watch.launch.attempt == 0 and any(old.message == message for old in self.run.status().incidents):
                self.watch.say(message)  # the monitor keeps quiet about what an earlier command has recorded
            else:
                self.watch.incident("tracker", message)
