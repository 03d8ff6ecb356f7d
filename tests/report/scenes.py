"""Validations whose every object and detection is chosen, and pages as a reader sees them."""

import re
from html import unescape

import numpy as np
from datasets import Dataset

from yolo_accel.data.schema import features
from yolo_accel.evaluation.detect import Found
from yolo_accel.evaluation.scoring import Scorer
from yolo_accel.report.analysis import analyse


def analysed(*scene):
    return analyse(matched(*scene), 1)


def matched(classes, images, detections, masks=()):
    """An image is a list of objects: class, box, and perhaps `crowd` or `difficult`. Detections are `Found.rows`."""
    rows = [
        {"image": {"path": f"{index}.jpg"}, "file_name": f"{index}.jpg", "image_id": -index, "checksum": 0}
        | {"width": 200, "height": 100}
        | {
            "objects": {
                "bbox": [box for _, box, *_ in objects],
                "category": [category for category, *_ in objects],
                "area": [box[2] * box[3] for _, box, *_ in objects],
                "iscrowd": ["crowd" in each for each in objects],
                "difficult": ["difficult" in each for each in objects],
                "masks": [{"polygons": [], "rle": None}] * len(objects),
            }
        }
        for index, objects in enumerate(images)
    ]
    split = Dataset.from_list(rows, features(classes, "int64"))
    scorer = Scorer(split, classes, "segment" if masks else "detect")
    return scorer.match(Found(np.array(detections, float).reshape(-1, 7), masks))


def crowded(classes, images, seed=0):
    """Eight objects an image, apart from each other. Most are found, some as the next class, among false detections."""
    random, truth, detections = np.random.default_rng(seed), [], []
    for image in range(images):
        truth.append([(int(random.integers(classes)), [25 * at, 10, 20, 20]) for at in range(8)])
        for category, box in truth[-1]:
            detections.append([image, *box, random.random() ** 0.5, (category + (random.random() < 0.2)) % classes])
            detections.append([image, box[0], 60, 20, 20, random.random() ** 3, random.integers(classes)])
    return truth, detections


def text_of(page):
    markup = re.sub(r"<(style|script)>.*?</\1>", "", page.read_text("utf-8"), flags=re.S)
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", markup)).split())
