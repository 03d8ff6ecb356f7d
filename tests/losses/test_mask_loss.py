import pytest
import torch
import torch.nn.functional as F

from tests.harness.tiny import tiny_model
from yolo_accel.config import Config
from yolo_accel.losses import masks
from yolo_accel.losses.choose import loss_for
from yolo_accel.models.graph import Detector
from yolo_accel.objects import MaskedObjects, Objects, grid_over

SIDE = 64


@pytest.fixture
def model():
    return Detector(tiny_model().architecture.for_task("segment"), ["a", "b"]).eval()


def scene(count, padding=3):
    torch.manual_seed(1)
    corner = torch.rand(count, 2) * 30
    boxes = torch.cat([corner, corner + 10 + 24 * torch.rand(count, 2)], 1)
    windows = (boxes + torch.tensor([-3, -2, 1, 4])).clamp(0, SIDE)
    columns = torch.arange(count) % 2, torch.arange(count) // 2 % 2, boxes, windows, torch.rand(count, 16, 16)
    padded = (torch.cat([column, column.new_zeros(padding, *column.shape[1:])]) for column in columns)
    return torch.rand(2, 3, SIDE, SIDE), MaskedObjects(*padded)


def gradients(model, images, objects):
    terms, normaliser = loss_for(model, Config())(model(images), objects)
    return terms.detach(), normaliser, torch.autograd.grad(terms.sum(), list(model.parameters()))


def test_the_mask_term_equals_a_loop_over_objects_and_cells(model):
    images, objects = scene(7)
    loss, output = loss_for(model.train(), Config(mask_gain=2)), model(images)
    box_terms, (cells, weights) = loss.boxes.assigned(output.cells, Objects(*objects[:3]))
    expected = 0
    for row, (image, _, _, window, mask) in enumerate(zip(*objects, strict=True)):
        grid = torch.stack(torch.broadcast_tensors(*grid_over(window[None], len(mask))), -1) * 2 / SIDE - 1
        for cell, weight in zip(cells[row], weights[row], strict=True):
            whole = output.prototypes[image] @ output.coefficients[image, cell]
            logits = F.grid_sample(whole[None, None], grid, padding_mode="border", align_corners=False)[0, 0]
            expected += 2 * weight * F.binary_cross_entropy_with_logits(logits, mask)
    assert expected > 0
    torch.testing.assert_close(loss(output, objects)[0], torch.cat([box_terms, expected[None]]))


def test_terms_and_gradients_add_up_over_images(model):
    images, objects = scene(7)
    halves = []
    for number in range(2):
        image, *rest = (column[objects.image == number] for column in objects)
        halves.append(gradients(model, images[number : number + 1], MaskedObjects(image * 0, *rest)))
    (terms, normaliser, slopes), (more_terms, more_normaliser, more_slopes) = halves
    summed = terms + more_terms, normaliser + more_normaliser, tuple(map(torch.add, slopes, more_slopes))
    torch.testing.assert_close(gradients(model, images, objects), summed, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("padding", [0, 32])
def test_with_no_objects_every_parameter_gets_a_finite_gradient(model, padding):
    terms, normaliser, slopes = gradients(model.train(), *scene(0, padding))
    assert (terms[3], normaliser) == (0, 0)
    assert all(slope.isfinite().all() for slope in slopes)


def test_chunks_change_nothing_and_keep_no_features_for_the_backward_pass(model, monkeypatch):
    def run():
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
            return gradients(model, *scene(200)), max(sizes)

    whole, largest = run()
    monkeypatch.setattr(masks, "MASKS_AT_ONCE", 16)
    chunked, largest_chunked = run()
    torch.testing.assert_close(chunked, whole, atol=1e-4, rtol=1e-4)
    assert largest_chunked < largest / 4


def test_the_loss_never_reads_a_value(model):
    """Which a CUDA graph could not record. A tensor on the meta device has none to read."""
    images, objects = scene(600)
    terms, _, _ = gradients(model.to("meta"), images.to("meta"), MaskedObjects(*(part.to("meta") for part in objects)))
    assert terms.shape == (4,)
