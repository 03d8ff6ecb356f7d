"""A rank's side of the watchdog: it says where it is, hears requests to stop, and ends when the monitor says so."""

import errno
import faulthandler
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import msgspec

from yolo_accel.distributed import stacks
from yolo_accel.distributed.board import MOST_READERS, Board, Ending, Hello, Job, Notes, Outcome
from yolo_accel.distributed.launch import Launch, write_past_launcher
from yolo_accel.errors import Halt, UserError
from yolo_accel.processes import ProcessId
from yolo_accel.runs.folder import Run
from yolo_accel.runs.status import Incident
from yolo_accel.terminal import plain, say, without_secrets

BEAT = 0.2  # seconds
TEARDOWN = 3.0  # seconds that libraries get once the results are on disk
MOST_MONITOR_FAILURES = 2  # in an attempt


def stop_signals() -> list[int]:
    """SIGHUP is one of them unless nohup has been used."""
    hangs_up = hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if hangs_up else [])]


def is_overdue(attempt: Notes, since: float, seconds: float) -> bool:
    """Whether the ranks have had so long to leave, counted from `since` or from the last `Watch.stay`."""
    return time.monotonic() > max(since, attempt.read("staying", float) or 0) + seconds


class Watch:
    def __init__(self, launch: Launch) -> None:
        self.launch, self.board = launch, Board(launch)
        self.run: Run | None = None
        self.on_stall: Callable[[], None] | None = None  # called once, from another thread
        self.teardown: list[Callable[[], None]] = []
        self._incidents: list[Incident] = []
        self._lock = threading.Lock()
        self._free_lines = list(range(MOST_READERS))
        self._concluded = False
        self._signals_handled = 0
        self._stops_before_teardown = 0

        # torch elastic restarts after any failure. This attempt may follow one that was meant to be the last.
        if ending := self.board.launch.read("over", Ending):
            self._exit(ending)
        if not launch.launcher.find():
            os._exit(1)
        is_first = self.board.open()
        self.slot = self.board.slot(launch.rank)
        self.enter("start-up")
        self._listen_for_signals()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # a library that prompts gets no answer to wait for
        hello = Hello(ProcessId.of(os.getpid()), os.environ.get("TORCHELASTIC_ERROR_FILE"))
        self.board.attempt.post(f"hello-{launch.rank}", hello)
        self._monitor, self._monitor_failures = self._start_monitor() if is_first else None, 0
        write_past_launcher(launch)
        threading.Thread(target=self._beat, name="heartbeat", daemon=True).start()

    def enter(self, phase: str, step: int | None = None) -> None:
        self.slot.phase = phase.encode()
        if step is not None:
            self.slot.step = step
        self.tick()

    def tick(self) -> None:
        self.slot.ticks += 1

    @contextmanager
    def waiting(self, collective: str, count: int = 1) -> Iterator[None]:
        """An error leaves the mark in place, which is how the monitor knows it for a consequence."""
        self.slot.collectives += count
        self.slot.waiting_in = collective.encode()
        yield
        self.slot.waiting_in = b""
        self.tick()

    @contextmanager
    def reading(self, file: str) -> Iterator[None]:
        line, reader = self._free_lines.pop(), threading.current_thread().name
        doing = f"worker {reader}" if reader != "MainThread" else "its main thread"
        self.slot.reading[line].value = plain(f"{doing} was reading {file[-400:]}").encode()[:511]
        try:
            yield
        except Exception as error:
            error.add_note(f"{doing} was reading {file}")
            raise
        finally:
            self.slot.reading[line].value = b""
            self._free_lines.append(line)
            # A step waits for no file. A read ahead that ends during a stuck one would pass for a slow pace.
            if not self.slot.phase.endswith(b"step"):
                self.tick()

    @property
    def asked_to_stop(self) -> bool:
        return bool(self.slot.stop_signal)

    def describe(self, job: Job) -> None:
        self.run = Run(Path(job.folder)) if job.folder else None
        if self.launch.rank == self.launch.first_here:
            self.board.launch.post("job", job)

    def say(self, text: str) -> None:
        """Into every rank's log, and to the terminal once."""
        if self.run:
            self.run.log(self.launch.rank, text)
        if self.launch.rank == 0:
            say(text)

    def incident(self, kind: str, message: str) -> None:
        """The monitor shows it and records it, once however many ranks report it."""
        with self._lock:
            self._incidents.append(
                Incident(kind, self.launch.rank, self.slot.phase.decode(), self.slot.step, plain(message))
            )
            try:
                self.board.attempt.post(f"incidents-{self.launch.rank}", self._incidents[-100:])
            except OSError:
                say(message)

    def conclude(self, outcome: Outcome) -> NoReturn:
        """Tell the monitor, and leave once it has the outcome on disk. No library gets to hold up the exit."""
        self._concluded = True
        self.board.attempt.post(f"outcome-{self.launch.rank}", msgspec.structs.replace(outcome, at=time.time()))
        give_up = time.monotonic() + 60
        while not (ending := self.board.attempt.read("ending", Ending)):
            if time.monotonic() > give_up:
                say(f"The watchdog has not answered. This rank's outcome: {outcome.kind}. {outcome.message}")
                os._exit(outcome.kind != "finished")
            time.sleep(0.02)
        if ending.is_orderly:
            self._stops_before_teardown = self._stops()
            self.enter("shutdown")
            for close in self.teardown:
                with suppress(Exception):
                    close()
        self._exit(ending)

    def stay(self) -> bool:
        """Put off the exit, for a part of the teardown with a deadline of its own. False if asked to stop since."""
        with suppress(OSError):
            self.board.attempt.post("staying", time.monotonic())
        return self._stops() == self._stops_before_teardown

    def _stops(self) -> int:
        return self._signals_handled + len(self.board.signals_to_launcher())

    def _count_signal(self, *_: object) -> None:
        self._signals_handled += 1

    def _exit(self, ending: Ending) -> NoReturn:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        # torch elastic would take an interrupted rank's status for a fault, and start it again.
        stopped_under_agent = ending.state == "interrupted" and "TORCHELASTIC_RUN_ID" in os.environ
        os._exit(0 if stopped_under_agent else ending.exit_code)

    def _start_monitor(self) -> "subprocess.Popen[bytes]":
        """In a session of its own, so that what ends or suspends the ranks leaves it to tell."""
        command = [sys.executable, "-m", "yolo_accel.distributed.monitor", msgspec.json.encode(self.launch).decode()]
        return subprocess.Popen(command, start_new_session=True)

    def _replace_monitor(self, has_failed: bool) -> None:
        """A run that nobody watches could hang for ever, so it ends with a monitor that cannot work."""
        self._monitor_failures += has_failed
        if self._monitor_failures > MOST_MONITOR_FAILURES:
            say("The watchdog keeps failing, with the error above, so this attempt ends.")
            os._exit(1)
        self._monitor = self._start_monitor()

    def _listen_for_signals(self) -> None:
        """Python's handlers do not run inside a collective, so the heartbeat reads signals from a socket."""
        self._signals, self._signal_writer = socket.socketpair()
        self._signal_writer.setblocking(False)
        signal.set_wakeup_fd(self._signal_writer.fileno())
        self._stop_signals = stop_signals()
        for number in self._stop_signals:
            signal.signal(number, self._count_signal)
        self._stacks = self.board.stacks(self.launch.rank).open("ab")
        faulthandler.enable(self._stacks)
        if stacks.DUMP_SIGNAL:
            faulthandler.register(stacks.DUMP_SIGNAL, self._stacks)

    def _beat(self) -> None:
        while not (ending := self.board.attempt.read("ending", Ending)):
            heard = self._signals.recv(64) if select.select([self._signals], [], [], BEAT)[0] else b""
            self.slot.interrupts += heard.count(signal.SIGINT)
            asked = [*self.board.signals_to_launcher(), *heard]
            self.slot.stop_signal = next((n for n in asked if n in self._stop_signals), self.slot.stop_signal)
            self.slot.stack = stacks.of_main_thread().encode()[:4095]
            self.slot.beats += 1
            if self.on_stall and self.board.attempt.read("stalled", bool):
                threading.Thread(target=self.on_stall, daemon=True).start()
                self.on_stall = None
            if not self.launch.launcher.find():
                os._exit(1)
            if self._monitor and (status := self._monitor.poll()):
                self._replace_monitor(has_failed=status > 0)
        if ending.is_orderly:
            time.sleep(BEAT)  # a rank that has left the last collective is about to conclude
            since = time.monotonic()
            while self._concluded and not is_overdue(self.board.attempt, since, TEARDOWN):
                time.sleep(BEAT / 4)
        self._exit(ending)


def outcome_of(error: BaseException, in_collective: bool) -> Outcome:
    if isinstance(error, UserError):
        return Outcome(error.kind if isinstance(error, Halt) else "mistake", plain(error.cause), plain(error.remedy))
    message = plain(without_secrets("".join(traceback.format_exception_only(error)).strip()))
    stack = stacks.of_error(error)
    if _is_out_of_memory(error):
        return Outcome("out_of_memory", message, stack=stack)
    is_own_device = message.partition(": ")[2].startswith("CUDA error")  # it shows at the next wait, wherever that is
    return Outcome("crash", message, stack=stack, in_collective=in_collective and not is_own_device)


def _is_out_of_memory(error: BaseException) -> bool:
    signs = ("out of memory", "can't allocate memory", "_ALLOC_FAILED", "std::bad_alloc")
    return (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or (isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs))
    )
