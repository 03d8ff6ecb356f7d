import pytest
import torch

from tests.models.files import CLASSES, assert_same_predictions, detector, predictions
from yolo_accel.errors import UserError
from yolo_accel.models import blocks
from yolo_accel.models.catalogue import NAMED, find_architecture
from yolo_accel.models.graph import Detector, folded, parameter_count

FIXED = 16  # others store the numbers 0 to 15 as weights
PARAMETERS = {  # with 80 classes: as trained, and folded
    "yolov3": (61_949_149, None),
    "yolov3-tiny": (8_852_366, None),
    "yolov3-spp": (62_998_749, None),
    "yolov5n": (1_872_157, 1_867_405),
    "yolov5s": (7_235_389, 7_225_885),
    "yolov5m": (21_190_557, 21_172_173),
    "yolov5l": (46_563_709, 46_533_693),
    "yolov5x": (86_749_405, 86_705_005),
    "gelan-c": (25_498_752 - FIXED, 25_288_768 - FIXED),
    "gelan-c-seg": (27_634_720 - FIXED, 27_423_808 - FIXED),
}
BACKBONES = ["timm/resnet10t", "timm/mobilenetv4_conv_small", "timm/convnext_atto", "timm/swin_tiny_patch4_window7_224"]


@pytest.mark.parametrize("name", PARAMETERS)
def test_parameter_counts_are_the_published_ones(name):
    model = Detector(NAMED[name], [str(index) for index in range(80)])
    as_trained, when_folded = PARAMETERS[name]
    assert parameter_count(model) == as_trained
    assert when_folded is None or parameter_count(folded(model)) == when_folded


@pytest.mark.parametrize("name", ["yolov3-tiny", "yolov5n", "yolov5nu", "yolov9t", BACKBONES[0]])
def test_folding_keeps_the_predictions_and_leaves_the_model_alone(name):
    model = detector(name)
    before = predictions(model)
    twice = folded(folded(model))
    assert parameter_count(twice) < parameter_count(model)
    assert_same_predictions(predictions(twice), before)
    assert all(map(torch.equal, predictions(model), before))


@pytest.mark.parametrize("block", [blocks.c3(4, 8), blocks.ELAN(4, 8, 8, 2), blocks.ADown(4, 8)])
def test_a_block_that_joins_maps_has_the_true_gradient(block):
    x = torch.rand(2, 4, 4, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0), requires_grad=True)
    assert torch.autograd.gradcheck(block.double().eval(), x, fast_mode=True)


@pytest.mark.parametrize("name", BACKBONES)
def test_a_timm_backbone_takes_any_multiple_of_the_stride_and_draws_nothing(name):
    model = Detector(find_architecture(name), CLASSES)
    for height, width in ((64, 96), (160, 32)):
        images, generator = torch.rand(2, 3, height, width), torch.get_rng_state()
        boxes, scores = model.head.decode(model(images))
        assert torch.equal(torch.get_rng_state(), generator)
        assert scores.shape == (2, sum(height * width // stride**2 for stride in (8, 16, 32)), 3)
    (boxes.sum() + scores.sum()).backward()
    assert [name for name, parameter in model.named_parameters() if parameter.grad is None] == []


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("yolov4", "There is no model yolov4"),
        ("models/mine.yaml", "There is no model file models/mine.yaml"),
        ("timm/resnet19", "timm has no model resnet19"),
        ("timm/hf-hub:someone/resnet18", "timm has no model"),
        ("timm/resnet18.no_such_tag", "cannot be a backbone"),
        ("timm/vit_tiny_patch16_224", "cannot be a backbone|strides"),
    ],
)
def test_a_model_that_cannot_be_built_is_refused(name, message):
    with pytest.raises(UserError, match=message):
        Detector(find_architecture(name), CLASSES)


@pytest.mark.parametrize(
    ("path", "name"),
    [("models/yolov5l.yaml", "yolov5l"), ("cfg\\yolov3.cfg", "yolov3"), ("models/detect/yolov9-c.yaml", "yolov9c")],
)
def test_the_usual_path_of_a_known_model_needs_no_file(path, name):
    assert find_architecture(path) == NAMED[name]
