"""The watchdog: one process for each node and attempt, outside the ranks, whatever has launched them."""

import json
import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from yolo_accel.config import Config
from yolo_accel.distributed import diagnosis
from yolo_accel.distributed.board import FRESHEN_EVERY, ORDERLY, Board, Ending, Job, remove_litter
from yolo_accel.distributed.diagnosis import Finding
from yolo_accel.distributed.gossip import Gossip
from yolo_accel.distributed.judge import Judge, Stall
from yolo_accel.distributed.launch import Launch, write_past_launcher
from yolo_accel.distributed.observer import Observer, View
from yolo_accel.distributed.recorder import Recorder
from yolo_accel.distributed.restarts import History, decide
from yolo_accel.distributed.watch import TEARDOWN, is_overdue, stop_signals
from yolo_accel.processes import kill_all
from yolo_accel.runs.status import Incident
from yolo_accel.terminal import duration, say

POLL = 0.2  # seconds
LONGEST_POLL = 1.0  # a longer gap means that the monitor was suspended too


class Monitor:
    def __init__(self, launch: Launch) -> None:
        self.launch, self.board, self.judge, self.gossip = launch, Board(launch), Judge(), Gossip(launch)
        self.observers = [Observer(self.board, rank) for rank in launch.local_ranks]
        self.job = Job(Config().stall_timeout, Config().max_restarts)
        self.recorder: Recorder | None = None
        self.views: list[View] = []
        self.now = self.freshened = 0.0
        self.seen: set[Incident] = set()
        self.stragglers: set[int] = set()
        self.reported: Stall | None = None

    def run(self) -> None:
        write_past_launcher(self.launch)
        remove_litter()
        finding = self.watch()
        leftovers = [process for observer in self.observers for process in observer.descendants()]
        ending = self.conclude(finding) if finding else None
        if ending:
            self.see_out(ending)
        for observer in self.observers:
            observer.kill()
        kill_all(leftovers)
        self.tidy_up(ending)

    def watch(self) -> Finding | None:
        """Until the attempt is over. None if that is because the launcher has gone."""
        while True:
            began = time.monotonic()
            launcher_is_gone = self.launch.kind != "manual" and not self.launch.launcher.find()
            self.look()
            impatient = self.board.signals_to_launcher().count(signal.SIGINT) > 1
            if launcher_is_gone and not any(view.has_own_cause for view in self.views):
                return None
            if self.recorder and self.recorder.lost_the_lease:
                say(f"Another job has taken over {self.job.folder}, so this one ends.")
                return None
            if finding := self.judge.ended(self.views, self.now, impatient) or self.gossip.verdict() or self.stall():
                return finding
            if self.now > self.freshened + FRESHEN_EVERY:
                self.freshened = self.now
                self.board.keep_fresh()
            time.sleep(POLL)
            self.sit_out_suspension()
            self.now += min(time.monotonic() - began, LONGEST_POLL)

    def look(self) -> None:
        self.views = self.gossip.share([observer.view() for observer in self.observers])
        self.job = self.board.launch.read("job", Job) or self.job
        if self.recorder is None and self.job.folder:
            self.recorder = Recorder(self.launch, self.job)
        if self.recorder:
            self.recorder.progress(self.job, self.views[0], self.now)
        for incident in (incident for view in self.views for incident in view.incidents if incident not in self.seen):
            self.seen.add(incident)
            if not (self.recorder and self.recorder.knows(incident)):
                self.report(incident)
        if (slow := self.judge.straggler(self.views)) and slow.view.rank not in self.stragglers:
            self.stragglers.add(slow.view.rank)
            self.report(slow.incident)

    def stall(self) -> Finding | None:
        """Report a stall when it is first seen, and give its finding once it is time to abort."""
        timeout = self.job.stall_timeout
        for observer in self.observers:
            if self.judge.holds_the_gil(self.views[observer.rank], self.now, timeout):
                observer.dump_stacks()
        stall = self.judge.stalled(self.views, self.now, timeout)
        if stall is None:
            if self.reported and self.reported.is_fault:
                say("The run is moving again.")
            self.reported = None
            return None
        finding, is_fault = stall.finding, stall.is_fault or stall.abort
        if is_fault and not (self.reported and self.reported.is_fault):
            self.reported = stall._replace(is_fault=True)
            self.report(finding.incident)
            self.board.attempt.post("stalled", True)
            for observer in self.observers:
                observer.dump_stacks()
        elif not self.reported:
            self.reported = stall
            say(f"Still waiting for rank {finding.view.rank} (phase: {finding.view.phase}), which can be slow.")
        return finding if stall.abort else None

    def sit_out_suspension(self) -> None:
        """Ctrl-Z reaches only the launcher. Pass it on to the ranks, and let no time count."""
        if self.launch.kind != "manual" and self.launch.launcher.is_stopped():
            for observer in self.observers:
                observer.ask(psutil.Process.suspend)
            while self.launch.launcher.is_stopped():
                time.sleep(POLL)
            for observer in self.observers:
                observer.ask(psutil.Process.resume)

    def report(self, incident: Incident, aloud: bool = True) -> None:
        if aloud:
            say(incident.message)
        if self.recorder:
            self.recorder.incident(incident)

    def conclude(self, finding: Finding) -> Ending:
        """Say and record what has happened. Only then are the ranks, and so the launcher, let go."""
        if finding.kind in ORDERLY:
            ending = self.conclude_well(finding)
        elif finding.kind == "mistake":
            say(f"Error: {finding.text}")
            ending = Ending("failed", 2, finding.cause, finding.remedy)
        else:
            ending = self.conclude_fault(finding)
        if self.recorder:
            if finding.kind == "mistake" and not self.job.settled:
                self.recorder.undo(self.job)
            else:
                self.recorder.set_state(ending.state)
                if ending.state in ("interrupted", "failed"):
                    say(f"To go on: {self.recorder.run.resume_command}")
            self.recorder.flush()
        self.gossip.announce(finding)
        if ending.state in ("running", "failed"):
            self.write_error_files(finding)
        if ending.state in ("finished", "failed"):
            self.board.launch.post("over", ending)
        self.board.attempt.post("ending", ending)
        return ending

    def conclude_well(self, finding: Finding) -> Ending:
        if finding.text:
            say(finding.text)
        if finding.kind == "finished":
            return Ending("finished", 0)
        stop_signal = max([*self.board.signals_to_launcher(), *(view.stop_signal for view in self.views)])
        return Ending("interrupted", 128 + stop_signal if stop_signal else 0)  # a time limit is no failure

    def conclude_fault(self, finding: Finding) -> Ending:
        history = self.board.launch.read("history", History) or History()
        may_restart = self.launch.may_restart and not self.board.signals_to_launcher()
        decision = decide(finding, self.job, history, self.views[0].saves > 0, may_restart)
        self.board.launch.post("history", decision.history)
        if self.reported and self.reported.is_fault and self.reported.finding.view.rank == finding.view.rank:
            waited = duration(self.job.stall_timeout)
            say(
                f"Aborting: the stall has outlasted its deadline (--stall-timeout is {waited})."
                if finding.kind == "stall"
                else finding.cause
            )
        else:
            self.report(finding.incident, aloud=not decision.is_repeat)
        if decision.reason:
            say(decision.reason)
        if self.recorder and decision.micro_batch:
            self.recorder.set_micro_batch(decision.micro_batch)
        return Ending("running" if decision.restart else "failed", 1, f"{finding.text}\n{decision.reason}".rstrip())

    def write_error_files(self, finding: Finding) -> None:
        """torch elastic prints `py_callstack` of the earliest as the root cause. The diagnosis is not printed twice."""
        for observer in self.observers:
            if observer.hello and observer.hello.error_file:
                is_culprit = observer.rank == finding.view.rank
                pointer = f"See yolo-accel's message above. It concerns rank {finding.view.rank}."
                details = {"py_callstack": pointer, "timestamp": str(int(time.time()) - is_culprit)}
                content = {"message": {"message": finding.text if is_culprit else pointer, "extraInfo": details}}
                with suppress(OSError):
                    Path(observer.hello.error_file).write_text(json.dumps(content))

    def see_out(self, ending: Ending) -> None:
        """Give the ranks a moment to leave by themselves, and keep what they have left."""
        are_leaving = ending.is_orderly and any(view.outcome for view in self.views)
        since, moment = time.monotonic(), TEARDOWN + 1 if are_leaving else 1
        while not is_overdue(self.board.attempt, since, moment) and any(
            observer.process() for observer in self.observers
        ):
            time.sleep(0.02)
        self.look()
        for observer in self.observers:
            view = self.views[observer.rank]
            if ending.is_orderly and view.has_crashed:
                self.report(diagnosis.of_late_death(view).incident)
            if self.recorder and (dumps := observer.dumps()):
                self.recorder.log(observer.rank, f"Stacks of all threads:\n{dumps}")

    def tidy_up(self, ending: Ending | None) -> None:
        if self.recorder:
            if ending and ending.state != "running":
                self.recorder.release()
            self.recorder.flush(killed=ending is None)
        for stream in (1, 2):  # whoever reads the launcher's output waits for these to close
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        with suppress(FileNotFoundError):
            self.board.attempt.post("tidied", True)
        if self.launch.kind == "supervised" and self.launch.launcher.find() and ending and ending.state != "running":
            return  # the supervisor removes the board, which Windows forbids while this process has it mapped
        # The board must outlast the attempt only for a launcher that may yet start another.
        following = Board(msgspec.structs.replace(self.launch, attempt=self.launch.attempt + 1)).attempt.folder
        while self.launch.may_restart and self.launch.launcher.find() and self.board.launch.folder.exists():
            if following.exists():
                return
            time.sleep(0.05)
        if self.recorder and ending and ending.state == "running" and self.launch.kind == "elastic":
            self.recorder.set_state("failed")
            self.recorder.flush()
        shutil.rmtree(self.board.launch.folder, ignore_errors=True)


if __name__ == "__main__":
    for number in stop_signals():  # a scheduler signals every process of a job; this one leaves last
        signal.signal(number, signal.SIG_IGN)
    Monitor(msgspec.json.decode(sys.argv[1], type=Launch)).run()
    os._exit(0)  # the gossip thread may be inside a call that never returns
