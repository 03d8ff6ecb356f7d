"""Choices for GPUs, which these tests only name."""

from types import SimpleNamespace

import pytest
import torch

from yolo_accel.config import Config
from yolo_accel.training import preflight

GPU = torch.device("cuda", 0)


@pytest.fixture
def said(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    monkeypatch.setattr(preflight, "count_cores", lambda: 32)
    return []


def group(said, *others):
    return SimpleNamespace(ranks=1, watch=SimpleNamespace(say=said.append), gather=lambda own: [own, *others])


def test_unlike_gpus_use_a_precision_that_all_of_them_have(said):
    assert preflight.choose_precision(Config(), {}, group(said, "bf16"), GPU) == "bf16"
    assert preflight.choose_precision(Config(), {}, group(said, "fp16"), GPU) == "fp16"
    assert not said


def test_a_run_from_a_cpu_gets_a_gpu_s_workers_and_is_told_of_its_precision(said):
    recorded = Config(processes=1, threads=2, workers=1, precision="fp32")
    assert preflight.fitted(recorded, recorded, {}, group(said), GPU, 1).workers == 8
    assert preflight.fitted(recorded, recorded, {"workers": 1}, group(said), GPU, 1).workers == 1
    assert preflight.choose_precision(recorded, {}, group(said), GPU) == "fp32"
    assert said == ["The run stays in fp32. On this GPU, --precision bf16 is faster."]
