"""The public bug reports that started this project."""

import json
import os
import pty
import re
import sys

import pytest

from tests.harness import tiny
from tests.harness.jobs import CLI, MODULE, TORCHRUN, Fault, incidents_of, metrics_of, result_of, status_of
from tests.harness.servers import unanswered
from tests.trackers.services import isolated
from yolo_accel.data.order import Order

TWO = [*TORCHRUN, "--standalone", "--nproc-per-node", 2]


def test_r1_wandb_logged_out_at_a_terminal_asks_nothing_and_holds_up_nothing(start, tiny_options, run, tmp_path):
    """yolov5#5160. W&B prompts only where its output is a terminal too, so the whole job runs in one."""
    in_terminal = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"
    command = [sys.executable, "-c", in_terminal, *TWO, *MODULE, *tiny_options, "--out", run, "--tracker", "wandb"]
    controller, keyboard = pty.openpty()
    with unanswered() as address:
        job = start(*command, stdin=keyboard, env=isolated(tmp_path, address, TERM="xterm")).finish()
    os.close(controller), os.close(keyboard)
    assert not re.search(r"wandb: |choice|paste|enter", job.output, re.I)
    assert job.output.count("Warning") == len(incidents_of(run)) == 1
    assert "wandb login" in incidents_of(run, "tracker")[0]["message"]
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


def test_r4_a_segmenter_with_no_objects_on_one_rank_is_killed_and_resumes_exactly(train, start, run, tmp_path):
    """yolov9#539"""
    data = tiny.write_data(tmp_path / "data", labelled=lambda index: index % 4 == 0, polygons=True)
    order = Order(18, 5, seed=0)
    batches = [order.indices(step)[: order.count(step)] for step in range(12, 60)]  # with mosaic closed
    assert sum((batch[0::2] % 4).all() != (batch[1::2] % 4).all() for batch in batches) >= 2  # just one rank has none

    options = ("--data", data, "--task", "segment", "--copy-paste", 0.5, "--processes", 2)
    options += ("--epochs", 15, "--close-mosaic", 12, "--val-every", 2, "--save-every-steps", 3)
    train(*options, "--out", whole := tmp_path / "whole").finish()
    job = train(*options, faults=[Fault("pause()", 1, step=10)])
    job.fired(rank=1)
    job.kill()
    assert "Resuming" in start(*CLI, "resume", run).finish().output
    assert result_of(run) == result_of(whole)
    assert not incidents_of(whole)

    epochs = [line for line in metrics_of(run) if "ap" in line]
    assert 0 < epochs[-1]["losses"]["mask"] < epochs[0]["losses"]["mask"]
    best = max(epochs, key=lambda line: line["ap"] + line["mask_ap"])
    assert (result_of(run)["best_epoch"], best["mask_ap"] > 0) == (best["epoch"], True)
    job = start(*CLI, "val", run, "--json", env={"OMP_NUM_THREADS": "1"}).finish()
    alone = json.loads(job.output.splitlines()[-1])
    assert (alone["ap"], alone["mask_ap"]) == (best["ap"], best["mask_ap"])


def test_r4_its_own_options_run(start, run, tmp_path):
    """yolov9#539"""
    data = tiny.write_data(tmp_path / "data", train=6, val=2, polygons=True)
    theirs = (
        "--workers 88 --sync-bn --batch 24 --cfg models/segment/gelan-c-seg.yaml --weights= --hyp hyp.scratch-high.yaml"
        " --close-mosaic 15 --save-period 4 --label-smoothing 0.08 --noval --optimizer AdamW"
    )
    small = ("--data", data, "--img", 64, "--epochs", 2, "--threads", 1, "--out", run)
    job = start(*CLI, "train", *theirs.split(), *small).finish()
    assert "Model: gelan-c-seg" in job.output
    assert "88 workers are more than" in job.output
    assert ["mask_ap" in line for line in metrics_of(run)] == [False, True]
    assert {"task: segment", "copy_paste: 0.3"} <= set((run / "config.yaml").read_text().splitlines())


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
