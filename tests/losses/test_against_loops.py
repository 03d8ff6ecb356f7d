"""Each loss against the same rules written out one object and one cell at a time."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torchvision.ops import box_iou, complete_box_iou_loss

from tests.losses.scenes import IMAGES, SIZE, random_objects
from yolo_accel.config import Config
from yolo_accel.losses import assigner
from yolo_accel.losses.anchored import SCALES
from yolo_accel.losses.choose import loss_for
from yolo_accel.models.catalogue import NAMED
from yolo_accel.models.graph import Detector

CONFIGS = [Config(), Config(label_smoothing=0.1, class_positive_weight=0.6, object_positive_weight=2, anchor_ratio=2)]


def random_output(name, seed):
    torch.manual_seed(seed)
    model = Detector(NAMED[name], ["a", "b", "c"])
    with torch.no_grad():
        return model, model(torch.rand(IMAGES, 3, *SIZE))


def class_target(index, config):
    return F.one_hot(index, 3) * (1 - config.label_smoothing) + config.label_smoothing / 2


def cross_entropy(logits, targets, positive_weight):
    return F.binary_cross_entropy_with_logits(
        logits, targets, pos_weight=torch.tensor(positive_weight), reduction="sum"
    )


def assigned(boxes, scores, centres, objects):
    """For each object, its cells and their target scores."""
    claims = {}
    for row, (image, index, truth) in enumerate(zip(*objects, strict=True)):
        overlaps = box_iou(boxes[image], truth[None])[:, 0]
        alignments = scores[image, :, index] ** 0.5 * overlaps**6
        inside = ((centres - (truth[:2] + truth[2:]) / 2).abs() < ((truth[2:] - truth[:2]) / 2).clamp(min=5)).all(1)
        candidates = [cell for cell in range(len(centres)) if inside[cell] and overlaps[cell] > 0]
        for cell in sorted(candidates, key=lambda cell: -alignments[cell])[:10]:
            claims.setdefault((int(image), cell), []).append((overlaps[cell], row, alignments[cell]))
    won = {}
    for (_, cell), claimants in claims.items():
        overlap, row, alignment = max(claimants)
        won.setdefault(row, []).append((cell, overlap, alignment))
    for row, cells in won.items():
        scale = max(overlap for _, overlap, _ in cells) / max(alignment for *_, alignment in cells)
        yield from ((row, cell, alignment * scale) for cell, _, alignment in cells)


@pytest.mark.parametrize(("seed", "config"), list(enumerate(CONFIGS * 3)))
def test_the_anchor_free_loss(monkeypatch, seed, config):
    if seed > 1:  # several chunks, as on a GPU, or several bands, as on a CPU
        monkeypatch.setattr(assigner, *(("PAIRS_AT_ONCE", 500) if seed < 4 else ("OBJECTS_IN_A_BAND", 2)))
    (model, output), objects = random_output("yolov5nu", seed), random_objects(seed)
    boxes, scores = model.head.decode(output)
    targets, box, distribution, total = torch.zeros_like(scores), 0, 0, 0
    for row, cell, weight in assigned(boxes, scores, output.centres, objects):
        image, index, truth = (column[row] for column in objects)
        targets[image, cell] = weight * class_target(index, config)
        box += weight * complete_box_iou_loss(boxes[image, cell], truth)
        total += weight
        sides = torch.cat([output.centres[cell] - truth[:2], truth[2:] - output.centres[cell]]) / output.strides[cell]
        for side, logs in zip(sides.clamp(0, 14.99), output.side_logits[image, cell].log_softmax(-1), strict=True):
            distribution -= weight * (logs[int(side)] * (1 - side % 1) + logs[int(side) + 1] * (side % 1)) / 4
    classification = cross_entropy(output.class_logits, targets, config.class_positive_weight)
    expected = torch.stack([7.5 * box, 1.0 * classification, 1.5 * distribution]), total
    torch.testing.assert_close(loss_for(model, config)(output, objects), expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize("name", ["yolov5n", "yolov3-tiny"])
@pytest.mark.parametrize(("seed", "config"), list(enumerate(CONFIGS)))
def test_the_anchor_loss(name, seed, config):
    (model, output), objects = random_output(name, seed), random_objects(seed, count=30)
    targets = [torch.zeros(level.logits.shape[:-1]) for level in output]
    box = classification = matches = 0
    for image, index, truth in zip(*objects, strict=True):
        size = truth[2:] - truth[:2]
        mismatch = {
            (level, slot): max(*(size / anchor), *(anchor / size))
            for level in range(len(output))
            for slot, anchor in enumerate(output[level].anchors)
        }
        for (level, slot), ratio in mismatch.items():
            if ratio >= config.anchor_ratio and ratio > min(mismatch.values()):
                continue
            stride, anchor = model.head.strides[level], output[level].anchors[slot]
            x, y = ((truth[:2] + truth[2:]) / 2 / stride).tolist()
            for row, column in itertools.product(*map(range, targets[level].shape[1:3])):
                beside = (row == int(y) and abs(column + 0.5 - x) < 1) or (column == int(x) and abs(row + 0.5 - y) < 1)
                if not (beside if name == "yolov5n" else (row, column) == (int(y), int(x))):
                    continue
                logits, cell = output[level].logits[image, row, column, slot], torch.tensor([column, row])
                if name == "yolov5n":
                    centre, grown = cell + 2 * logits[:2].sigmoid() - 0.5, (2 * logits[2:4].sigmoid()) ** 2 * anchor
                else:
                    centre, grown = cell + logits[:2].sigmoid(), logits[2:4].exp() * anchor
                miss = complete_box_iou_loss(
                    torch.cat([centre * stride - grown / 2, centre * stride + grown / 2]), truth
                )
                targets[level][image, row, column, slot].clamp_(min=1 - miss)
                classification += cross_entropy(logits[5:], class_target(index, config), config.class_positive_weight)
                box, matches = box + miss, matches + 1
    objectness = sum(
        cross_entropy(level.logits[..., 4], target, float(config.object_positive_weight))
        for level, target in zip(output, targets, strict=True)
    )
    expected = torch.stack([0.05 * box, 0.5 * classification, objectness]) * torch.tensor(SCALES)
    terms, normaliser = loss_for(model, config)(output, objects)
    torch.testing.assert_close(terms, expected, rtol=1e-4, atol=0)
    assert normaliser == matches
