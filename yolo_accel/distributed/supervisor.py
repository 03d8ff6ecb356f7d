"""What `yolo-accel train` is when no launcher has started it: a small loop that starts the ranks, and restarts them."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
import psutil
import yaml

from yolo_accel.distributed.board import Board, Ending, Job
from yolo_accel.distributed.launch import SUPERVISOR_VARIABLE, Launch, new_launch
from yolo_accel.distributed.machine import count_gpus, select_devices
from yolo_accel.distributed.watch import TEARDOWN, stop_signals
from yolo_accel.runs.claim import Claim, claim_run
from yolo_accel.terminal import say


def supervise(given: Mapping[str, Any], resume: bool) -> int:
    """Train to the end, and give the exit status."""
    launch = msgspec.structs.replace(new_launch("supervised", os.getpid()), may_restart=True)
    claim = claim_run(given, resume, launch.launcher)
    notes = Board(launch).launch
    notes.folder.mkdir(mode=0o700)
    asked: list[int] = []

    def pass_on(number: int, _: object) -> None:
        asked.append(number)
        notes.post("stop", asked)
        if len(asked) == 1:
            say("Stopping after this step. Ctrl-C again stops at once.")

    handlers = {number: signal.signal(number, pass_on) for number in stop_signals()}
    try:
        notes.post("job", Job.of(claim))
        (recipe := notes.folder / "options.yaml").write_text(yaml.safe_dump(dict(given)))
        command = [*_launcher(_processes(claim, given)), "-m", "yolo_accel.train", str(recipe)]
        unexplained = 0
        for attempt in itertools.count():
            ending = _attempt(command, msgspec.structs.replace(launch, attempt=attempt), asked)
            if ending is None:
                unexplained += 1
                ending = _unexplained(claim, asked, gives_up=unexplained > claim.config.max_restarts)
            if ending.state != "running":
                break
        assert ending is not None
        return ending.exit_code
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        claim.run.lease.release(launch.launcher)
        shutil.rmtree(notes.folder, ignore_errors=True)


def _processes(claim: Claim, given: Mapping[str, Any]) -> int:
    select_devices(claim.config.devices)
    gpus, recorded = count_gpus(), claim.config.processes
    if recorded is None:
        return gpus or 1
    return recorded if given.get("processes") or not gpus else min(recorded, gpus)


def _launcher(processes: int) -> list[str]:
    """One process needs no launcher, whose own start costs seconds."""
    return [sys.executable, *(["-m", "yolo_accel.distributed.agent", str(processes)] if processes > 1 else [])]


def _attempt(command: list[str], launch: Launch, asked: list[int]) -> Ending | None:
    """Run the ranks once. None if they ended without the monitor's word on why."""
    board = Board(launch)
    env = os.environ | {SUPERVISOR_VARIABLE: msgspec.json.encode(launch).decode()}
    # In a session of its own, so that a signal to the whole group arrives once, through this process.
    child = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, start_new_session=True)
    give_up = None
    while child.poll() is None:
        has_ranks = board.attempt.folder.exists()
        ending = board.attempt.read("ending", Ending)
        if give_up is None and (ending is not None or asked.count(signal.SIGINT) > 1):
            give_up = time.monotonic() + TEARDOWN + 2
        if (asked and not has_ranks) or (give_up and time.monotonic() > give_up):
            _kill_tree(child.pid)
        time.sleep(0.03)
    give_up = time.monotonic() + 15
    while board.attempt.folder.exists() and not board.attempt.read("tidied", bool) and time.monotonic() < give_up:
        time.sleep(0.02)
    ending = board.attempt.read("ending", Ending)
    # The launcher also stops the ranks when one has died before it could say a word.
    was_stopped_by_launcher = ending and ending.state == "interrupted" and not asked and child.returncode == 1
    return None if was_stopped_by_launcher else ending


def _unexplained(claim: Claim, asked: list[int], gives_up: bool) -> Ending:
    if not asked:
        say("The launcher or a rank ended before the watchdog could tell why." + (" Restarting." * (not gives_up)))
        if not gives_up:
            return Ending("running", 1)
    ending = Ending("interrupted", 128 + asked[0]) if asked else Ending("failed", 1)
    with suppress(OSError):
        claim.run.write_status(msgspec.structs.replace(claim.run.status(), state=ending.state))
    say(f"To go on: {claim.run.resume_command}")
    return ending


def _kill_tree(pid: int) -> None:
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [*root.children(recursive=True), root]:
            with suppress(psutil.Error):
                process.kill()
