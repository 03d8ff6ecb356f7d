"""From views of the ranks over time to what has happened. Killing a healthy run is worse than waiting on a dead one."""

import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from yolo_accel.distributed import diagnosis
from yolo_accel.distributed.diagnosis import Finding
from yolo_accel.distributed.observer import View

REPORT_AFTER = 30.0  # seconds
STEADY_PHASES = {"data", "step", "validation", "preflight"}  # their pace is known; the rest cannot show progress
BEFORE_TRAINING = {"", "start-up", "rendezvous", "scan", "model", "preflight"}
PATIENCE = 15  # times the stall timeout, in the other phases
PATIENCE_FOR_ARRIVAL = 2.5
STEPS_REMEMBERED, VALIDATION = 20, -1
CAUSE_ARRIVES_WITHIN = 4.0  # seconds after a collective has broken
STRAGGLER_RATIO, STRAGGLER_STEPS, STRAGGLER_LOSS_S = 2.5, 8, 3.0


class Stall(NamedTuple):
    finding: Finding
    is_fault: bool  # false for a long wait in a phase that may be slow
    abort: bool


class Judge:
    """`now` is the monitor's own clock, which stands still while the job is suspended."""

    def __init__(self) -> None:
        self._since: dict[Any, tuple[Any, float]] = {}
        self._gaps: dict[int, float] = {}  # the longest wait for progress in each recent step, and in validation
        self._pacing: int | None = None  # which of those the present wait belongs to
        self._window: Sequence[View] = ()

    def ended(self, views: Sequence[View], now: float, impatient: bool = False) -> Finding | None:
        """Why the attempt is over, if it is. `impatient` stands for a second Ctrl-C."""
        told = sorted((view for view in views if view.outcome), key=lambda view: view.outcome.at)  # type: ignore[union-attr]
        causes = [view for view in told if not view.outcome.in_collective]  # type: ignore[union-attr]
        if causes:
            return diagnosis.of_outcome(causes[0], views)
        lost = [view for view in views if not view.reachable]
        if dead := [view for view in views if view.died_of and not view.outcome]:
            # NCCL answers the loss of a peer by aborting, so an abort is the last to be blamed.
            others = [view for view in dead if view.died_of != "SIGABRT"]
            if lost and not others:
                return diagnosis.of_lost_node(lost, views)
            return diagnosis.of_death((others or dead)[0], views)
        if told and self._unchanged_for("broken", True, now) > CAUSE_ARRIVES_WITHIN:
            return diagnosis.of_lost_node(lost, views) if lost else diagnosis.of_broken_collective(told[0], views)
        stopping = [view for view in views if view.stop_signal]
        if impatient or any(view.interrupts > 1 for view in views):
            return diagnosis.of_stop(
                (stopping or views)[0], "Stopped at once. The steps since the last checkpoint are lost."
            )
        is_early = any(view.host and view.phase in BEFORE_TRAINING for view in views)
        # A launcher also stops the ranks when one of them has died. That news gets a moment to arrive.
        if stopping and is_early and not told and self._unchanged_for("stopping", True, now) > 0.7:
            return diagnosis.of_stop(stopping[0], "Stopped before training began.")
        return None

    def stalled(self, views: Sequence[View], now: float, timeout: float) -> Stall | None:
        report_after = _report_after(timeout)
        idle = self._idle(views, now)
        silent = {view.rank: self._unchanged_for(("life", view.rank), (view.beats, view.cpu_s), now) for view in views}

        def stall(finding: Finding, seconds: float, limit: float, is_fault: bool = True) -> Stall:
            return Stall(finding, is_fault, abort=timeout > 0 and limit <= seconds)

        known = [view for view in views if view.host and view.reachable]
        frozen = [view for view in known if silent[view.rank] >= report_after]
        if frozen and (len(frozen) < len(known) or frozen[0].stopped):
            seconds = silent[frozen[0].rank]
            return stall(diagnosis.of_frozen(frozen, views, seconds), seconds, timeout)
        if idle < report_after:
            return None

        working = [view for view in known if not view.waiting_in]
        if not working and (missing := [view for view in views if not view.host]):
            return stall(diagnosis.of_absence(missing, views, idle), idle, PATIENCE_FOR_ARRIVAL * timeout)
        if not working and (lost := [view for view in views if not view.reachable]):
            return stall(diagnosis.of_lost_node(lost, views), idle, timeout)
        finding = diagnosis.of_stuck(working, views, idle) if working else diagnosis.of_deadlock(views, idle)
        if any(view.phase not in STEADY_PHASES for view in working or known):
            return stall(finding, idle, PATIENCE * timeout, is_fault=False)
        slowest = max(self._gaps.values(), default=0)
        return stall(finding, idle, max(timeout, 10 * slowest)) if idle >= 3 * slowest else None

    def straggler(self, views: Sequence[View]) -> Finding | None:
        """A rank that needs far longer for an image than the others, over several steps."""
        if len(views) < 2 or not all(view.images or view.phase not in BEFORE_TRAINING for view in views):
            return None
        if not self._window:
            self._window = views
        if views[0].step - self._window[0].step < STRAGGLER_STEPS:
            return None
        spent = [
            (new, new.busy_s - old.busy_s, new.images - old.images)
            for old, new in zip(self._window, views, strict=True)
        ]
        paces = sorted(((busy / images, busy, view) for view, busy, images in spent if images), key=lambda row: row[0])
        if len(paces) < 2 or paces[-1][1] < STRAGGLER_LOSS_S:
            return None
        self._window = views
        ratio = paces[-1][0] / max(1e-9, statistics.median(pace for pace, *_ in paces[:-1]))
        return diagnosis.of_straggler(paces[-1][2], ratio) if ratio >= STRAGGLER_RATIO else None

    def holds_the_gil(self, view: View, now: float, timeout: float) -> bool:
        """Whether a report is near, and the rank's own account of its stack is out of date."""
        quiet = self._unchanged_for(("beats", view.rank), view.beats, now)
        return not view.stopped and quiet > 0.6 * _report_after(timeout)

    def _idle(self, views: Sequence[View], now: float) -> float:
        """Seconds since any rank made progress."""
        began = self._since.get("progress", (None, now))[1]
        idle = self._unchanged_for("progress", [view.ticks for view in views], now)
        if idle == 0:
            if self._pacing is not None:
                self._gaps[self._pacing] = max(self._gaps.get(self._pacing, 0), now - began)
                for step in sorted(self._gaps.keys() - {VALIDATION})[:-STEPS_REMEMBERED]:
                    del self._gaps[step]
            phases = {view.phase for view in views}
            is_paced = phases <= {"first step", "data", "step", "validation"}
            self._pacing = None if not is_paced else VALIDATION if "validation" in phases else views[0].step
        return idle

    def _unchanged_for(self, key: Any, value: Any, now: float) -> float:
        if key not in self._since or self._since[key][0] != value:
            self._since[key] = (value, now)
        return now - self._since[key][1]


def _report_after(timeout: float) -> float:
    return min(REPORT_AFTER, timeout / 2 or REPORT_AFTER)
