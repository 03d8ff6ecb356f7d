import numpy as np
import pytest

from tests.models.files import CLASSES, detector, weights_of
from yolo_accel.config import Config
from yolo_accel.models.anchors import checked_anchors
from yolo_accel.models.graph import Detector
from yolo_accel.models.start import starting_model
from yolo_accel.models.yolov3 import COCO_ANCHORS

STRIDES = [8, 16, 32]
POLES = np.random.default_rng(0).uniform([2, 100], [6, 600], (500, 2))


def test_anchors_that_fit_are_kept():
    sizes = np.random.default_rng(0).uniform(20, 200, (500, 2))
    assert checked_anchors(COCO_ANCHORS, STRIDES, sizes, 4) == (COCO_ANCHORS, "The anchors cover 100.0% of the boxes.")


def test_anchors_that_fit_badly_are_refitted_whatever_the_order_of_the_boxes():
    anchors, account = checked_anchors(COCO_ANCHORS, STRIDES, POLES, 4)
    assert account.endswith("so they are refitted and cover 100.0%.")
    assert (np.diff(np.prod(anchors, -1).flatten()) >= 0).all()
    assert checked_anchors(COCO_ANCHORS, STRIDES, POLES[::-1], 4)[0] == anchors
    assert checked_anchors(COCO_ANCHORS, STRIDES[::-1], POLES, 4)[0] == anchors[::-1]


@pytest.mark.parametrize("sizes", [[], [[0, 9]], [[1, 1]]])
def test_without_usable_boxes_the_anchors_are_kept(sizes):
    assert checked_anchors(COCO_ANCHORS, STRIDES, sizes, 4)[0] == COCO_ANCHORS


def test_one_box_is_enough_to_refit():
    assert checked_anchors(COCO_ANCHORS, STRIDES, [[2, 300]], 4)[0] == [[[2, 300]] * 3] * 3


def test_refitted_anchors_live_in_the_architecture_and_the_weights_stay(tmp_path):
    trained, path = detector("yolov5n"), tmp_path / "a.safetensors"
    path.write_bytes(weights_of(trained).to_bytes())
    model = starting_model(Config(weights=str(path)), CLASSES, lambda: POLES, print).model
    assert model.head.anchors[:, 0].max() < 6
    assert Detector(model.architecture, CLASSES).head.anchors.equal(model.head.anchors)
    assert model.layers[0].conv.weight.equal(trained.layers[0].conv.weight)

    kept = starting_model(Config(weights=str(path), autoanchor=False), CLASSES, lambda: POLES, print).model
    assert kept.head.options["anchors"] == COCO_ANCHORS
