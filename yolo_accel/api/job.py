"""One call's job. A thread supervises the ranks, and the calling thread shows their output and runs the callbacks."""

import itertools
import os
import shutil
import signal
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from yolo_accel.api.callbacks import MARK, Callback, Callbacks
from yolo_accel.api.data import require_trained_on, stored
from yolo_accel.api.outcomes import TrainedRun, TrainingError, how_to_go_on
from yolo_accel.api.screen import Screen, open_screen, tell
from yolo_accel.distributed.board import Ending
from yolo_accel.distributed.launch import environment_for_own_ranks, new_launch
from yolo_accel.distributed.supervisor import Supervisor
from yolo_accel.errors import UserError
from yolo_accel.runs.claim import AlreadyFinished
from yolo_accel.runs.folder import OWN_DATA, Run

if TYPE_CHECKING:
    from datasets import DatasetDict

POLL = 0.25  # seconds; the job's end does not wait for it
_job_numbers = itertools.count(1)


def train(
    given: Mapping[str, Any], resume: bool, splits: "DatasetDict | None", functions: Sequence[Callback]
) -> TrainedRun:
    launch = replace(new_launch("supervised", os.getpid(), next(_job_numbers)), began=time.time())
    try:
        options = {**given, "data": OWN_DATA} if splits else given
        supervisor = Supervisor(options, resume, launch, environment_for_own_ranks())
    except AlreadyFinished as news:
        require_trained_on(news.run, given.get("data"), splits)
        tell(str(news))
        callbacks = Callbacks(functions, news.run, is_new=False)
        for metrics in callbacks.due():
            callbacks.give(metrics)
        return TrainedRun.of(news.run)

    claim, run = supervisor.claim, supervisor.claim.run
    with closing(supervisor):
        if splits:
            supervisor.given["data"] = _stored_or_withdrawn(splits, supervisor)
        if not supervisor.gpus and claim.config.devices != "cpu":
            tell("No GPU was found, so this run uses the CPU.")
        with closing(open_screen(run, supervisor.notes.folder)) as screen:
            ending = _follow(supervisor, screen, Callbacks(functions, run, claim.is_new))
    if not ending.exit_code:
        return TrainedRun.of(run)
    error = _error(run, ending)
    if isinstance(error, UserError) and claim.is_new and not run.entries():
        _finish_withdrawing(run, has_own_data=bool(splits))
    raise error


def _stored_or_withdrawn(splits: "DatasetDict", supervisor: Supervisor) -> str:
    try:
        return stored(splits, supervisor.claim)
    except BaseException:
        if supervisor.claim.is_new:
            supervisor.close()
            supervisor.claim.run.withdraw()
        raise


def _follow(supervisor: Supervisor, screen: Screen, callbacks: Callbacks) -> Ending:
    """Whatever is raised in the calling thread saves and stops the run, and is raised again once the ranks are gone."""
    ending: Future[Ending] = Future()

    def supervise() -> None:
        try:
            ending.set_result(supervisor.run(screen.output))
        except BaseException as error:
            ending.set_exception(error)

    threading.Thread(target=supervise, name="yolo-accel supervisor", daemon=True).start()
    try:
        is_over = False
        while not is_over:
            is_over = bool(wait([ending], POLL).done)
            screen.refresh()
            for metrics in callbacks.due():
                screen.hide_bar()
                callbacks.give(metrics)
    except BaseException as error:
        _stop(supervisor, screen, ending, error)
        error.add_note(how_to_go_on(supervisor.claim.run.path))
        raise
    return ending.result()


def _stop(supervisor: Supervisor, screen: Screen, ending: "Future[Ending]", cause: BaseException) -> None:
    request: int | None = signal.SIGINT if isinstance(cause, KeyboardInterrupt) else signal.SIGTERM
    while not ending.done():
        try:
            if request:
                supervisor.stop(request)
                request = None
                if len(supervisor.asked) == 1:
                    again = " Interrupt again to stop at once." * isinstance(cause, KeyboardInterrupt)
                    screen.say(f"Stopping after this step.{again}")
            wait([ending], POLL)
            screen.refresh()
        except KeyboardInterrupt:
            request = signal.SIGINT


def _error(run: Run, ending: Ending) -> Exception:
    if ending.exit_code == 2:
        return UserError(ending.cause, ending.remedy)
    diagnosis = ending.cause or f"The run was stopped from outside, by {signal.Signals(ending.exit_code - 128).name}."
    return TrainingError(diagnosis, run.path, run.status().incidents)


def _finish_withdrawing(run: Run, has_own_data: bool) -> None:
    """The monitor has removed a run that never began, but for the files that only `fit` makes."""
    if has_own_data:
        shutil.rmtree(run.path / OWN_DATA, ignore_errors=True)
    (run.path / MARK).unlink(missing_ok=True)
    with suppress(OSError):  # it holds something of the user's
        run.path.rmdir()
