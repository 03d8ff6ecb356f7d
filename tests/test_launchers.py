"""Three ways in, one code path."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import pytest
import yaml

from tests.harness.jobs import ACCELERATE, MODULE, ROOT, TORCHRUN, Fault, free_port, incidents_of, result_of, status_of
from yolo_accel.distributed.machine import count_cores

CONFIGS = ROOT / "accelerate_configs"


def config(name):
    return [*ACCELERATE, "--config_file", CONFIGS / f"{name}.yaml"]


@pytest.mark.parametrize(
    ("launcher", "ranks"),
    [
        (config("cpu"), 1),
        ([*config("one_gpu"), "--dynamo_backend", "eager"], 1),
        pytest.param(config("several_gpus"), 2, marks=pytest.mark.slow),
        ([*ACCELERATE, "--multi_gpu", "--num_processes", 2, "--main_process_port", 0], 2),
    ],
    ids=["cpu", "one_gpu", "several_gpus", "no config"],
)
def test_accelerate_launch_trains_the_same_run(train, run, undisturbed, launcher, ranks):
    assert train(under=launcher).finish().output.count("Finished 5 epochs") == 1
    assert result_of(run) == result_of(undisturbed(ranks))


@pytest.mark.parametrize(
    "launcher",
    [config("two_cpu_processes"), [*TORCHRUN, "--standalone", "--nproc-per-node", 2, "--max-restarts", 1]],
    ids=["our config", "torchrun"],
)
def test_a_launchers_own_restart_resumes_in_the_same_numbered_folder(
    start, tiny_options, tmp_path, undisturbed, launcher
):
    start(*launcher, *MODULE, *tiny_options, faults=[Fault("die(9)", 1, step=6)]).finish()
    (run,) = (tmp_path / "runs").iterdir()
    assert [(incident["kind"], incident["rank"]) for incident in incidents_of(run)] == [("crash", 1)]
    assert result_of(run) == result_of(undisturbed(2))


def test_one_process_under_accelerate_names_its_crash_and_goes_on_when_run_again(train, run, undisturbed):
    job = train("--resume", under=ACCELERATE, faults=[Fault("ctypes.string_at(0)", step=6)]).finish(1)
    assert job.output.count("crashed with SIGSEGV (phase: step, step 6") == 1
    assert status_of(run)["state"] == "failed"
    train("--resume", under=ACCELERATE).finish()
    assert result_of(run) == result_of(undisturbed(1))


@pytest.mark.parametrize("flags", [[], pytest.param(["--cpu"], marks=pytest.mark.slow)])
def test_a_launch_that_silently_starts_one_process_of_two_is_refused(train, run, flags):
    job = train(under=[*ACCELERATE, *flags, "--num_processes", 2]).finish(1)
    assert "has started one.\nAdd --multi_gpu" in job.output
    assert not run.exists()


@pytest.mark.parametrize("asked", [None, "1"])
def test_one_process_uses_every_core_unless_the_user_says_otherwise(start, tiny_options, run, asked):
    options = tiny_options[: tiny_options.index("--threads")]
    start(*ACCELERATE, *MODULE, *options, "--epochs", 1, "--out", run, env={"OMP_NUM_THREADS": asked}).finish()
    assert yaml.safe_load((run / "config.yaml").read_text())["threads"] == int(asked or count_cores())


def test_stray_variables_and_a_busy_default_port_do_no_harm(train, run, undisturbed):
    with socket.socket() as taken:
        with suppress(OSError):  # then something else has taken it
            taken.bind(("127.0.0.1", 29500))
            taken.listen()
        stray = {"RANK": "3", "WORLD_SIZE": "8", "LOCAL_RANK": "3", "GLOO_SOCKET_IFNAME": None}
        stray |= {"ACCELERATE_GRADIENT_ACCUMULATION_STEPS": "3", "ACCELERATE_TORCH_DEVICE": "meta"}
        note = "(folder / 'interface').write_text(os.environ['GLOO_SOCKET_IFNAME'])"
        note += "; (folder / 'store').write_bytes((watch.board.attempt.folder / 'store').read_bytes())"
        job = train("--processes", 2, "--workers", 88, env=stray, faults=[Fault(note, step=0)]).finish()
    assert (job.folder / "interface").read_text() == "lo"
    assert b"yolo-accel/ranks/0" in (job.folder / "store").read_bytes()  # the ranks met in private
    assert "88 workers are more than a rank has cores for" in job.output
    assert not incidents_of(run)
    assert result_of(run) == result_of(undisturbed(2))


@pytest.mark.parametrize(
    ("env", "words"),
    [({"ACCELERATE_USE_FSDP": "true"}, "set to use FSDP"), ({"CUDA_VISIBLE_DEVICES": "4"}, "shows only 1")],
)
def test_an_environment_that_cannot_work_is_refused(train, run, env, words):
    assert words in train("--devices", 1, env=env).finish(2).output
    assert not run.exists()


def test_no_file_in_the_working_folder_is_imported_but_a_tracker_that_is_named(start, tiny_options, run, tmp_path):
    for name in ("datasets", "msgspec"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported from the working folder')")
    shutil.copy(ROOT / "tests/harness/trackers.py", tmp_path / "mine.py")
    console_script = [sys.executable, "-P", "-m", "yolo_accel"]
    start(*console_script, "train", *tiny_options, "--epochs", 1, "--out", run, "--tracker", "mine:Writes").finish()
    assert (run / "logs/tracked").read_text().split()[-1] == "finished"


def test_the_slurm_script_requeues_a_job_that_is_out_of_time(start, tiny_options, run, tmp_path, undisturbed):
    """SLURM's commands are stood in for by scripts; the launcher and the ranks are real."""
    commands = tmp_path / "commands"
    commands.mkdir()
    stand_ins = {
        "scontrol": f'[ "$1" = requeue ] && touch {tmp_path}/requeued || echo 127.0.0.1',
        "srun": f'shift; echo $$ > {tmp_path}/task; SLURM_NODEID=0 exec "$@"',
        "scancel": f"kill -TERM $(cat {tmp_path}/task)",
        "accelerate": f'shift; exec {" ".join(ACCELERATE)} "$@"',
    }
    for name, script in stand_ins.items():
        (commands / name).write_text(f"#!/bin/sh\n{script}\n")
        (commands / name).chmod(0o755)
    slurm = {
        "SLURM_JOB_ID": str(free_port() - 20000),
        "SLURM_NNODES": "1",
        "SLURM_GPUS_ON_NODE": "2",
        "SLURM_JOB_NODELIST": "here",
    }
    env = slurm | {"PATH": f"{commands}:{os.environ['PATH']}"}
    command = ("bash", CONFIGS / "slurm.sh", run, *tiny_options)

    job = start(*command, env=env, faults=[Fault("while not watch.asked_to_stop: time.sleep(0.01)", step=6)])
    job.fired()
    job.process.send_signal(signal.SIGUSR1)
    job.finish()
    assert (tmp_path / "requeued").exists()
    assert status_of(run)["state"] == "interrupted"
    start(*command, env=env).finish()
    assert result_of(run) == result_of(undisturbed(2))


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_the_installed_package_trains_the_demo_outside_the_checkout(start, tmp_path, source):
    checkout, site = tmp_path / "checkout", tmp_path / "site"
    checkout.mkdir()
    for name in ("yolo_accel", "recipes", "accelerate_configs", "pyproject.toml", "README.md", "LICENSE"):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, checkout / name)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    if source == "git":
        commit = ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "All"]
        for arguments in (["init", "-q"], ["add", "."], commit):
            subprocess.run(["git", *arguments], cwd=checkout, check=True)
        package = f"git+{checkout.as_uri()}"
    else:
        subprocess.run([*pip, "wheel", *offline, "--wheel-dir", tmp_path, checkout], check=True)
        (package,) = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", *offline, "--target", site, package], check=True)
    shutil.rmtree(checkout)

    where = "(folder / 'where').write_text(sys.modules['yolo_accel'].__file__)"
    launcher = [*ACCELERATE, "--config_file", site / "yolo_accel/accelerate_configs/cpu.yaml"]
    env = {"PYTHONPATH": f"{site}:{ROOT}/tests/harness/site"}
    options = ("demo", "--epochs", 1, "--imgsz", 64, "--threads", 1)
    job = start(*launcher, *MODULE, *options, env=env, faults=[Fault(where)]).finish()
    assert (job.folder / "where").read_text().startswith(str(site))
    assert (tmp_path / "runs/train1/weights/best.safetensors").exists()
