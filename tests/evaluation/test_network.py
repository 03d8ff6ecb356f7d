import numpy as np
import pytest
import torch
from torchvision.ops import batched_nms

from tests.models.files import trained_looking
from yolo_accel.evaluation.network import TorchNetwork, decoded_outputs
from yolo_accel.evaluation.suppression import Selection, suppress_overlaps
from yolo_accel.models.backbone import TimmBackbone
from yolo_accel.models.catalogue import find_architecture
from yolo_accel.models.graph import Detector

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    "selection",
    [Selection(), Selection(0.5, 0.3, 1000), Selection(agnostic=True, iou=0.4), Selection(classes=(0, 2), conf=0.9)],
)
def test_suppression_keeps_what_torchvision_does(selection):
    torch.manual_seed(0)
    corners, scores = torch.rand(1300, 2) * 100 - 30, torch.randperm(3900).view(1300, 3) / 3900
    boxes = torch.cat([corners, corners + 20 + torch.rand(1300, 2) * 20], 1)
    (found,) = suppress_overlaps(boxes[None], scores[None], selection)

    wanted = torch.isin(torch.arange(3), torch.tensor(selection.classes or [0, 1, 2]))
    cells, classes = ((scores > selection.conf) & wanted).nonzero().T
    kept = batched_nms(boxes[cells], scores[cells, classes], classes * (not selection.agnostic), selection.iou)
    assert 20 < len(kept) < len(cells)
    assert found[:, 5:].tolist() == torch.column_stack([classes, cells])[kept[: selection.max_detections]].tolist()


@pytest.mark.parametrize("vectors", ["AVX2", "AVX512"])
@pytest.mark.parametrize("name", ["yolov5nu-seg", "yolov3-tiny"])
def test_a_prepared_network_computes_what_its_model_does(monkeypatch, name, vectors):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: vectors)
    model = trained_looking(Detector(find_architecture(name), ["a", "b"]))
    network = TorchNetwork(model, CPU)
    for images in (torch.rand(2, 3, 96, 128), torch.rand(3, 3, 224, 320), torch.rand(2, 3, 96, 128)):
        with torch.no_grad():
            for ours, theirs in zip(network.outputs(images), decoded_outputs(model, images), strict=True):
                np.testing.assert_allclose(ours, theirs, atol=1e-3 * theirs.abs().max().item())


def test_a_callers_autocast_does_not_reach_a_network_in_fp32(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    network = TorchNetwork(trained_looking(Detector(find_architecture("yolov5nu"), ["a", "b"])), CPU)
    images = torch.rand(2, 3, 320, 320)
    with torch.autocast("cpu"):
        inside = network.outputs(images)
    assert all(map(torch.equal, inside, network.outputs(images)))


@pytest.mark.parametrize(
    ("name", "all_fold"), [("test_resnet", True), ("test_efficientnet", True), ("resnetv2_18", False)]
)
def test_a_timm_backbones_batchnorm_is_folded_where_that_changes_nothing(name, all_fold):
    backbone, images = trained_looking(TimmBackbone(3, name)), torch.rand(2, 3, 64, 96)
    expected = backbone(images)
    backbone.fold()
    assert all_fold == (not any(isinstance(module, torch.nn.BatchNorm2d) for module in backbone.modules()))
    assert all((new - old).norm() < 1e-4 * old.norm() for new, old in zip(backbone(images), expected, strict=True))
