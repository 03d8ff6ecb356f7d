"""The words for what has happened: the culprit first, then those that only waited, then the remedy."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from yolo_accel.distributed.observer import KILLED, OUT_OF_MEMORY, View
from yolo_accel.runs.status import Incident
from yolo_accel.terminal import duration

_NETWORK_REMEDY = "Check that the host is up and that its launcher is running, then the network between the nodes."


class Finding(Struct, frozen=True):
    kind: str  # finished, interrupted, mistake, or a kind of incident
    view: View  # the rank that it is about
    cause: str
    stack: str = ""
    others: str = ""
    remedy: str = ""
    can_heal: bool = True  # whether a restart might help
    signature: str = ""  # set for a fault of the code, which is no accident if it comes twice

    @property
    def text(self) -> str:
        return "\n".join(part for part in (self.cause, self.stack, self.others, self.remedy) if part)

    @property
    def incident(self) -> Incident:
        return Incident(self.kind, self.view.rank, self.view.phase or "start-up", self.view.step, self.text)


def of_outcome(view: View, views: Sequence[View]) -> Finding:
    outcome = view.outcome
    assert outcome is not None
    if outcome.kind not in ("crash", "out_of_memory"):
        return Finding(outcome.kind, view, outcome.message, remedy=outcome.remedy, can_heal=False)
    is_crash = outcome.kind == "crash"
    cause = f"{_who(view)} {'raised an error' if is_crash else 'ran out of memory'} {_where(view)}: {outcome.message}"
    remedy = "If the stack does not point at your data or settings, please report it." if is_crash else ""
    signature = f"{view.step} {outcome.stack}" if is_crash else ""
    return Finding(outcome.kind, view, cause, outcome.stack, _others([view], views), remedy, signature=signature)


def of_death(view: View, views: Sequence[View]) -> Finding:
    others = _others([view], views)
    if view.died_of == OUT_OF_MEMORY:
        cause = f"{_who(view)} was killed by the kernel (SIGKILL) for want of memory {_where(view)}."
        return Finding("out_of_memory", view, cause, view.stack, others)
    if view.died_of == KILLED and all(other.stop_signal for other in views if other.host):
        return of_stop(view, f"{_who(view)} was killed {_where(view)}, before it could save.")
    if view.died_of == KILLED:
        cause = f"{_who(view)} was killed by SIGKILL {_where(view)}."
        remedy = "Look in the scheduler's log and `dmesg`. A library that calls exit() would look the same."
        return Finding("crash", view, cause, view.stack, others, remedy)
    cause = f"{_who(view)} crashed with {view.died_of} {_where(view)}{_reading(view)}."
    remedy = "Native code has failed. Run `yolo-accel doctor`; the rank's log has the stack of every thread."
    return Finding("crash", view, cause, view.stack, others, remedy, signature=f"{view.step} {view.stack}")


def of_late_death(view: View) -> Finding:
    cause = f"{_who(view)} crashed with {view.died_of} during shutdown. The results were already saved, and are whole."
    return Finding("crash", view, cause, view.stack)


def of_stop(view: View, cause: str) -> Finding:
    return Finding("interrupted", view, cause, can_heal=False)


def of_frozen(frozen: Sequence[View], views: Sequence[View], seconds: float) -> Finding:
    view = frozen[0]
    how = " The process is stopped (SIGSTOP)." if view.stopped else ""
    cause = f"{_who(view)} has shown no life for {duration(seconds)} {_where(view)}.{how}"
    remedy = "Look for what suspended it: a debugger, the scheduler, or a host that is swapping."
    return Finding("stall", view, cause, view.stack, _others([view], views), remedy)


def of_stuck(working: Sequence[View], views: Sequence[View], seconds: float) -> Finding:
    view = min(working, key=lambda view: (not view.reading, view.collectives, view.ticks))
    if len(working) > 1 and not view.reading and len({(*_position(one), one.phase) for one in views}) == 1:
        # Shared BatchNorm's collectives, and waits for a GPU, are not among those that we count.
        cause = f"No rank has made progress for {duration(seconds)}, all at one place {_where(view)}. Rank {view.rank}:"
        remedy = "Suspect what they share: the device, the transport or a mount. Run `yolo-accel doctor` on each node."
        return Finding("stall", view, cause, view.stack, _others([], views), remedy)
    cause = f"{_who(view)} has made no progress for {duration(seconds)} {_where(view)}{_reading(view)}."
    remedy = (
        "Check that file, and the disk or mount that it is on."
        if view.reading
        else "The stack shows where it is stuck. If that is honest work, raise --stall-timeout."
    )
    return Finding("stall", view, cause, view.stack, _others([view], views), remedy)


def of_deadlock(views: Sequence[View], seconds: float) -> Finding:
    """Every rank waits in a collective."""
    if len({_position(view) for view in views}) > 1:
        return _out_of_step("stall", views, f"Every rank has waited for {duration(seconds)}.")
    view = views[0]
    cause = f"Every rank has waited for {duration(seconds)} in the same collective, {view.waiting_in}, {_where(view)}."
    remedy = "All ranks arrived, so the fault is in the device or the transport. Run `yolo-accel doctor` on each node."
    return Finding("stall", view, cause, view.stack, _others([], views), remedy)


def of_broken_collective(view: View, views: Sequence[View]) -> Finding:
    assert view.outcome is not None
    if not all(other.host for other in views):  # a rank that was never heard from cannot be out of step
        return of_outcome(view, views)
    if len({_position(other) for other in views}) > 1:
        return _out_of_step("crash", views, view.outcome.message)
    cause = (
        f"A collective failed with every rank alive. {_who(view)} saw it first, {_where(view)}: {view.outcome.message}"
    )
    return Finding(
        "crash", view, cause, view.outcome.stack, _others([], views), "Run `yolo-accel doctor` on each node."
    )


def of_absence(missing: Sequence[View], views: Sequence[View], seconds: float) -> Finding:
    cause = f"{_ranks(missing).capitalize()} of {len(views)} never joined, in {duration(seconds)} of waiting."
    remedy = "Start every rank that WORLD_SIZE declares, and check that each can reach MASTER_ADDR and MASTER_PORT."
    return Finding("stall", missing[0], cause, "", _others(missing, views), remedy, can_heal=False)


def of_lost_node(lost: Sequence[View], views: Sequence[View]) -> Finding:
    view = lost[0]
    node = [other for other in lost if other.host == view.host]
    cause = f"The node {view.host} ({_ranks(node)}) is gone or cut off. It was last heard from {_where(view)}."
    return Finding("crash", view, cause, "", _others(node, views), _NETWORK_REMEDY)


def of_straggler(view: View, ratio: float) -> Finding:
    cause = f"{_who(view)} is a straggler: an image takes it {ratio:.1f} times as long as the others, who wait for it."
    return Finding("straggler", view, cause, remedy="Look for another job on its device or cores, or a slow disk.")


def _out_of_step(kind: str, views: Sequence[View], detail: str) -> Finding:
    places = Counter(map(_position, views))
    view = min(views, key=lambda view: (places[_position(view)], view.collectives - view.step, -view.rank))
    cause = f"{_who(view)} is out of step with the others {_where(view)}. {detail}"
    remedy = "A rank has skipped or added a collective. Look for code that runs on some ranks only."
    return Finding(kind, view, cause, view.stack, _others([view], views), remedy)


def _position(view: View) -> tuple[int, int, str]:
    return view.step, view.collectives, view.waiting_in


def _who(view: View) -> str:
    return f"Rank {view.rank} on {view.host}"


def _where(view: View) -> str:
    return f"(phase: {view.phase}, step {view.step}, collectives: {view.collectives})"


def _reading(view: View) -> str:
    return "".join(f"; {line}" for line in view.reading[:4])


def _ranks(views: Sequence[View]) -> str:
    return f"rank{'s' * (len(views) > 1)} {', '.join(str(view.rank) for view in views)}"


def _others(culprits: Sequence[View], views: Sequence[View]) -> str:
    """One line, with ranks that stand at the same place taken together."""
    groups: dict[str, list[View]] = {}
    for view in views:
        if view.host and view not in culprits:
            doing = f"waiting in {view.waiting_in}" if view.waiting_in else "at work"
            groups.setdefault(f"{doing} {_where(view)}", []).append(view)
    places = "; ".join(f"{_ranks(group)} {place}" for place, group in groups.items())
    return places and f"{'The others' if culprits else 'Positions'}: {places}."
