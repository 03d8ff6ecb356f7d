"""Silence becomes a named cause, and slowness does not."""

import os
import re
import shutil
import signal
import time

import psutil
import pytest

from tests.harness.jobs import Fault, incidents_of, result_of, status_of, wait_for

TIMEOUT = 6
IMPATIENT = ("--stall-timeout", TIMEOUT)
SLACK = 4  # seconds, for a loaded machine
LATE_READ = "__import__('threading').Timer(0.2, watch.reading('late.png')(int)).start(); hold_the_gil()"


@pytest.mark.parametrize(
    ("code", "rank", "words"),
    [
        ("die(signal.SIGSTOP)", 0, "SIGSTOP"),
        pytest.param("die(signal.SIGSTOP)", 1, "SIGSTOP", marks=pytest.mark.slow),
        ("hold_the_gil()", 1, "in hold_the_gil"),
        pytest.param(LATE_READ, 1, "in hold_the_gil", id="a worker ends its read meanwhile"),
        pytest.param("__import__('re').match('(a*)*b', 'a' * 99)", 0, "in match", marks=pytest.mark.slow),
    ],
)
def test_a_frozen_rank_is_named_and_the_run_restarts(train, run, undisturbed, code, rank, words):
    job = train("--processes", 2, *IMPATIENT, faults=[Fault(code, rank, step=6)]).finish()
    (incident,) = incidents_of(run)
    assert [incident[key] for key in ("kind", "rank", "phase", "step")] == ["stall", rank, "step", 6]
    assert words in incident["message"]
    assert f"The others: rank {1 - rank} waiting in all-reduce" in incident["message"]
    assert job.said("Restarting") - job.fired(rank=rank)[1] < TIMEOUT + SLACK
    assert result_of(run) == result_of(undisturbed(2))


@pytest.mark.slow
def test_by_default_a_frozen_rank_is_named_within_35_seconds(train, run, undisturbed):
    job = train("--processes", 2, faults=[Fault("die(signal.SIGSTOP)", 1, step=6)])
    pid, frozen = job.fired(rank=1)
    assert 25 < job.said("Rank 1 on") - frozen < 35
    os.kill(pid, signal.SIGCONT)
    job.finish()
    assert status_of(run)["restarts"] == 0
    assert result_of(run) == result_of(undisturbed(2))


def test_a_rank_that_adds_a_collective_is_named_with_every_count(train, run, undisturbed):
    extra = "import torch; the('Group').copy_from_first(torch.zeros(1))"
    train("--processes", 3, *IMPATIENT, faults=[Fault(extra, 2, step=6)]).finish()
    message = incidents_of(run)[0]["message"]
    assert message.startswith("Rank 2 on")
    assert "ranks 0, 1 waiting in all-reduce (phase: step, step 6, collectives: " in message
    assert result_of(run) == result_of(undisturbed(3))


def test_a_rank_that_skips_a_collective_trains_on_nothing_wrong(train, run, undisturbed):
    skip_once = "(lambda group: setattr(group, 'sum', lambda _: delattr(group, 'sum')))(the('Group'))"
    train("--processes", 2, *IMPATIENT, faults=[Fault(skip_once, 1, step=6)]).finish()
    (incident,) = incidents_of(run)
    assert incident["rank"] == 1
    assert "out of step" in incident["message"]
    own, other = map(int, re.findall(r"collectives: (\d+)", incident["message"]))
    assert own == other - 1
    assert result_of(run) == result_of(undisturbed(2))


def test_a_worker_blocked_on_a_file_is_named_with_the_file(train, run, tiny_data, tmp_path, undisturbed):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    image = data / "images/train/07.png"
    block = f"os.rename('{image}', folder / 'kept'); os.mkfifo('{image}')"
    job = train("--data", data, "--cache", "none", *IMPATIENT, faults=[Fault(block, step=3)])
    assert job.said(f"worker loader_0 was reading {image}") - job.fired()[1] < TIMEOUT + SLACK
    (job.folder / "kept").replace(image)
    job.finish()
    assert [(incident["kind"], incident["phase"]) for incident in incidents_of(run)] == [("stall", "data")]
    assert result_of(run) == result_of(undisturbed(1))


def test_slow_phases_raise_no_alarm(train, run, undisturbed):
    """Each lasts longer than the timeout. Validation advances; the others cannot show that they do."""
    wait = "time.sleep(2.5)"
    slow_batches = (
        "d = the('Detections'); load = d._load; d._load = lambda batch, load=load: time.sleep(0.5) or load(batch)"
    )
    faults = [
        *(Fault(wait, 0, phase) for phase in ("scan", "model", "step", "scoring")),
        Fault(wait, 0, "save", 7),
        Fault(slow_batches, None, "validation", 20),
    ]
    job = train("--processes", 2, "--stall-timeout", 2, "--micro-batch", 3, faults=faults).finish()
    assert "Still waiting for rank 0 (phase: save)" in job.output
    assert not incidents_of(run, "stall")
    assert result_of(run) == result_of(undisturbed(2))


@pytest.mark.parametrize("whom", ["the launcher", "every process"])
def test_a_suspended_job_raises_no_alarm(train, run, undisturbed, whom):
    job = train("--processes", 2, *IMPATIENT, faults=[Fault("pause()", None, step=6)])
    rank = psutil.Process(job.fired()[0])
    send = job.signal_all if whom == "every process" else job.process.send_signal
    send(signal.SIGSTOP)
    wait_for(lambda: rank.status() == psutil.STATUS_STOPPED, 5)
    job.release()
    time.sleep(TIMEOUT + 1)
    send(signal.SIGCONT)
    job.finish()
    assert not incidents_of(run)
    assert result_of(run) == result_of(undisturbed(2))


def test_a_slow_rank_is_named_as_a_straggler_and_left_alive(train, run, undisturbed):
    train("--processes", 2, faults=[Fault("time.sleep(0.5)", 1, once=False)]).finish()
    assert [(incident["kind"], incident["rank"]) for incident in incidents_of(run)] == [("straggler", 1)]
    assert status_of(run)["restarts"] == 0
    assert result_of(run) == result_of(undisturbed(2))


def test_a_slow_drive_raises_no_alarm(train, run):
    """Filling the first mosaics takes longer than the timeout, but no one image does."""
    slow_reads = "import cv2; cv2.imdecode = lambda *args, decode=cv2.imdecode: time.sleep(0.12) or decode(*args)"
    options = ("--cache", "none", "--stall-timeout", 4, "--epochs", 1, "--close-mosaic", 0)
    train(*options, faults=[Fault(slow_reads, phase="preflight")]).finish()
    assert not incidents_of(run)


def test_setting_the_clock_ends_nothing(train, run):
    a_minute_on = (
        "import psutil; psutil._psplatform.boot_time = lambda boot=psutil.boot_time(): boot + 60; time.sleep(1)"
    )
    train(faults=[Fault(a_minute_on, step=3)]).finish()
    assert not incidents_of(run)
