"""Keeps report.html current from the monitor, on a small share of one core."""

import copy
import math
import time
from collections.abc import Callable

from yolo_accel.report.errand import Errand
from yolo_accel.runs.folder import Run
from yolo_accel.runs.status import Status

SHORTEST_GAP, GAP_WITHIN_EPOCH = 5.0, 60.0  # seconds between pages
GAP_PER_COST = 400  # times a page's CPU time
GAP_PER_COST_AFTER_INCIDENT = 40
COMPLETE_WITHIN = 3.0  # seconds


class Upkeep:
    def __init__(self, run: Run, log: Callable[[str], None]) -> None:
        self.run, self.log = run, log
        self._wanted: tuple[Status, str] | None = None  # the status and state of the latest request
        self._shown: object = None  # what the page on disk was made from
        self._asked_at = self._written_at = -math.inf
        self._cost, self._is_stuck, self._complaint = 0.0, False, ""
        self._errand = Errand(self._write)

    def refresh(self, status: Status, now: float) -> None:
        has_incident = self._wanted is not None and status.incidents != self._wanted[0].incidents
        pause = max(SHORTEST_GAP, GAP_PER_COST * self._cost)
        if now - self._asked_at >= (GAP_PER_COST_AFTER_INCIDENT * self._cost if has_incident else pause):
            self._asked_at, self._wanted = now, (copy.copy(status), status.state)
            self._errand.request()

    def complete(self, status: Status, state: str) -> None:
        """Wait for the page, but only once in vain."""
        self._wanted = copy.copy(status), state
        self._errand.request()
        self._is_stuck = not self._errand.wait(0 if self._is_stuck else COMPLETE_WITHIN)

    def _write(self) -> None:
        assert self._wanted is not None
        status, state = self._wanted
        try:
            files = [self.run.path / "metrics.jsonl", *sorted(self.run.report_data.glob("*.json"))]
            sources = (
                state,
                status.incidents,
                [(s.st_mtime_ns, s.st_size) for s in (f.stat() for f in files if f.exists())],
            )
            if sources == self._shown and time.monotonic() - self._written_at < GAP_WITHIN_EPOCH:
                return
            from yolo_accel.report.page import write_report  # not before the monitor is on watch
            from yolo_accel.report.record import Record

            began = time.thread_time()
            write_report(Record.of(self.run, status, state), self.run.report)
            # The first page also compiles the templates, which the later ones need not wait for.
            self._cost = time.thread_time() - began if self._shown else 0.0
            self._shown, self._written_at = sources, time.monotonic()
        except Exception as error:  # no page is worth a run
            if (complaint := f"report.html could not be written ({type(error).__name__}).") != self._complaint:
                self.log(f"{complaint} {error}")
            self._complaint = complaint
