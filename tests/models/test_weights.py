import pytest
import torch
from msgspec.structs import replace

from tests.models.files import CLASSES, detector, predictions, weights_of
from yolo_accel.errors import UserError
from yolo_accel.models.catalogue import read_weights
from yolo_accel.models.weights import Weights, serialized


@pytest.mark.parametrize("name", ["yolov3-tiny", "yolov5n", "yolov9t", "timm/resnet10t"])
def test_a_weights_file_is_all_that_a_model_needs(tmp_path, name):
    model = detector(name, ["no", "01", "猫"])
    expected = predictions(model)
    (tmp_path / "a.safetensors").write_bytes(weights_of(model.to(memory_format=torch.channels_last)).to_bytes())
    weights = read_weights(tmp_path / "a.safetensors")
    assert weights.description == weights_of(model).description
    assert all(map(torch.equal, predictions(weights.model()), expected))
    assert weights.to_bytes() == (tmp_path / "a.safetensors").read_bytes()


def test_a_run_gives_its_best_weights_or_else_its_last(tmp_path):
    with pytest.raises(UserError, match="holds no weights"):
        read_weights(tmp_path)
    (tmp_path / "weights").mkdir()
    for name in ("last", "best"):
        (tmp_path / "weights" / f"{name}.safetensors").write_bytes(weights_of(detector("yolov5n", [name])).to_bytes())
        assert read_weights(tmp_path).description.classes == [name]


def test_files_that_are_damaged_foreign_or_newer_are_refused(tmp_path):
    weights = weights_of(detector("yolov5n", CLASSES))
    newer = Weights(replace(weights.description, format_version=99), weights.tensors)
    for content, message in (
        (weights.to_bytes()[:-1], "cut short"),
        (b"", "cut short"),
        (serialized(weights.tensors), "not written by yolo-accel"),
        (newer.to_bytes(), "format version 99"),
    ):
        (tmp_path / "a.safetensors").write_bytes(content)
        with pytest.raises(UserError, match=message):
            read_weights(tmp_path / "a.safetensors")
