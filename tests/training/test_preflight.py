"""Choices for GPUs, which these tests only name."""

from types import SimpleNamespace

import pytest
import torch

from yolo_accel.config import Config
from yolo_accel.training import preflight
from yolo_accel.training.progress import Progress

GPU = torch.device("cuda", 0)


@pytest.fixture
def said(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    monkeypatch.setattr(preflight, "count_cores", lambda: 32)
    return []


def group(said, *others):
    return SimpleNamespace(ranks=1, watch=SimpleNamespace(say=said.append), gather=lambda own: [own, *others])


def test_unlike_gpus_use_a_precision_that_all_of_them_have(said):
    assert preflight.choose_precision(Config(), {}, Progress(None, []), group(said, "bf16"), GPU) == "bf16"
    assert preflight.choose_precision(Config(), {}, Progress(None, []), group(said, "fp16"), GPU) == "fp16"
    assert not said


def test_a_run_from_a_cpu_gets_a_gpu_s_workers(said):
    recorded = Config(processes=1, threads=2, workers=1, precision="fp32")
    assert preflight.fitted(recorded, recorded, {}, group(said), GPU, 1).workers == 8
    assert preflight.fitted(recorded, recorded, {"workers": 1}, group(said), GPU, 1).workers == 1


@pytest.mark.parametrize(("given", "on_gpu"), [({}, "bf16"), ({"precision": "fp32"}, "fp32")])
def test_a_run_from_a_cpu_keeps_fp32_on_a_gpu_only_if_it_was_asked_for(said, monkeypatch, given, on_gpu):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    progress, recorded, cpu = Progress(None, []), Config(precision="fp32"), torch.device("cpu")
    assert preflight.choose_precision(Config(**given), given, progress, group(said), cpu) == "fp32"
    assert preflight.choose_precision(recorded, {}, progress, group(said), cpu) == "fp32"
    assert preflight.choose_precision(recorded, {}, progress, group(said), GPU) == on_gpu
    assert said == ([] if given else ["fp32 was chosen for another device, so the run uses bf16."])
