"""The public bug reports that started this project."""

import os
import pty

import pytest

from tests.harness import tiny
from tests.harness.jobs import TORCHRUN, Fault, incidents_of, metrics_of, result_of, status_of

TWO = [*TORCHRUN, "--standalone", "--nproc-per-node", 2]


def test_r1_a_tracker_that_prompts_at_a_terminal_holds_up_nothing(train, run):
    """yolov5#5160"""
    controller, terminal = pty.openpty()
    job = train("--tracker", "tests.harness.trackers:Prompts", under=TWO, stdin=terminal).finish()
    os.close(controller), os.close(terminal)
    assert job.output.count("Warning: the tracker") == 1
    assert job.ended - job.said("epoch 5/5") < 10
    assert status_of(run)["state"] == "finished"


def test_r1_a_missing_data_yaml_is_said_once(train, run):
    job = train("--data", "nowhere/data.yaml", under=[*TWO, "--max-restarts", 3]).finish(1)
    assert job.output.count("There is no data at") == 1
    assert job.output.index("There is no data at") < job.output.index("ChildFailedError")
    assert not run.exists()


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (
            Fault("import torch; torch.distributed.all_reduce = lambda _: time.sleep(1000)", None, "preflight"),
            "transport",
        ),
        (Fault("time.sleep(1000)", 1, "data", 0), "Rank 1 on"),
    ],
    ids=["transport", "loader"],
)
def test_r2_a_hang_at_batch_0_tells_the_transport_from_the_loader(train, run, fault, words):
    """yolov5#7336"""
    job = train("--sync-bn", "--stall-timeout", 4, under=TWO, faults=[fault]).finish(1)
    (incident,) = incidents_of(run)
    assert (incident["kind"], incident["phase"], incident["step"]) == ("stall", fault.phase, 0)
    assert words in incident["message"]
    assert 'File "' in incident["message"]
    assert "--sync-bn is skipped on the CPU" in job.output


def test_r3_a_last_batch_with_fewer_images_than_ranks(train, run):
    """yolov3#499: 18 images in batches of 16 leave 2, and one of three ranks has none."""
    train("--processes", 3, "--batch-size", 16, "--epochs", 3).finish()
    assert [line["step"] for line in metrics_of(run)] == [2, 4, 6]
    assert not incidents_of(run)


def test_r5_a_crash_after_training_is_reported_as_such(train, run, undisturbed):
    job = train("--processes", 2, faults=[Fault("ctypes.string_at(0)", 0, "shutdown")]).finish()
    assert "SIGSEGV during shutdown. The results were already saved" in job.output
    assert [status_of(run)[key] for key in ("state", "restarts")] == ["finished", 0]
    assert [incident["phase"] for incident in incidents_of(run)] == ["shutdown"]
    assert result_of(run) == result_of(undisturbed(2))


def test_r5_the_interpreter_never_gets_to_crash_at_exit(train, run):
    crash_at_exit = "import atexit; atexit.register(ctypes.string_at, 0)"
    train(under=TWO, faults=[Fault(crash_at_exit, None, step=0)]).finish()
    assert (status_of(run)["state"], len(metrics_of(run)), incidents_of(run)) == ("finished", tiny.EPOCHS, [])
