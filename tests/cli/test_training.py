"""What a user sees of `train`: a mistake gets a few lines and status 2, and nothing is overwritten."""

import os
import pty
import shutil
import subprocess
import termios
from contextlib import suppress

import pytest
import yaml

from tests.harness import tiny
from tests.harness.jobs import CLI, Fault, metrics_of, result_of, status_of
from yolo_accel.config import Config, as_recipe, read_recipe, validated


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--epohcs", 3], "--epochs"),
        (["--epochs", 0], "`epochs` cannot be 0"),
        (["--optimizer", "lion"], "`optimizer` cannot be 'lion'"),
        (["--devices", "first"], "such as 0,1"),
        (["nothing.yaml"], "There is no recipe nothing.yaml"),
        (["--weights", "none", "--model", "yolov99"], "There is no model yolov99"),
        (["--imgsz", 70, "--processes", 2], "Try --imgsz 64"),
        (["--weights", "gone.safetensors"], "gone.safetensors"),
        pytest.param(["--tracker", "os:getcwd"], "no subclass", marks=pytest.mark.slow),
    ],
)
def test_a_mistake_is_said_once_and_leaves_nothing(train, run, options, words):
    output = train(*options).finish(2).output
    assert output.count("Error: ") == 1 and words in output
    assert "Traceback" not in output and len(output.partition("Error: ")[2].splitlines()) <= 2
    assert not run.exists()


def test_an_unknown_key_in_a_recipe_is_refused_with_the_nearest(start, tmp_path):
    (tmp_path / "mine.yaml").write_text("data: demo\nbatchsize: 4\n")
    assert "Did you mean `batch_size`?" in start(*CLI, "train", "mine.yaml").finish(2).output


def test_a_recipe_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "mine.yaml").write_bytes(b"\xef\xbb\xbfdata: demo\r\nlr: 1e-3\r\n")
    assert read_recipe(tmp_path / "mine.yaml") == {"data": "demo", "lr": 0.001}


def test_every_option_survives_being_recorded():
    config = Config(data="no", lr=1e-9, devices="0", weights="none")
    assert validated(yaml.safe_load(as_recipe(config))) == config


def test_an_existing_run_and_the_users_files_are_never_overwritten(train, run, tmp_path, undisturbed):
    shutil.copytree(undisturbed(1), run)
    assert f"Go on with `yolo-accel resume {run}`" in train().finish(2).output
    assert result_of(run) == result_of(undisturbed(1))
    (tmp_path / "mine/weights").mkdir(parents=True)
    assert "holds weights" in train("--out", "mine").finish(2).output
    assert "Cannot write the run's folder" in train("--out", run / "config.yaml/run").finish(2).output


def test_two_jobs_cannot_share_a_folder(train, start, run, undisturbed):
    first = train(faults=[Fault("pause()", step=3)])
    first.fired()
    for second in (train("--resume"), start(*CLI, "resume", run)):
        assert f"in use by process {first.process.pid}" in second.finish(2).output
    first.release()
    first.finish()
    assert result_of(run) == result_of(undisturbed(1))


def test_a_finished_run_has_its_files_and_a_log_has_plain_lines(train, run):
    output = train("--keep-every", 2, "--val-every", 2).finish().output
    assert output.count("images/s") == tiny.EPOCHS and "\x1b" not in output and "step/s" not in output
    assert {path.stem for path in (run / "weights").iterdir()} == {"best", "last", "epoch-2", "epoch-4"}
    assert ["ap" in line for line in metrics_of(run)] == [False, True, False, True, True]
    assert {"epoch", "step", "elapsed_s", "losses", "images_per_s", "ap", "ap50"} <= set(metrics_of(run)[-1])
    assert [status_of(run)[key] for key in ("state", "step", "epoch", "restarts", "incidents")] == [
        "finished",
        20,
        5,
        0,
        [],
    ]
    assert "epoch 5/5" in (run / "logs/rank-0.log").read_text()


def test_a_terminal_gets_a_progress_bar(tiny_options, run):
    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    command = [*CLI, "train", *map(str, tiny_options), "--out", run, "--devices", "cpu"]
    with subprocess.Popen(command, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # which is how a terminal ends
            while True:
                shown += os.read(controller, 4096)
    assert process.returncode == 0
    assert b"/20 [" in shown and b"epoch 5/5  box" in shown


@pytest.mark.slow
def test_the_demo_learns_its_shapes_and_says_what_to_try_next(start, run):
    job = start(*CLI, "train", "demo", "--out", run, "--threads", 1).finish(patience=1200)
    assert metrics_of(run)[-1]["ap50"] > 0.8
    assert "Next, try your own data" in job.output
