import pytest
import torch

from tests.models.files import CLASSES, write_libreyolo
from yolo_accel.errors import UserError
from yolo_accel.models.catalogue import read_weights
from yolo_accel.models.graph import folded


@pytest.mark.parametrize("size", "tsmc")
@torch.no_grad()
def test_our_outputs_equal_libreyolos_and_every_tensor_is_accounted_for(tmp_path, size):
    theirs = write_libreyolo(tmp_path / "model.pt", size)
    weights = read_weights(tmp_path / "model.pt")
    model = weights.model()
    assert model.classes == CLASSES
    assert weights.tensors.keys() == model.state_dict().keys()
    assert len(weights.tensors) + len(weights.ignored) == len(theirs.state_dict())
    assert all(name.startswith("head.dfl.") for name in weights.ignored)

    images = torch.rand(1, 3, 64, 96).double()  # a random network this deep magnifies float32's rounding
    expected = theirs.double()(images)["predictions"].transpose(1, 2).float()
    assert expected[..., 4:].std((0, 1)).min() > 0.01
    for ours in (model.double(), folded(model)):
        boxes, scores = ours.head.decode(ours(images))
        torch.testing.assert_close(boxes, expected[..., :4], atol=1e-3, rtol=0)
        torch.testing.assert_close(scores, expected[..., 4:], atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file["model"].pop("neck.down1.cv.bn.bias"), "Missing key"),
        (lambda file: file["model"].update({"neck.down1.extra": torch.ones(1)}), "Unexpected key"),
        (lambda file: file["model"].update({"other.part.weight": torch.ones(1)}), "other.part"),
        (lambda file: file.update(size="s"), "do not fit yolov9s"),
        (lambda file: file.update(model_family="yolox"), "yolox"),
    ],
)
def test_a_file_of_another_layout_is_refused(tmp_path, libreyolo_file, change, message):
    file = torch.load(libreyolo_file)
    change(file)
    torch.save(file, tmp_path / "other.pt")
    with pytest.raises(UserError, match=message):
        read_weights(tmp_path / "other.pt")
