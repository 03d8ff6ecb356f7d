"""The deadlines, on a clock that the test turns. tests/faults has the same on real processes."""

import pytest

from yolo_accel.distributed.board import Job, Outcome
from yolo_accel.distributed.judge import Judge
from yolo_accel.distributed.observer import View
from yolo_accel.distributed.restarts import History, decide


def deadlines(views_at, timeout=120, since=0, until=4000):
    """When a stall is first a fault, and when it aborts, in seconds after `since`."""
    judge, reported = Judge(), None
    for now in range(until):
        if stall := judge.stalled(views_at(now), now, timeout):
            reported = now - since if reported is None and stall.is_fault else reported
            if stall.abort:
                return reported, now - since
    return reported, None


def waiting_for_rank_1(phase, alive=True, ticks=lambda now: 0):
    return lambda now: [
        View(0, "host", phase, beats=now, waiting_in="all-reduce"),
        View(1, "host", phase, beats=now * alive, ticks=ticks(now)),
    ]


@pytest.mark.parametrize("phase", ["data", "step", "validation"])
def test_in_steady_phases_a_stall_is_reported_after_30_seconds_and_aborted_after_120(phase):
    assert deadlines(waiting_for_rank_1(phase)) == (30, 120)


@pytest.mark.parametrize("phase", ["scan", "model", "first step", "scoring", "save"])
def test_a_slow_phase_gets_half_an_hour_unless_the_rank_shows_no_life(phase):
    assert deadlines(waiting_for_rank_1(phase)) == (None, 1800)
    assert deadlines(waiting_for_rank_1(phase, ticks=lambda now: now // 20)) == (None, None)
    assert deadlines(waiting_for_rank_1(phase, alive=False)) == (30, 120)


def test_deadlines_stretch_for_steps_that_are_slow_anyway():
    assert deadlines(waiting_for_rank_1("step", ticks=lambda now: min(now, 250) // 25), since=250) == (75, 250)


def test_with_a_timeout_of_0_the_abort_never_comes():
    assert deadlines(waiting_for_rank_1("step"), timeout=0) == (30, None)


def test_a_kill_by_the_kernel_counts_as_out_of_memory_until_one_image_is_left():
    finding = Judge().ended([View(0, "host", "step", died_of="OOM")], now=0)
    decisions = [decide(finding, Job(120, 0, micro_batch=size), History(), False, True) for size in (5, 1)]
    assert [(decision.restart, decision.micro_batch) for decision in decisions] == [(True, 3), (False, None)]


def test_a_quick_validation_does_not_erase_the_pace_of_slow_steps():
    def views_at(now):
        epoch, second = divmod(now, 100)
        phase, ticks = ("validation", second) if second >= 50 else ("step" if epoch else "first step", 0)
        return [View(0, "host", phase, step=epoch, ticks=100 * epoch + ticks, beats=now)]

    assert deadlines(views_at) == (None, None)


def test_ranks_that_all_stand_at_one_place_are_not_blamed_one_by_one():
    judge = Judge()
    for now in (0, 40):
        stall = judge.stalled([View(rank, "host", "step", beats=now) for rank in range(8)], now, 120)
    assert "all at one place" in stall.finding.cause and "transport" in stall.finding.remedy


def test_restarts_for_want_of_memory_end_if_the_micro_batch_has_not_shrunk():
    finding, job = Judge().ended([View(0, "host", "step", died_of="OOM")], now=0), Job(120, 0, micro_batch=4)
    first = decide(finding, job, History(), False, True)
    assert (first.restart, decide(finding, job, first.history, False, True).restart) == (True, False)


def test_a_rank_that_nccl_has_aborted_is_not_blamed_for_the_loss_of_its_peer():
    aborted = View(0, "here", "step", died_of="SIGABRT")
    peers = [View(1, "there", "step", died_of="SIGKILL"), View(1, "there", "step", reachable=False), View(1, "there")]
    assert [Judge().ended([aborted, peer], now=0).view.rank for peer in peers] == [1, 1, 0]


def test_a_failed_rendezvous_is_not_blamed_on_a_rank_that_never_came():
    failure = Outcome("crash", "RuntimeError: no socket", in_collective=True)
    judge, views = Judge(), [View(0, "host", "rendezvous", waiting_in="the rendezvous", outcome=failure), View(1)]
    assert judge.ended(views, now=0) is None
    assert judge.ended(views, now=60).cause.startswith("Rank 0 on host raised an error")
