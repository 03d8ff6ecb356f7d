"""What `yolo-accel train` is when no launcher has started it: a small loop that starts the ranks, and restarts them."""

import itertools
import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import msgspec
import yaml

from yolo_accel.distributed.board import Board, Ending, Job
from yolo_accel.distributed.launch import SUPERVISOR_VARIABLE, Launch, new_launch, same_imports
from yolo_accel.distributed.machine import count_gpus, select_devices
from yolo_accel.distributed.watch import TEARDOWN, is_overdue, stop_signals
from yolo_accel.processes import kill_tree
from yolo_accel.report.upkeep import Upkeep
from yolo_accel.runs.claim import claim_run
from yolo_accel.terminal import say

POLL = 1.0  # seconds; the ranks' exit and a request to stop do not wait for it
UNEXPLAINED = "The launcher or a rank ended before the watchdog could tell why."


def supervise(given: Mapping[str, Any], resume: bool) -> int:
    """Train to the end, and give the exit status."""
    with closing(Supervisor(given, resume, new_launch("supervised", os.getpid()), os.environ)) as supervisor:

        def pass_on(number: int, _: object) -> None:
            supervisor.stop(number)
            if len(supervisor.asked) == 1:
                say("Stopping after this step. Ctrl-C again stops at once.")

        handlers = {number: signal.signal(number, pass_on) for number in stop_signals()}
        try:
            return supervisor.run().exit_code
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)


class Supervisor:
    """Holds a run until it is closed. It changes nothing in its own process, which may be a user's program."""

    def __init__(self, given: Mapping[str, Any], resume: bool, launch: Launch, env: Mapping[str, str]) -> None:
        self.given, self.launch = dict(given), msgspec.structs.replace(launch, may_restart=True)
        self.asked: list[int] = []  # the signals that have asked it to stop
        self.notes = Board(launch).launch
        self._env, self._working_folder = dict(env), Path.cwd()
        self._wake_ups: queue.SimpleQueue[object] = queue.SimpleQueue()  # unlike an Event, safe in a signal handler
        self.claim = claim_run(given, resume, launch.launcher)
        names_a_module = ":" in (self.claim.config.tracker or "")  # which may lie in the working folder
        self._env |= same_imports(self._working_folder) if names_a_module else same_imports()
        try:
            select_devices(self.claim.config.devices, self._env)
            self.gpus = count_gpus(self._env)
            self.notes.folder.mkdir(mode=0o700)
        except BaseException:
            self.close()
            if self.claim.is_new:
                self.claim.run.withdraw()
            raise

    def run(self, output: TextIO | None = None) -> Ending:
        """`output` is a file that takes all that the job says, in place of this process's own streams."""
        self.notes.post("job", Job.of(self.claim))
        (recipe := self.notes.folder / "options.yaml").write_text(yaml.safe_dump(self.given))
        command = [*_launcher(self._processes()), "-m", "yolo_accel.train", str(recipe)]
        unexplained = 0
        for attempt in itertools.count():
            self.launch = msgspec.structs.replace(self.launch, attempt=attempt)
            ending = self._attempt(command, output)
            if ending is None:
                unexplained += 1
                ending = self._unexplained(output, gives_up=unexplained > self.claim.config.max_restarts)
            if ending.state != "running":
                break
        assert ending is not None
        return ending

    def stop(self, signal_number: int) -> None:
        """Save and stop; at once, after a second SIGINT. Any thread may ask."""
        self.asked.append(signal_number)
        self.notes.post("stop", self.asked)
        self._wake_ups.put(signal_number)

    def close(self) -> None:
        self.claim.run.lease.release(self.launch.launcher)
        shutil.rmtree(self.notes.folder, ignore_errors=True)

    def _processes(self) -> int:
        recorded = self.claim.config.processes
        if recorded is None:
            return 1 if sys.platform == "win32" else self.gpus or 1  # Windows has no NCCL
        return recorded if self.given.get("processes") or not self.gpus else min(recorded, self.gpus)

    def _attempt(self, command: list[str], output: TextIO | None) -> Ending | None:
        """Run the ranks once. None if they ended without the monitor's word on why."""
        notes = Board(self.launch).attempt
        env = self._env | {SUPERVISOR_VARIABLE: msgspec.json.encode(self.launch).decode()}
        child = subprocess.Popen(
            command,
            env=env | {"PYTHONIOENCODING": output.encoding} if output else env,
            cwd=self._working_folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,  # so that a signal to the whole group arrives once, through this process
        )
        threading.Thread(target=lambda: self._wake_ups.put(child.wait()), name="ranks' exit", daemon=True).start()
        over_since = None
        while child.returncode is None:
            ending = notes.read("ending", Ending)
            if over_since is None and (ending or self.asked.count(signal.SIGINT) > 1):
                over_since = time.monotonic()
            is_late = over_since and is_overdue(notes, over_since, TEARDOWN + 2)
            if is_late or (self.asked and not notes.folder.exists()):
                kill_tree(child.pid)
            with suppress(queue.Empty):
                self._wake_ups.get(timeout=POLL)
        give_up = time.monotonic() + 15
        while notes.folder.exists() and not notes.read("tidied", bool) and time.monotonic() < give_up:
            time.sleep(0.01)
        ending = notes.read("ending", Ending)
        # The launcher also stops the ranks when one has died before it could say a word.
        was_stopped_by_launcher = ending and ending.state == "interrupted" and not self.asked and child.returncode == 1
        return None if was_stopped_by_launcher else ending

    def _unexplained(self, output: TextIO | None, gives_up: bool) -> Ending:
        if not self.asked:
            say(UNEXPLAINED + " Restarting." * (not gives_up), output)
            if not gives_up:
                return Ending("running", 1)
        ending = Ending("interrupted", 128 + self.asked[0]) if self.asked else Ending("failed", 1, UNEXPLAINED)
        run = self.claim.run
        with suppress(OSError):
            run.write_status(status := msgspec.structs.replace(run.status(), state=ending.state))
            Upkeep(run, partial(run.log, 0)).complete(status, ending.state)
        say(f"To go on: {run.resume_command}", output)
        return ending


def _launcher(processes: int) -> list[str]:
    """One process needs no launcher, whose own start costs seconds."""
    return [sys.executable, *(["-m", "yolo_accel.distributed.agent", str(processes)] if processes > 1 else [])]
