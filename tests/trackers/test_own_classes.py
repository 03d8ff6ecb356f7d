"""`--tracker module:Class`. tests/faults/test_stops.py has those that raise or block."""

import os
import signal

import pytest

from tests.harness.jobs import CLI, Fault, incidents_of, metrics_of
from yolo_accel.config import validated
from yolo_accel.errors import UserError
from yolo_accel.terminal import without_secrets
from yolo_accel.trackers.messages import Epoch


def named(*classes):
    return "--tracker", ",".join(f"tests.harness.trackers:{name}" for name in classes)


def test_a_slow_tracker_gets_its_last_values_and_one_that_crashes_harms_nothing(train, run):
    job = train(*named("Slow", "Crashes"), env={"SOME_TOKEN": "marker-token"}).finish()
    assert (run / "logs/tracked").read_text().split() == [
        *(f"{epoch['step']}:{epoch['ap']}" for epoch in metrics_of(run)),
        "finished",
    ]
    (incident,) = incidents_of(run)
    assert "Crashes is left behind (its process has ended with status -11)" in incident["message"]
    assert "signing in with ***" in job.output


@pytest.mark.slow
def test_a_resumed_run_gives_a_class_what_it_has_not_had(train, start, run):
    job = train(*named("Prints"), "--save-every-steps", 0, faults=[Fault("pause()", step=13)])
    job.fired(), job.said("got step 8"), job.said("got step 12")
    job.kill()
    resumed = start(*CLI, "resume", run).finish().output
    assert "epoch 1/5" in resumed
    assert [line for line in resumed.splitlines() if line.startswith("got")] == ["got step 16", "got step 20"]


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["launcher", "rank"])
def test_a_tracker_and_its_service_end_with_the_run(train, victim):
    job = train(*named("StartsAService"), "--max-restarts", 0, faults=[Fault("pause()", step=5)])
    rank, _ = job.fired()
    job.said("service started")
    os.kill(rank if victim == "rank" else job.process.pid, signal.SIGKILL)
    job.finish(1 if victim == "rank" else -signal.SIGKILL)


@pytest.mark.slow
def test_ctrl_c_cuts_short_the_wait_for_a_tracker(train, run):
    job = train(*named("Slow"), "--epochs", 20, faults=[Fault("pass", phase="shutdown")])
    _, since = job.fired()
    job.process.send_signal(signal.SIGINT)
    assert job.finish().ended - since < 4
    assert len(incidents_of(run, "tracker")) == 1


def test_nested_entries_are_flattened_and_only_numbers_are_sent():
    record = {"epoch": 1, "step": 4, "elapsed_s": 2.0, "losses": {"box": 0.5}, "seconds": {"data": 0.1}, "ap": None}
    assert Epoch.of(record | {"lr": float("nan")}) == Epoch(4, 2.0, {"epoch": 1, "box_loss": 0.5, "seconds/data": 0.1})


@pytest.mark.parametrize("tracker", ["tensorbord", "wandb,", "a:b:c"])
def test_a_misspelt_tracker_is_refused(tracker):
    with pytest.raises(UserError, match="Give tensorboard, wandb, mlflow"):
        validated({"tracker": tracker})


def test_secrets_are_hidden_and_switches_are_not(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "marker-token")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "disabled")
    text = "marker-token is disabled at postgresql://me:p@s/s@127.0.0.1/db"
    assert without_secrets(text) == "*** is disabled at postgresql://***@127.0.0.1/db"


def test_a_secret_in_an_address_s_query_is_hidden(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql://127.0.0.1/db?user=me&password=marker%21word")
    text = "marker!word fails at postgresql://127.0.0.1/db?password=abc&user=me and http://127.0.0.1/r?apiKey=abc"
    assert without_secrets(text) == text.replace("marker!word", "***").replace("abc", "***")
