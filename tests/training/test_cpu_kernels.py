import copy

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from tests.models.files import trained_looking
from yolo_accel.models.catalogue import find_architecture
from yolo_accel.models.graph import Detector
from yolo_accel.training.cpu_kernels import choose_cpu_kernels


def test_only_slow_depthwise_convolutions_leave_bf16():
    convolutions = nn.ModuleList([nn.Conv2d(8, 8, 5, groups=8), nn.Conv2d(8, 8, 3, groups=8), nn.Conv2d(8, 8, 5)])
    x = torch.rand(2, 8, 16, 16).bfloat16()
    in_fp32 = [convolution(x.float()).bfloat16() for convolution in convolutions]
    choose_cpu_kernels(convolutions, torch.bfloat16)
    with torch.autocast("cpu"):
        outputs = [convolution(x) for convolution in convolutions]
    assert {output.dtype for output in outputs} == {torch.bfloat16}
    assert list(map(torch.equal, outputs, in_fp32)) == [True, False, False]


@pytest.mark.parametrize("name", ["yolov5nu-seg", "yolov9t"])
def test_a_model_has_the_same_gradients_with_the_kernels_for_avx2(monkeypatch, name):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    usual = trained_looking(Detector(find_architecture(name), ["a", "b"])).to(memory_format=torch.channels_last)
    chosen, images = copy.deepcopy(usual), torch.rand(4, 3, 192, 224)
    choose_cpu_kernels(chosen, torch.float32)

    def gradients(model):
        total = sum(part.square().mean() for part in tree_leaves(model(images)) if part.requires_grad)
        return torch.autograd.grad(total, list(model.parameters()))

    expected = gradients(usual)
    with torch.profiler.profile() as profile:
        found = gradients(chosen)
    assert "aten::embedding_bag" in {event.name for event in profile.events()}
    assert all((new - old).norm() <= 1e-3 * old.norm() for new, old in zip(found, expected, strict=True))
