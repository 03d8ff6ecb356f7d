import torch
from torch import nn

from yolo_accel.training.hardware import spare_depthwise_convolutions


def test_only_slow_depthwise_convolutions_leave_bf16():
    convolutions = nn.ModuleList([nn.Conv2d(8, 8, 5, groups=8), nn.Conv2d(8, 8, 3, groups=8), nn.Conv2d(8, 8, 5)])
    x = torch.rand(2, 8, 16, 16).bfloat16()
    in_fp32 = [convolution(x.float()).bfloat16() for convolution in convolutions]
    spare_depthwise_convolutions(convolutions)
    with torch.autocast("cpu"):
        outputs = [convolution(x) for convolution in convolutions]
    assert {output.dtype for output in outputs} == {torch.bfloat16}
    assert list(map(torch.equal, outputs, in_fp32)) == [True, False, False]
