"""The monitor's record in the run's folder: status.json, report.html, the lease's heartbeat and the logs.

The folder may be on a mount that hangs, so a thread does the writing, and the monitor never waits long for it.
"""

import queue
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from yolo_accel.distributed.board import Job
from yolo_accel.distributed.judge import BEFORE_TRAINING
from yolo_accel.distributed.launch import Launch
from yolo_accel.distributed.observer import View
from yolo_accel.errors import UserError
from yolo_accel.report.upkeep import Upkeep
from yolo_accel.runs.folder import Run
from yolo_accel.runs.status import Incident, State, Status

REFRESH = 1.0  # seconds
MOST_INCIDENTS = 1000
PACE_OVER = 600  # refreshes


class Recorder:
    """On every node it keeps the logs. The rest is for rank 0's node."""

    def __init__(self, launch: Launch, job: Job) -> None:
        assert job.folder is not None
        self.launch, self.run = launch, Run(Path(job.folder))
        self.is_owner = launch.first_here == 0
        self.found = self.run.status() if self.is_owner else Status()
        self.status = replace(
            self.found,
            state="running",
            restarts=self.found.restarts + bool(launch.attempt),
            incidents=self.found.incidents[:],
        )
        self.lost_the_lease = False
        self._pace: deque[tuple[float, int]] = deque(maxlen=PACE_OVER)
        self._chores: queue.Queue[Callable[[], object]] = queue.Queue()
        self._refreshed = -REFRESH
        self._page = Upkeep(self.run, lambda text: self.log(0, text))
        self._keeps_page = self.is_owner
        threading.Thread(target=self._work, name="recorder", daemon=True).start()

    def progress(self, job: Job, first: View, now: float) -> None:
        if job.steps_per_epoch and first.phase not in BEFORE_TRAINING:
            self.status.step, self.status.epoch = first.step, first.step // job.steps_per_epoch
            self.status.total_steps, self.status.epochs = job.epochs * job.steps_per_epoch, job.epochs
        if now - self._refreshed >= REFRESH and self._chores.empty():
            self._refreshed = now
            self._estimate(first, now)
            self._chores.put(self._write_status)
            if self._keeps_page and job.settled and not self.lost_the_lease:
                self._page.refresh(self.status, now)

    def incident(self, incident: Incident) -> None:
        self.status.incidents = [*self.status.incidents[-MOST_INCIDENTS + 1 :], incident]
        self._chores.put(self._write_status)
        self.log(incident.rank, incident.message)

    def knows(self, incident: Incident) -> bool:
        return any(known.headline == incident.headline for known in self.status.incidents)

    def log(self, rank: int, text: str) -> None:
        self._chores.put(lambda: self.run.log(rank, text))

    def set_micro_batch(self, size: int) -> None:
        if self.is_owner:
            self._chores.put(lambda: self.run.write_config(replace(self.run.config(), micro_batch=size)))

    def set_state(self, state: State) -> None:
        self.status.state, self.status.seconds_left = state, None
        self._chores.put(self._write_status)

    def undo(self, job: Job) -> None:
        """After a mistake in start-up, leave the folder as the command found it."""
        self.status, self._keeps_page = self.found, False
        self._chores.put(self._write_status)
        self.release()
        if self.is_owner and job.is_new:
            self._chores.put(self.run.withdraw)

    def release(self) -> None:
        self._chores.put(lambda: self.run.lease.release(self.launch.launcher))

    def flush(self, killed: bool = False) -> None:
        done = threading.Event()
        self._chores.put(done.set)
        if self._keeps_page and not self.lost_the_lease:
            self._page.complete(self.status, "killed" if killed else self.status.state)
        done.wait(10)

    def _estimate(self, first: View, now: float) -> None:
        if first.images:
            self._pace.append((now, first.step))
            since, from_step = self._pace[0]
            if first.step > from_step:
                left = (self.status.total_steps - first.step) * (now - since) / (first.step - from_step)
                self.status.seconds_left = round(left)

    def _write_status(self) -> None:
        if self.is_owner:
            self.lost_the_lease = self.run.lease.was_taken_from(self.launch.launcher)
            if not self.lost_the_lease:
                self.run.lease.renew()
                self.run.write_status(self.status)

    def _work(self) -> None:
        while True:
            chore = self._chores.get()
            with suppress(OSError, UserError):  # rank 0 reports a full or missing disk, when it next saves
                chore()
