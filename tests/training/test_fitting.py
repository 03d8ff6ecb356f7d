"""Choices for GPUs, which these tests only name."""

from types import SimpleNamespace

import pytest
import torch

from yolo_accel.config import Config
from yolo_accel.training import fitting

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)


@pytest.fixture
def said(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    monkeypatch.setattr(fitting, "count_cores", lambda: 32)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    return []


def group(said, *others):
    return SimpleNamespace(ranks=1, watch=SimpleNamespace(say=said.append), gather=lambda own: [own, *others])


def started_on(devices, given, said):
    """The config at the last start. Only the first is `given` anything."""
    config, choices = Config(**given), {}
    for device in devices:
        config, choices = fitting.for_device(config, given, choices, group(said), device, 1)
        given = {}
    return config


@pytest.mark.parametrize("others", ["bf16", "fp16"])
def test_unlike_gpus_use_a_precision_that_all_of_them_have(said, others):
    config, _ = fitting.for_device(Config(), {}, {}, group(said, others), GPU, 1)
    assert (config.precision, said) == (others, [])


def test_a_run_from_a_cpu_chooses_again_for_a_gpu(said):
    on_cpu, on_gpu = started_on([CPU, CPU], {}, said), started_on([CPU, CPU, GPU], {}, said)
    assert (on_cpu.precision, on_cpu.workers, on_gpu.precision, on_gpu.workers) == ("fp32", 1, "bf16", 8)
    assert said == ["fp32 was chosen for another device, so the run uses bf16."]


def test_what_was_asked_for_on_a_cpu_is_kept_on_a_gpu(said):
    config = started_on([CPU, CPU, GPU], {"precision": "fp32", "workers": 1}, said)
    assert (config.precision, config.workers, said) == ("fp32", 1, [])


def test_a_launcher_s_precision_is_kept_without_the_launcher(said, monkeypatch):
    with monkeypatch.context() as launcher:
        launcher.setenv("ACCELERATE_MIXED_PRECISION", "fp16")
        config, choices = fitting.for_device(Config(), {}, {}, group(said), GPU, 1)
    assert fitting.for_device(config, {}, choices, group(said), GPU, 1)[0].precision == "fp16"


def test_a_cpu_does_not_go_on_emulating_a_gpu_s_precision(said):
    assert started_on([GPU, CPU], {"precision": "bf16"}, said).precision == "fp32"
    assert said == ["This device does not do bf16, so the run uses fp32."]
