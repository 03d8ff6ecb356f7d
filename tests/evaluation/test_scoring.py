import json
import re

import cv2
import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from yolo_accel.config import Config
from yolo_accel.data.load import load_data
from yolo_accel.evaluation.canvas import canvas_shape
from yolo_accel.evaluation.detect import Found
from yolo_accel.evaluation.scoring import SUMMARY, Scorer
from yolo_accel.evaluation.suppression import suppress_overlaps


def scored(truth, results, folder):
    """Our scores for COCO files, through our own reader. The images are blank."""
    for image in truth["images"]:
        cv2.imwrite(str(folder / image["file_name"]), np.zeros((image["height"], image["width"]), np.uint8))
    (folder / "instances_val.json").write_text(json.dumps(truth))
    data = load_data(Config(data=str(folder / "instances_val.json")), hold_out=False)
    images, classes = data.image_ids("val"), data.category_ids
    rows = [[images.index(r["image_id"]), *r["bbox"], r["score"], classes.index(r["category_id"])] for r in results]
    masks = [result["segmentation"]["counts"] for result in results if "segmentation" in result]
    scorer = Scorer(data.splits["val"], data.classes, "segment" if masks else "detect")
    return scorer(Found(np.array(rows).reshape(-1, 7), masks))


def by_pycocotools(truth, results, kind="bbox"):
    labels = COCO()
    labels.dataset = {"info": {}} | truth
    labels.createIndex()
    evaluation = COCOeval(labels, labels.loadRes([dict(result) for result in results]), kind)
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return evaluation


def test_the_published_coco_figures_are_reproduced(assets, tmp_path):
    folder = assets / "reference/coco_eval"
    truth, results = (
        json.loads((folder / f"instances_val2014_{name}.json").read_text()) for name in ("100", "fakebbox100_results")
    )
    published = re.findall(r"\] = (\S+)", (folder / "val2014_fake_eval_res.txt").read_text().partition("type=bbox")[2])
    summary = list(scored(truth, results, tmp_path).summary.values())
    assert [f"{figure:.3f}" for figure in summary] == published[:12]
    assert summary == pytest.approx(list(by_pycocotools(truth, results).stats), abs=1e-6)
    assert summary[0] == pytest.approx(0.504581, abs=1e-6)


def test_the_published_mask_figures_are_reproduced(assets, tmp_path):
    folder = assets / "reference/coco_eval"
    truth, results = (
        json.loads((folder / f"instances_val2014_{name}.json").read_text()) for name in ("100", "fakesegm100_results")
    )
    published = re.findall(r"\] = (\S+)", (folder / "val2014_fake_eval_res.txt").read_text().partition("type=segm")[2])
    scores = scored(truth, [result | {"bbox": [0, 0, 1, 1]} for result in results], tmp_path)
    summary = [scores.summary[f"mask_{name}"] for name in SUMMARY]
    assert [f"{figure:.3f}" for figure in summary] == published[:12]
    assert summary == pytest.approx(list(by_pycocotools(truth, results, "segm").stats), abs=1e-6)
    assert summary[0] == pytest.approx(0.319545, abs=1e-6)


def random_scene(seed):
    random = np.random.default_rng(seed)
    boxes = np.column_stack([random.uniform(0, 150, (80, 2)), random.uniform(8, 140, (80, 2))]).round(2)
    objects = [
        {
            "id": n + 1,
            "image_id": n % 9,
            "category_id": 3 + 4 * (n % 2),
            "bbox": box,
            "area": box[2] * box[3],
            "iscrowd": int(n % 17 == 0),
        }
        for n, box in enumerate(boxes.tolist())
    ]
    results = [
        {key: one[key] for key in ("image_id", "category_id")}
        | {"bbox": (one["bbox"] + random.normal(0, 2, 4)).tolist(), "score": random.random()}
        for one in objects[10:] * 2
    ]
    images = [{"id": n, "file_name": f"{n}.png", "width": 300 + n, "height": 300} for n in range(10)]
    categories = [{"id": number, "name": name} for number, name in [(3, "a"), (7, "b"), (9, "unseen")]]
    return {"images": images, "annotations": objects, "categories": categories}, results


@pytest.mark.parametrize("seed", range(3))
def test_scores_equal_those_of_pycocotools(tmp_path, seed):
    truth, results = random_scene(seed)
    scores, oracle = scored(truth, results, tmp_path), by_pycocotools(truth, results)
    assert scores.summary == pytest.approx(dict(zip(SUMMARY, oracle.stats, strict=True)), abs=1e-9)
    by_class = oracle.eval["precision"][..., 0, -1].mean((0, 1))
    assert [row.ap for row in scores.classes] == [pytest.approx(by_class[0]), pytest.approx(by_class[1]), None]


def test_no_detections_score_0(tmp_path):
    assert scored(random_scene(0)[0], [], tmp_path).summary["ap"] == 0


@pytest.mark.parametrize("found_difficult", [False, True])
def test_a_difficult_object_is_neither_hit_nor_miss(tmp_path, found_difficult):
    def box(left, difficult):
        corners = f"<xmin>{left}</xmin><ymin>10</ymin><xmax>{left + 30}</xmax><ymax>40</ymax>"
        return f"<object><name>cell</name><difficult>{difficult}</difficult><bndbox>{corners}</bndbox></object>"

    for name in ("Annotations", "JPEGImages"):
        (tmp_path / name).mkdir()
    cv2.imwrite(str(tmp_path / "JPEGImages/a.jpg"), np.zeros((100, 100), np.uint8))
    (tmp_path / "Annotations/a.xml").write_text(f"<annotation>{box(10, 0)}{box(60, 1)}</annotation>")
    split = load_data(Config(data=str(tmp_path)), hold_out=False).splits["val"]
    plain, difficult = split[0]["objects"]["bbox"]
    rows = [[0, *plain, 0.5, 0], *[[0, *difficult, 0.9, 0]] * found_difficult]
    assert Scorer(split, ["cell"])(Found(np.array(rows))).summary["ap"] == pytest.approx(1)


def test_overlaps_are_suppressed_within_a_class_only():
    boxes = torch.tensor([[[0, 0, 10, 10], [0, 0, 10, 11], [20, 20, 30, 30.0]]])
    scores = torch.tensor([[[0.9, 0.0], [0.8, 0.7], [0.0005, 0.6]]])
    (found,) = suppress_overlaps(boxes, scores)
    expected = [[0, 0, 10, 10, 0.9, 0, 0], [0, 0, 10, 11, 0.7, 1, 1], [20, 20, 30, 30, 0.6, 1, 2]]
    assert found == pytest.approx(np.array(expected))


def test_a_canvas_is_padded_only_to_the_stride():
    assert [canvas_shape(size, 320, 32) for size in [(640, 480), (300, 900), (5000, 10)]] == [
        (256, 320),
        (320, 128),
        (64, 320),
    ]
