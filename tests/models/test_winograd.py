import copy

import pytest
import torch
from torch import nn

from yolo_accel.models import winograd


def with_gradients(forward, conv, x, gradient):
    x = x.detach().requires_grad_()
    y = forward(x)
    return y, *torch.autograd.grad(y, [x, *conv.parameters()], gradient)


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize(
    ("images", "height", "width"), [(1, 1, 1), (2, 4, 8), (3, 5, 10), (2, 7, 3), (5, 41, 38), (2, 90, 85)]
)
def test_results_and_gradients_are_those_of_a_direct_convolution_in_fp64(images, height, width, layout):
    torch.manual_seed(0)
    conv = nn.Conv2d(7, 12, 3, padding=1, bias=height % 2 == 1).to(memory_format=layout)
    exact = copy.deepcopy(conv).double()
    x, gradient = (torch.randn(images, channels, height, width).to(memory_format=layout) for channels in (7, 12))

    found, again = (with_gradients(lambda x: winograd.convolve(conv, x), conv, x, gradient) for _ in range(2))
    assert all(map(torch.equal, found, again))
    for ours, expected in zip(found, with_gradients(exact, exact, x.double(), gradient.double()), strict=True):
        assert ours.shape == expected.shape
        assert (ours - expected).norm() < 1e-5 * expected.norm()


def test_a_shape_first_seen_in_validation_can_be_trained_on():
    conv, x = nn.Conv2d(4, 4, 3, padding=1), torch.rand(3, 4, 11, 13)
    with torch.inference_mode():
        validated = winograd.convolve(conv, x)
    trained = winograd.convolve(conv, x)
    trained.sum().backward()
    assert torch.equal(trained, validated) and conv.weight.grad.any()


@pytest.mark.parametrize(
    "change",
    [{"kernel_size": 5}, {"stride": 2}, {"padding": 0}, {"dilation": 2}, {"groups": 2}, {"padding_mode": "reflect"}],
)
def test_other_convolutions_are_left_alone(monkeypatch, change):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    plain = {"kernel_size": 3, "padding": 1}
    assert winograd.suits(nn.Conv2d(64, 64, **plain), torch.float32)
    assert not winograd.suits(nn.Conv2d(64, 64, **plain), torch.bfloat16)
    assert not winograd.suits(nn.Conv2d(64, 64, **plain | change), torch.float32)
