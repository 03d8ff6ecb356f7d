"""The figures of the report, against scenes that can be counted by eye or by a plain loop."""

import cv2
import numpy as np
import pytest
from pycocotools import mask as rle

from tests.report.scenes import analysed, crowded
from yolo_accel.report.analysis import CONFIDENCES
from yolo_accel.report.pictures import outlines_of

A, B, C, CROWD = [0, 0, 20, 20], [40, 0, 20, 20], [80, 0, 20, 20], [120, 0, 80, 80]


def encoded(mask):
    return rle.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()


def test_hits_misses_confusions_and_what_is_ignored():
    images = [[(0, A), (1, B)], [(0, A), (0, B), (1, C)], [(0, A, "difficult"), (0, CROWD, "crowd")]]
    detections = [
        *([0, *A, 0.9, 0], [0, *B, 0.8, 1], [0, *C, 0.1, 0]),  # two hits, and a false one that is unsure
        *([1, *A, 0.95, 1], [1, 0, 50, 20, 20, 0.9, 0], [1, *C, 0.6, 1]),  # a cat as a dog, a false cat, a hit
        [2, 130, 10, 20, 20, 0.9, 0],  # in the crowd
    ]
    analysis = analysed(["cat", "dog", "unseen"], images, detections)
    assert 0.3 < analysis.confidence < 0.4  # midway between the false one and the least sure hit
    assert analysis.confusion == [(-1, 0, 1), (0, -1, 1), (0, 0, 1), (0, 1, 1), (1, 1, 2)]
    assert [(each.objects, each.precision, each.recall) for each in analysis.classes] == [
        (3, 0.5, 0.3333),
        (2, 0.6667, 1),
        (0, None, None),
    ]
    assert analysis.at_confidence("F1") == pytest.approx((0.4 + 0.8) / 2)
    counted = [(each.name, each.found, each.missed, each.false) for each in analysis.examples]
    assert counted == [("1.jpg", 1, 2, 2), ("2.jpg", 0, 0, 0), ("0.jpg", 2, 0, 0)]
    worst, ignored, _ = analysis.examples
    assert [(shape.name, shape.verdict, shape.box_xywh) for shape in worst.truth] == [
        ("cat", "wrong", [0, 0, 100, 100]),
        ("cat", "wrong", [200, 0, 100, 100]),
        ("dog", "right", [400, 0, 100, 100]),
    ]
    assert {shape.verdict for shape in ignored.truth + ignored.predictions} == {"ignored"}


def test_no_confidence_has_a_better_f1_and_the_parts_agree():
    truth, detections = crowded(classes=3, images=40)
    analysis = analysed(["a", "b", "c"], truth, detections)

    def f1(category, confidence):
        kept = [row for row in detections if row[6] == category and row[5] >= confidence]
        hits = sum((category, row[1:5]) in truth[row[0]] for row in kept)
        return 2 * hits / (len(kept) + analysis.classes[category].objects)

    curve = [np.mean([f1(category, confidence) for category in range(3)]) for confidence in CONFIDENCES]
    assert analysis.by_confidence["F1"] == pytest.approx(curve, abs=1e-4)
    assert curve[CONFIDENCES.index(analysis.confidence)] == pytest.approx(max(curve))
    for category, each in enumerate(analysis.classes):
        assert f1(category, each.best_confidence) == max(f1(category, confidence) for confidence in CONFIDENCES)
        assert np.mean(each.curves["box"]) == pytest.approx(each.scores["ap50"], abs=1e-3)
        assert sum(count for true, _, count in analysis.confusion if true == category) == each.objects
        assert (category, category, round(each.recall * each.objects)) in analysis.confusion
    assert [each.place for each in analysis.examples] == [*range(1, 9), 16, 24, 32, 40]
    mistakes = [each.missed + each.false for each in analysis.examples]
    assert mistakes == sorted(mistakes, reverse=True) and mistakes[0] > mistakes[-1]


@pytest.mark.parametrize("hit, false, expected", [(0.00445, 0.00435, 0.0044), (0.9, 0.0, 0.45)])
def test_the_best_confidence_lies_between_hits_and_false_detections(hit, false, expected):
    assert analysed(["cell"], [[(0, A)]], [[0, *A, hit, 0], [0, *B, false, 0]]).best_confidence == expected


def test_a_segmenter_is_judged_by_its_masks():
    whole, sliver = np.zeros((2, 100, 200))
    whole[:20, :20], sliver[:4, 40:60] = 1, 1
    detections, masks = [[0, *A, 0.9, 0], [0, *B, 0.9, 0]], [encoded(whole), encoded(sliver)]
    analysis = analysed(["cell"], [[(0, A), (0, B)]], detections, masks)
    assert analysis.classes[0].scores["ap50"] == pytest.approx(1)
    assert analysis.confusion == [(-1, 0, 1), (0, -1, 1), (0, 0, 1)]
    assert all(shape.outlines for shape in analysis.examples[0].truth + analysis.examples[0].predictions)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("objects, detections", [([(0, A)], []), ([], [[0, *A, 0.9, 0]]), ([], [])])
def test_with_nothing_found_there_is_no_best_confidence(objects, detections):
    analysis = analysed(["cell"], [objects], detections)
    assert analysis.best_confidence is None and analysis.classes[0].best_confidence is None
    assert (analysis.examples[0].missed, analysis.examples[0].false) == (len(objects), len(detections))


def test_an_outline_follows_its_mask_round_a_hole():
    ring = cv2.ellipse(np.zeros((1500, 2000), np.uint8), (900, 700), (500, 250), 30, 0, 360, 1, 160)
    outlines = outlines_of(encoded(ring), np.array(cv2.boundingRect(ring), float), (2000, 1500))
    drawn = cv2.fillPoly(np.zeros_like(ring), [2 * np.reshape(outline, (-1, 2)) for outline in outlines], 1)
    assert len(outlines) == 2
    assert (drawn & ring).sum() / (drawn | ring).sum() > 0.85
