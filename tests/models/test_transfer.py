import pytest
import torch

from tests.models.files import (
    CLASSES,
    assert_same_predictions,
    detector,
    predictions,
    weights_of,
    write_yaml,
    yolov5_description,
)
from yolo_accel.errors import UserError
from yolo_accel.models.catalogue import NAMED, find_architecture
from yolo_accel.models.graph import Detector
from yolo_accel.models.transfer import carry_over, match_classes


@pytest.mark.parametrize("name", ["yolov5n", "yolov5nu"])
@pytest.mark.parametrize("classes", [["Bird", "fish", "cat"], ["bird", "fish", "cat", "cow"]])
def test_classes_that_share_a_name_keep_their_predictions(name, classes):
    trained, model = detector(name), Detector(NAMED[name], classes).eval()
    pretrained, account = carry_over(weights_of(trained), model)
    (boxes, scores), (old_boxes, old_scores) = predictions(model), predictions(trained)
    assert_same_predictions((boxes, scores[..., [2, 0]]), (old_boxes, old_scores[..., [0, 2]]))
    assert (scores[..., 1] - old_scores[..., 1]).abs().mean() > 0.01
    assert len(pretrained) == len(model.state_dict()) - 6
    assert account.endswith(f"Classes that keep what they learned: {classes[0]}, cat.")


@pytest.mark.parametrize(("source", "target"), [("yolov5n", "yolov5nu"), ("yolov5nu", "yolov5n")])
def test_the_body_is_carried_under_another_head(source, target):
    trained, model = detector(source), Detector(NAMED[target], ["cat"])
    pretrained, account = carry_over(weights_of(trained), model)
    torch.testing.assert_close(model.layers.state_dict(), trained.layers.state_dict(), atol=0, rtol=0)
    assert pretrained == list(model.layers.state_dict(prefix="layers."))
    assert account.startswith(f"Carried over 342 of the model's {len(model.state_dict())} tensors. New: head.")
    assert "of the file's have no place: head." in account


def test_a_variant_gets_all_but_the_layer_that_differs(tmp_path):
    variant = find_architecture(str(write_yaml(tmp_path / "mine.yaml", yolov5_description("C3TR"))))
    account = carry_over(weights_of(detector("yolov5n")), Detector(variant, CLASSES))[1]
    assert account.endswith("New: layers.8. 12 of the file's have no place: layers.8.")


def test_another_number_of_anchors_keeps_no_rows():
    model = Detector(NAMED["yolov5n"].with_head_options(anchors=4), ["cat"])
    assert carry_over(weights_of(detector("yolov5n")), model)[1].endswith("New: head.outputs.")


@pytest.mark.parametrize("name", ["yolov5s", "yolov9t", "yolov3-tiny"])
def test_weights_that_fit_nothing_are_refused(name):
    with pytest.raises(UserError, match=f"are for yolov5n and do not fit {name}"):
        carry_over(weights_of(detector("yolov5n")), Detector(NAMED[name], CLASSES))


@pytest.mark.parametrize(
    ("data", "indices", "note"),
    [
        (["cat", "dog", "bird"], [0, 1, 2], None),
        (["Bird", "cat", "dog"], [1, 2, 0], None),
        (["dog"], [-1, 0, -1], "The data lacks 2 of the model's classes, which are not scored."),
        (["cat", "dog", "hen"], [0, 1, 2], "Classes are matched by order, since the model does not name hen."),
    ],
)
def test_classes_are_matched_by_name_or_else_by_order(data, indices, note):
    assert match_classes(CLASSES, data) == (indices, note)


def test_classes_that_differ_only_in_case_are_told_apart():
    assert match_classes(["a", "A", "b"], ["A", "B", "a"]) == ([2, 0, 1], None)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (["cat", "hen"], "3 classes and the data 2, and the model lacks hen"),
        (["dog", "cat", "hen"], "lacks hen, and has cat in another place"),
    ],
)
def test_classes_that_match_neither_way_are_refused(data, words):
    with pytest.raises(UserError, match=words):
        match_classes(CLASSES, data)
