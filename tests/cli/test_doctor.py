import os

import pytest
import torch

from tests.harness.jobs import CLI, ROOT


@pytest.fixture
def gpu_that_torch_cannot_use(tmp_path):
    """The driver's tool lists a GPU, and torch finds none."""
    if torch.cuda.is_available():
        pytest.skip("this machine's GPU works")
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Tesla K80, 418.67'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    return {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": None}


def test_a_healthy_machine(start):
    output = start(*CLI, "doctor").finish().output
    assert all(subject in output for subject in ("cores", "driver", "devices", "/dev/shm"))
    assert "gloo: an all-reduce of 32 MB among 2 process(es) took" in output


def test_a_wrong_network_interface_is_found(start):
    output = start(*CLI, "doctor", env={"GLOO_SOCKET_IFNAME": "nosuch0"}).finish(1).output
    assert "FAULT collective" in output and "nosuch0" in output and "Check GLOO_SOCKET_IFNAME" in output


def test_a_collective_that_hangs_is_ended_at_the_deadline(start, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys, time\nif sys.orig_argv[2:5] == ['yolo_accel.distributed.probe', 'gloo', '1']: time.sleep(1000)"
    )
    output = start(*CLI, "doctor", "--timeout", 2, env={"PYTHONPATH": f"{tmp_path}:{ROOT}"}).finish(1).output
    assert "no answer in 2 s" in output


def test_an_unusable_gpu_is_a_fault_and_never_a_quiet_run_on_the_cpu(start, train, run, gpu_that_torch_cannot_use):
    for job in (
        start(*CLI, "doctor", env=gpu_that_torch_cannot_use).finish(1),
        train(env=gpu_that_torch_cannot_use).finish(2),
    ):
        assert "cannot use the GPU (Tesla K80, 418.67)" in job.output and "--devices cpu" in job.output
    assert not run.exists()
    train("--devices", "cpu", env=gpu_that_torch_cannot_use).finish()


def test_a_driver_that_does_not_match_its_library_is_an_error_too(train, tmp_path, gpu_that_torch_cannot_use):
    words = "Failed to initialize NVML: Driver/library version mismatch"
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{words}'\nexit 18\n")
    assert words in train(env=gpu_that_torch_cannot_use).finish(2).output
