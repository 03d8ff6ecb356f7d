"""A rank that dies is named first, the run restarts, and it ends as if nothing had happened."""

import json
import signal

import pytest

from tests.harness.jobs import CLI, TORCHRUN, Fault, incidents_of, result_of, status_of, wait_for

KILL, SEGFAULT, RAISE = "die(signal.SIGKILL)", "ctypes.string_at(0)", "raise ValueError('out of the blue')"
WORDS = {KILL: "SIGKILL", SEGFAULT: "SIGSEGV", RAISE: "ValueError: out of the blue"}
PLACES = {
    "start-up": (1, "scan", None),
    "step": (1, "step", 6),
    "validation": (1, "validation", 8),
    "save": (0, "save", 10),
}
QUICK = {(KILL, "step"), (SEGFAULT, "validation"), (RAISE, "start-up"), (KILL, "save")}


@pytest.mark.parametrize(
    ("code", "place"),
    [
        pytest.param(
            code, place, id=f"{WORDS[code][:7]}-{place}", marks=() if (code, place) in QUICK else pytest.mark.slow
        )
        for code in WORDS
        for place in PLACES
    ],
)
def test_a_crash_is_named_and_healed(train, run, undisturbed, code, place):
    rank, phase, step = PLACES[place]
    job = train("--processes", 2, faults=[Fault(code, rank, phase, step)]).finish()

    (incident,) = incidents_of(run)
    assert [incident[key] for key in ("kind", "rank", "phase", "step")] == ["crash", rank, phase, step or 0]
    assert incident["message"].startswith(f"Rank {rank} on ")
    assert job.output.count(WORDS[code]) == 1
    assert f"The others: rank {1 - rank}" in job.output
    assert "Traceback" not in job.output
    assert job.said(WORDS[code]) - job.fired(rank=rank)[1] < 10
    assert status_of(run)["restarts"] == 1
    assert result_of(run) == result_of(undisturbed(2))


def test_one_process_is_restarted_too(train, run, undisturbed):
    job = train(faults=[Fault(SEGFAULT, step=6)]).finish()
    assert "in string_at" in job.output
    assert "in string_at" in (run / "logs/rank-0.log").read_text()
    assert result_of(run) == result_of(undisturbed(1))


def test_a_forked_child_neither_hides_a_death_nor_survives_it(train, run, undisturbed):
    fork_and_die = f"os.fork() or time.sleep(1000); {KILL}"
    job = train("--processes", 2, faults=[Fault(fork_and_die, 1, step=6)]).finish()
    assert job.said("Rank 1 on") - job.fired(rank=1)[1] < 10
    assert result_of(run) == result_of(undisturbed(2))


def test_a_loader_worker_that_crashes_is_named_with_its_file(train, run, undisturbed):
    crash_in_decoder = "import cv2; cv2.imdecode = lambda *_: ctypes.string_at(0)"
    train("--cache", "none", faults=[Fault(crash_in_decoder, step=0)]).finish()
    (incident,) = incidents_of(run)
    assert "SIGSEGV" in incident["message"]
    assert "worker loader_0 was reading" in incident["message"]
    assert "/images/train/" in incident["message"]
    assert result_of(run) == result_of(undisturbed(1))


def test_a_fault_that_repeats_ends_the_run_and_is_shown_once(train, run):
    job = train(faults=[Fault(RAISE, step=6, once=False)]).finish(1)
    assert job.output.count("out of the blue") == 1
    assert "The same fault came again at step 6" in job.output
    assert f"yolo-accel resume {run}" in job.output
    assert (status_of(run)["state"], status_of(run)["restarts"]) == ("failed", 1)


def test_a_fault_that_repeats_also_ends_the_restarts_of_torchrun(train, run, tmp_path):
    launcher = [*TORCHRUN, "--standalone", "--nproc-per-node", 2, "--max-restarts", 6, "--log-dir", tmp_path / "logs"]
    job = train(under=launcher, faults=[Fault(RAISE, 1, step=6, once=False)]).finish(1)
    assert job.output.count("out of the blue") == 1
    assert (status_of(run)["state"], status_of(run)["restarts"]) == ("failed", 1)
    (error_file,) = (tmp_path / "logs").glob("*/attempt_0/1/error.json")
    assert json.loads(error_file.read_text())["message"]["message"] == incidents_of(run)[0]["message"]


def test_restarts_without_progress_are_limited_and_progress_renews_them(train, start, run, undisturbed):
    faults = [Fault(KILL, step=2), Fault(KILL, step=5), Fault(KILL, step=9, once=False)]
    job = train("--max-restarts", 1, faults=faults).finish(1)
    assert "Giving up after 1 restarts with no progress" in job.output
    assert [incident["step"] for incident in incidents_of(run)] == [2, 5, 9, 9]
    start(*CLI, "resume", run).finish()
    assert result_of(run) == result_of(undisturbed(1))


@pytest.mark.parametrize("step", [0, pytest.param(9, marks=pytest.mark.slow)])
def test_out_of_memory_halves_the_micro_batch_at_no_cost_in_restarts(train, run, step):
    exhaust = "import torch\nif the('Training').config.micro_batch > 1: torch.empty(2**58)"
    options = ("--processes", 2, "--max-restarts", 0, "--micro-batch", 3)
    job = train(*options, faults=[Fault(exhaust, 1, step=step, once=False)]).finish()
    assert [(i["kind"], i["rank"], i["step"]) for i in incidents_of(run)] == [("out_of_memory", 1, step)] * 2
    assert "The micro-batch is now 2, down from 3" in job.output
    assert {"micro_batch: 1", "batch_size: 5"} <= set((run / "config.yaml").read_text().splitlines())
    assert (status_of(run)["state"], status_of(run)["step"]) == ("finished", 20)


def test_a_killed_monitor_is_replaced(train, run, undisturbed):
    job = train(faults=[Fault("pause()", step=3), Fault(KILL, step=9)])
    job.fired()
    (monitor,) = [process for process in job.processes() if "yolo_accel.distributed.monitor" in process.cmdline()]
    monitor.send_signal(signal.SIGKILL)
    wait_for(lambda: any(p != monitor and "yolo_accel.distributed.monitor" in p.cmdline() for p in job.processes()))
    job.release()
    job.finish()
    assert [incident["step"] for incident in incidents_of(run)] == [9]
    assert result_of(run) == result_of(undisturbed(1))


@pytest.mark.slow
def test_a_monitor_that_cannot_work_ends_the_attempt_and_the_run_goes_on(train, run, undisturbed):
    unreadable_note = "watch.board.attempt.post('incidents-0', 5); pause()"
    job = train(faults=[Fault(unreadable_note, step=6)]).finish()
    assert (job.output.count("ValidationError"), job.output.count("The watchdog keeps failing")) == (3, 1)
    assert result_of(run) == result_of(undisturbed(1))
