"""Signals, limits and exits: the step is saved, and nothing is left behind."""

import json
import os
import signal
import time

import pytest

from tests.harness.jobs import (
    ACCELERATE,
    CLI,
    TORCHRUN,
    Fault,
    incidents_of,
    metrics_of,
    result_of,
    status_of,
    wait_for,
)

LAUNCHERS = {
    "ours": (None, 1),
    "ours on two": (None, 2),
    "accelerate": (ACCELERATE, 1),
    "torchrun": ([*TORCHRUN, "--standalone", "--nproc-per-node", 2], 2),
}
RARELY = ("--save-every-steps", 1000)
UNTIL_SIGNALLED = "while not watch.asked_to_stop: time.sleep(0.01)"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("launcher", "number", "to_group"),
    [
        ("ours on two", signal.SIGINT, True),
        ("accelerate", signal.SIGTERM, False),
        ("torchrun", signal.SIGTERM, False),
        slow("ours", signal.SIGTERM, False),
        slow("accelerate", signal.SIGINT, True),
        slow("torchrun", signal.SIGINT, True),
    ],
)
def test_a_signal_saves_the_current_step(train, start, run, undisturbed, launcher, number, to_group):
    under, ranks = LAUNCHERS[launcher]
    job = train("--processes", ranks, *RARELY, under=under, faults=[Fault(UNTIL_SIGNALLED, step=6)])
    job.fired()
    sent = time.time()
    (os.killpg if to_group else os.kill)(job.process.pid, number)
    job.finish(1 if launcher == "torchrun" else 128 + number)
    assert job.said(f"To go on: yolo-accel resume {run}") - sent < 5
    assert max((run / "checkpoints").iterdir()).name == "step-00000007"
    assert [status_of(run)[key] for key in ("state", "step", "incidents")] == ["interrupted", 7, []]
    start(*CLI, "resume", run).finish()
    assert result_of(run) == result_of(undisturbed(ranks))


def test_a_signal_to_every_process_in_validation_loses_nothing(train, start, run, undisturbed):
    job = train(*RARELY, faults=[Fault(UNTIL_SIGNALLED, phase="validation", step=8)])
    job.fired()
    job.signal_all(signal.SIGTERM)
    job.finish(143)
    assert (status_of(run)["step"], len(metrics_of(run))) == (8, 1)
    start(*CLI, "resume", run).finish()
    assert result_of(run) == result_of(undisturbed(1))


def test_a_second_ctrl_c_stops_at_once(train, run):
    job = train(faults=[Fault("hold_the_gil()", step=6)])
    job.fired()
    job.process.send_signal(signal.SIGINT)
    job.said("Ctrl-C again")
    sent = time.time()
    job.process.send_signal(signal.SIGINT)
    assert job.finish(130).ended - sent < 4
    assert status_of(run)["state"] == "interrupted"


def test_ctrl_c_in_start_up_does_not_wait_for_it(train, start, run, undisturbed):
    job = train(faults=[Fault("pause()", phase="scan")])
    job.fired()
    job.process.send_signal(signal.SIGINT)
    assert "Stopped before training began" in job.finish(130).output
    start(*CLI, "resume", run).finish()
    assert result_of(run) == result_of(undisturbed(1))


@pytest.mark.parametrize("launcher", ["ours on two", "accelerate", slow("ours"), "torchrun"])
def test_a_killed_launcher_leaves_no_orphan_and_the_run_is_free_at_once(train, start, run, undisturbed, launcher):
    under, ranks = LAUNCHERS[launcher]
    job = train("--processes", ranks, under=under, faults=[Fault("hold_the_gil()", step=6)])
    job.fired()
    job.process.kill()
    resumed = start(*CLI, "resume", run)
    job.require_no_leftovers()
    resumed.finish()
    assert result_of(run) == result_of(undisturbed(ranks))


@pytest.mark.parametrize(
    ("launcher", "state"), [("ours on two", "finished"), ("accelerate", "finished"), ("torchrun", "interrupted")]
)
def test_a_hang_up_under_nohup(start, tiny_options, run, launcher, state):
    under, ranks = LAUNCHERS[launcher]
    program = [*under, "-m", "yolo_accel.train"] if under else [*CLI, "train"]
    job = start("nohup", *program, *tiny_options, "--processes", ranks, "--out", run, faults=[Fault("pause()", step=6)])
    job.fired()
    os.killpg(job.process.pid, signal.SIGHUP)
    time.sleep(1)
    job.release()
    job.finish(1 if launcher == "torchrun" else 0)
    assert [status_of(run)[key] for key in ("state", "step")] == [state, 20 if state == "finished" else 7]


def test_a_time_limit_is_one_decision_for_all_ranks(train, start, run, undisturbed):
    """Only rank 1's clock passes the limit."""
    an_hour_later = "import time; time.time = lambda now=time.time: now() + 3600"
    job = train("--processes", 2, "--time-limit", 1800, faults=[Fault(an_hour_later, 1, step=6)]).finish()
    assert "Stopped at the time limit, and saved step 7 of 20" in job.output
    assert status_of(run)["state"] == "interrupted"
    start(*CLI, "resume", run).finish()
    assert result_of(run) == result_of(undisturbed(2))


def test_a_time_limit_ends_a_long_run(train, run):
    began = time.time()
    job = train("--epochs", 100_000, "--time-limit", 12).finish()
    assert 11 < job.ended - began < 25
    assert status_of(run)["state"] == "interrupted"


def test_status_tells_a_live_run_from_a_killed_one(train, start, run):
    job = train(faults=[Fault("time.sleep(0.3)", once=False), Fault("pause()", step=10)])
    job.fired(1)
    wait_for(lambda: status_of(run)["step"] == 10)
    live = start(*CLI, "status", run).finish().output
    assert f"running, as process {job.process.pid}" in live
    assert "2 of 5 epochs done, step 10 of 20, about" in live
    job.kill()
    killed = start(*CLI, "status", run).finish().output
    assert f"{run}: killed" in killed
    assert f"To go on: yolo-accel resume {run}" in killed
    assert json.loads(start(*CLI, "status", run, "--json").finish().output)["state"] == "killed"


def test_a_run_holds_no_semaphore_for_a_kill_to_leave_behind(train):
    job = train(faults=[Fault("pause()", step=10)])
    job.fired()
    mapped = [region.path for process in job.processes() for region in process.memory_maps()]
    job.kill()
    assert any("libtorch" in path for path in mapped)
    assert not [path for path in mapped if path.startswith("/dev/shm/sem.")]


@pytest.mark.parametrize("name", ["Raises", "BlocksInFinish", slow("Prompts"), slow("LeavesAThread")])
def test_a_bad_tracker_costs_at_most_one_warning(train, run, undisturbed, name):
    job = train("--tracker", f"tests.harness.trackers:{name}").finish()
    warnings = 0 if name == "LeavesAThread" else 1
    assert job.output.count("Warning") == len(incidents_of(run, "tracker")) == warnings
    assert job.ended - job.said("Finished") < 5
    assert result_of(run) == result_of(undisturbed(1))


def test_a_good_tracker_gets_every_epoch(train, run):
    train("--tracker", "tests.harness.trackers:Writes").finish()
    assert (run / "logs/tracked").read_text().split() == [
        *(f"{m['step']}:{m['ap']}" for m in metrics_of(run)),
        "finished",
    ]
