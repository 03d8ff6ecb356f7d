"""What both heads' losses promise the loop."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_map

from tests.losses.scenes import IMAGES, NOTHING, SIZE, padded, random_objects
from yolo_accel.config import Config
from yolo_accel.losses.choose import loss_for
from yolo_accel.models.catalogue import NAMED
from yolo_accel.models.graph import Detector
from yolo_accel.objects import Objects


@pytest.fixture(params=["yolov9t", "yolov5n", "yolov3-tiny"], scope="module")
def model(request):
    torch.manual_seed(0)
    return Detector(NAMED[request.param], ["a", "b", "c"])


@pytest.fixture(scope="module")
def images():
    return torch.rand(IMAGES, 3, *SIZE, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def output(model, images):
    with torch.no_grad():
        return model(images)


def gradients(model, images, objects):
    terms, normaliser = loss_for(model, Config())(model(images), objects)
    return terms, normaliser, torch.autograd.grad(terms.sum(), list(model.parameters()))


@pytest.mark.parametrize("objects", [NOTHING, padded(NOTHING)], ids=["no rows", "only padding"])
def test_an_empty_batch_gives_every_parameter_a_finite_gradient(model, images, objects):
    terms, normaliser, grads = gradients(model, images, objects)
    assert (normaliser, terms[0], terms.count_nonzero()) == (0, 0, 1)
    assert all(grad.isfinite().all() for grad in grads)


def test_padding_changes_nothing(model, output):
    loss, objects = loss_for(model, Config()), random_objects(0)
    torch.testing.assert_close(loss(output, padded(objects)), loss(output, objects))


def test_gradients_repeat_to_the_bit_in_a_crowd(model, images):
    crowd = random_objects(1, count=1000)
    assert all(map(torch.equal, gradients(model, images, crowd)[2], gradients(model, images, crowd)[2]))


def test_two_halves_of_a_batch_sum_to_the_whole(model, images):
    model.eval()
    objects, halves = random_objects(2), []
    for first in (0, 2):
        image, classes, boxes = (column[objects.image // 2 == first // 2] for column in objects)
        halves.append(gradients(model, images[first : first + 2], Objects(image - first, classes, boxes)))
    whole = gradients(model, images, objects)
    model.train()
    torch.testing.assert_close(tree_map(torch.add, *halves), whole, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("box", [[3, 3, 3.5, 3.5], [0, 0, 96, 64], [0, 30, 96, 31], [95, 63, 96, 64]])
def test_any_object_trains_something(model, output, box):
    objects = Objects(torch.tensor([3]), torch.tensor([2]), torch.tensor([box]).float())
    terms, normaliser = loss_for(model, Config())(output, objects)
    assert normaliser > 0
    assert terms.isfinite().all()
    assert (terms > 0).all()


def test_no_shape_depends_on_a_value(model, output):
    """Fake tensors have no values, so whatever would make a GPU wait for one raises here."""
    objects = random_objects(0)
    with FakeTensorMode() as mode:
        terms, normaliser = loss_for(model, Config())(*tree_map(mode.from_tensor, (output, objects)))
    assert (terms.shape, normaliser.shape) == ((3,), ())


def test_each_gain_scales_its_own_term(model, output):
    objects = random_objects(0)
    plain = loss_for(model, Config(box_gain=1, class_gain=1, distribution_gain=1, object_gain=1))(output, objects)
    gained = loss_for(model, Config(box_gain=2, class_gain=3, distribution_gain=4, object_gain=4))(output, objects)
    torch.testing.assert_close(gained, (plain[0] * torch.tensor([2, 3, 4]), plain[1]))
