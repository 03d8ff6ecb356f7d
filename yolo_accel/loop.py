"""The training loop. Every rank runs all of it."""

from yolo_accel.evaluation.scoring import Scores
from yolo_accel.runs.ranking import LABELS, merit
from yolo_accel.runs.timing import PARTS
from yolo_accel.training.progress import Tally
from yolo_accel.training.setup import Training


def train(training: Training) -> bool:
    """Go on from `training.progress`. True if the run is complete, and False if it was asked to stop."""
    config, schedule, progress = training.config, training.schedule, training.progress
    learner, ledger, saver, watch = training.learner, training.ledger, training.saver, training.group.watch
    stopwatch = training.group.stopwatch
    batches = stopwatch.drawing(training.batches.starting_at(progress.step), "data")
    first_step = progress.step

    while progress.epoch < config.epochs and progress.stopped_early_of != config.epochs:
        end_of_epoch = (progress.epoch + 1) * schedule.steps_per_epoch
        while (step := progress.step) < min(end_of_epoch, ledger.stop_at):
            with ledger.own_work(step):
                watch.enter("data", step)
                micro_batches = training.exhibits.sampling(step, next(batches))
                watch.enter("first step" if step == first_step else "step")
                learner.accumulate(step, micro_batches)
            ledger.record(learner.update(step, training.wants_to_stop()))
            training.display.step()
            if progress.step < end_of_epoch and saver.is_due():
                ledger.settle()
                saver.save()
        ledger.settle()
        if ledger.stop_at <= end_of_epoch:
            return False

        scores = None
        if schedule.validates(progress.epoch + 1):
            watch.enter("validation", progress.step)
            with stopwatch.spending("validation"):
                training.group.copy_from_first(learner.average)  # BatchNorm's statistics differ from rank to rank
                scores = training.validator(learner.flat.state_dict(learner.average), training.wants_to_stop)
            ledger.book_time()
            if scores is None:
                return False
        end_epoch(training, scores)
    return True


def end_epoch(training: Training, scores: Scores | None) -> None:
    config, progress, tally = training.config, training.progress, training.progress.tally
    names = training.learner.loss.names
    totals = tally.losses or [0.0] * len(names)
    losses = {name: total / max(1, tally.normaliser) for name, total in zip(names, totals, strict=True)}
    figures = {"lr": training.schedule.lr(progress.step - 1), "images_per_s": round(tally.images / tally.seconds, 2)}
    if scores:
        figures |= {key: scores.summary[key] or 0.0 for key in LABELS if key in scores.summary}
    position = {"epoch": progress.epoch + 1, "step": progress.step, "elapsed_s": round(training.saver.elapsed_s, 2)}
    seconds = {part: round(tally.spent.get(part, 0.0), 3) for part in PARTS}
    progress.history.append(position | {"losses": losses} | figures | {"seconds": seconds})
    progress.tally = Tally()

    is_best = scores is not None and (progress.best_ap is None or merit(figures) > progress.best_ap)
    if is_best:
        progress.best_ap, progress.best_epoch = merit(figures), progress.epoch
    elif scores and 0 < config.patience <= progress.epoch - progress.best_epoch:
        progress.stopped_early_of = config.epochs

    training.display.epoch(progress.history[-1])
    if training.tracker:
        training.tracker.log(progress.history[-1])
    training.saver.end_epoch(is_best)
