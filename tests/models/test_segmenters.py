import pytest
import torch

from tests.models.files import (
    CLASSES,
    assert_same_predictions,
    detector,
    predictions,
    small_description,
    weights_of,
    write_checkpoint,
    write_yaml,
)
from yolo_accel.config import Config
from yolo_accel.errors import UserError
from yolo_accel.models.catalogue import find_architecture, read_weights
from yolo_accel.models.start import starting_model

ROWS = [[-1, 1, "Conv", [16, 3, 2]]] * 4


def started(classes=CLASSES, **options):
    return starting_model(Config(**options), classes, list, print).model.eval()


def saved(model, folder):
    (path := folder / "weights.safetensors").write_bytes(weights_of(model).to_bytes())
    return str(path)


@pytest.mark.parametrize(
    "options", [{"model": "yolov5nu-seg"}, {"task": "segment"}, {"model": "timm/resnet10t", "task": "segment"}]
)
def test_an_anchor_free_model_gets_masks_by_its_name_or_by_the_task(options):
    output = started(weights="none", **options)(torch.rand(1, 3, 64, 96))
    assert (output.prototypes.shape, output.coefficients.shape) == ((1, 16, 24, 32), (1, 126, 32))


def test_a_model_with_anchors_is_refused(tmp_path):
    file = write_yaml(tmp_path / "a.yaml", small_description(ROWS, [2, 3], ("Segment", ["nc", "anchors", 32, 256])))
    for options in ({"model": "yolov5n-seg"}, {"model": "yolov3", "task": "segment"}, {"model": str(file)}):
        with pytest.raises(UserError, match="only anchor-free models learn masks"):
            started(weights="none", **options)


@pytest.mark.parametrize(("source", "task"), [("yolov5nu", "segment"), ("yolov5nu-seg", "detect")])
def test_a_detector_starts_a_segmenter_with_its_boxes_and_classes_intact_and_back(tmp_path, source, task):
    trained = detector(source)
    model = started(CLASSES[:2], weights=saved(trained, tmp_path), task=task)
    boxes, scores = predictions(trained)
    assert model.architecture.task == task
    assert_same_predictions(predictions(model), (boxes, scores[..., :2]))


def test_a_yaml_and_a_checkpoint_of_yolov9_are_imported_with_their_masks(tmp_path):
    description = small_description(ROWS, [2, 3], ("Segment", ["nc", 8, 48]), width_multiple=0.5)
    model = detector(write_yaml(tmp_path / "seg.yaml", description))
    parts = {"boxes": "cv2", "classes": "cv3", "coefficients": "cv4", "prototypes": "proto"}
    weights = read_weights(write_checkpoint(tmp_path / "seg.pt", model, description, parts))
    images = torch.rand(1, 3, 64, 64)
    assert (weights.ignored, model.head.options["masks"], model.head.options["mask_width"]) == ((), 8, 24)
    assert [origin.licence for origin in weights.description.origins] == ["gpl-3.0"]
    torch.testing.assert_close(weights.model()(images), model(images))
    assert started(weights=saved(model, tmp_path)).architecture.task == "segment"


def test_the_usual_path_of_gelan_c_seg_means_the_built_in_model():
    assert find_architecture("models/segment/gelan-c-seg.yaml") == find_architecture("gelan-c-seg")
