"""The life of one rank, whatever has launched it."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from yolo_accel.config import validated
from yolo_accel.distributed.board import Job, Outcome
from yolo_accel.distributed.launch import overrule_accelerate, refuse_unworkable
from yolo_accel.distributed.machine import select_devices
from yolo_accel.distributed.watch import Watch
from yolo_accel.imports import heavy_imports
from yolo_accel.runs.claim import Claim, claim_run
from yolo_accel.runs.ranking import described
from yolo_accel.terminal import duration, quoted

if TYPE_CHECKING:
    from yolo_accel.training.setup import Training


def run_rank(given: Mapping[str, Any], resume: bool, watch: Watch) -> Outcome:
    config = asked = validated(given)
    refuse_unworkable(watch.launch, config.processes)
    earlier = watch.board.launch.read("job", Job)
    claim = _claim(given, resume, earlier, watch) if watch.launch.rank == 0 else None
    if claim:
        config = claim.config
        watch.describe(Job.of(claim))
    elif earlier is None and watch.launch.first_here:
        watch.describe(Job(config.stall_timeout, config.max_restarts))
    if watch.launch.kind != "supervised":  # the supervisor has selected them
        select_devices((config if watch.launch.ranks == 1 else asked).devices)  # only rank 0 knows the recorded ones
    overrule_accelerate()

    # Only now: importing torch takes seconds, and most mistakes have been found without it.
    with heavy_imports():
        from yolo_accel.loop import train
        from yolo_accel.training.setup import set_up

    logging.getLogger("timm").setLevel(logging.ERROR)  # it warns of the classifier that a backbone leaves out
    training = set_up(given, claim, watch)
    is_complete = train(training)
    training.display.bar.close()
    watch.enter("save", training.progress.step)
    training.saver.save_last()
    training.exhibits.finish()
    training.group.gather(None)  # no rank says that the run is over before its results are on disk
    if is_complete:
        return Outcome("finished", _results(training))
    reason = "as asked" if watch.asked_to_stop or config.time_limit is None else "at the time limit"
    return Outcome(
        "interrupted", f"Stopped {reason}, and saved step {training.progress.step} of {training.schedule.total_steps}."
    )


def _claim(given: Mapping[str, Any], resume: bool, earlier: Job | None, watch: Watch) -> Claim:
    """The supervisor, or an earlier attempt, may have claimed the run already."""
    if earlier is None or earlier.folder is None:
        return claim_run(given, resume, watch.launch.launcher)
    # Once config.yaml is settled it has the last word: the monitor may have halved the micro-batch there.
    options = {"time_limit": given.get("time_limit")} if earlier.settled else dict(given)
    claim = claim_run(options | {"out": earlier.folder}, True, watch.launch.launcher)
    return replace(claim, is_new=earlier.is_new, is_settled=earlier.settled)


def _results(training: "Training") -> str:
    progress, config, run = training.progress, training.config, training.run
    early = f", early: AP has not improved for {config.patience} epochs" if progress.epoch < config.epochs else ""
    best = progress.history[progress.best_epoch - 1]
    lines = [
        f"Finished {progress.epoch} epochs in {duration(training.saver.elapsed_s)}{early}.",
        f"Best: {', '.join(described(best))}, after epoch {best['epoch']}",
        f"Weights: {run.weights('best')}",
        f"Report: {run.report}",
        f"Scores by class: yolo-accel val {quoted(run.path)} --data {quoted(str(config.data))}",
    ]
    if config.data == "demo":
        lines.append("Next, try your own data: yolo-accel check DATA, then yolo-accel train --data DATA")
    return "\n".join(lines)
