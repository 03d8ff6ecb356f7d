import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.harness import tiny
from tests.models.files import trained_looking
from yolo_accel.config import Config
from yolo_accel.data.load import load_data
from yolo_accel.errors import UserError
from yolo_accel.evaluation.detect import Found
from yolo_accel.evaluation.evaluate import evaluate
from yolo_accel.evaluation.masks import blended
from yolo_accel.evaluation.network import TorchNetwork
from yolo_accel.evaluation.scoring import Scorer
from yolo_accel.models.graph import Detector


@pytest.fixture(scope="module")
def segmenter():
    """Untrained, but with boxes of the objects' size that its masks mostly fill, so that some are hits."""
    model = trained_looking(Detector(tiny.tiny_model().architecture.for_task("segment"), tiny.CLASSES))
    for boxes, coefficients in zip(model.head.boxes, model.head.coefficients, strict=True):
        boxes[-1].bias.data = -0.5 * torch.arange(16).repeat(4)
        coefficients[-1].bias.data.fill_(0.05)
    return TorchNetwork(model, torch.device("cpu"))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return load_data(Config(data=str(tiny.write_data(tmp_path_factory.mktemp("outlines"), val=6, polygons=True))))


@pytest.mark.parametrize(("width", "height"), [(200, 150), (9, 7)])
def test_a_mask_is_the_blend_at_the_original_size_within_its_box(width, height):
    random, span = np.random.default_rng(0), np.array([0, 1.25, 16, 11.5])
    prototypes, coefficients = random.normal(size=(14, 16, 5)).astype("f"), random.normal(size=(40, 5)).astype("f")
    corners = np.sort(random.uniform(-0.3, 1.3, (40, 2, 2)).clip(0, 1), axis=1) * (width, height)
    corners[:2], coefficients[0], prototypes[..., 0] = [(0, 0), (width, height)], np.eye(5)[0], 1
    masks = blended(prototypes, coefficients, corners.reshape(-1, 4), span, (width, height))
    found = [mask.run_lengths(width, height) for mask in masks]

    y, x = np.mgrid[:height, :width] + 0.5
    grid = torch.tensor((span[:2] + np.stack([x / width, y / height], -1) * span[2:]) / (8, 7) - 1).float()
    blends = torch.tensor(prototypes @ coefficients.T).permute(2, 0, 1)
    logits = F.grid_sample(blends[None], grid[None], padding_mode="border", align_corners=False)[0].numpy()
    for counts, logit, ((left, top), (right, bottom)) in zip(found, logits, corners, strict=True):
        pixels = coco_mask.decode({"size": [height, width], "counts": counts})
        expected = (logit > 0) & (left < x) & (x < right) & (top < y) & (y < bottom)
        assert np.abs(logit[pixels != expected]).max(initial=0) < 0.2  # OpenCV interpolates in 32nds of a cell
        assert coco_mask.encode(pixels)["counts"].decode() == counts


def test_saved_results_hold_masks_that_pycocotools_scores_alike(segmenter, data):
    evaluation = evaluate(segmenter, data, "val", 64, print)
    images, objects = [], []
    for row in data.splits["val"]:
        images.append({"id": row["image_id"], "width": row["width"], "height": row["height"]})
        for category, area, mask in zip(*(row["objects"][key] for key in ("category", "area", "masks")), strict=True):
            shape = {"area": area, "iscrowd": 0, "segmentation": mask["polygons"]}
            objects.append({"id": len(objects) + 1, "image_id": row["image_id"], "category_id": category} | shape)
    truth = COCO()
    truth.dataset = {"info": {}, "images": images, "annotations": objects, "categories": [{"id": 0}, {"id": 1}]}
    truth.createIndex()
    oracle = COCOeval(truth, truth.loadRes(json.loads(json.dumps(evaluation.as_coco_results()))), "segm")
    oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    assert oracle.stats[0] > 0
    assert evaluation.scores.summary["mask_ap"] == pytest.approx(oracle.stats[0], abs=1e-9)
    assert np.mean([row.mask_ap for row in evaluation.scores.classes]) == pytest.approx(oracle.stats[0])


def test_no_detections_score_0(data):
    assert Scorer(data.splits["val"], data.classes, "segment")(Found.joined([])).summary["mask_ap"] == 0


def test_a_segmenter_is_not_scored_on_boxes(segmenter, tiny_data):
    with pytest.raises(UserError, match="only boxes"):
        evaluate(segmenter, load_data(Config(data=str(tiny_data))), "val", 64, print)
