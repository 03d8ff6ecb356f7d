"""Generated pictures of cluttered, overlapping shapes."""

from typing import Any

import cv2
import numpy as np

from yolo_accel.data.draft import Draft, Entry, Reading, Split, labels_from_rows
from yolo_accel.data.places import keep

SIDE = 128
IMAGES = {"train": 512, "val": 96}
SMALLEST, LARGEST = 16, 56
MOST_HIDDEN = 0.2


def _ring(points: int, inner: float = 1) -> np.ndarray:
    angles = np.arange(points) * 2 * np.pi / points
    return np.stack([np.sin(angles), -np.cos(angles)], axis=1) * np.resize([1, inner], points)[:, None]


_ARM = np.array([-0.3 - 1j, 0.3 - 1j, 0.3 - 0.3j])
OUTLINES = {
    "circle": _ring(24),
    "square": np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]]),
    "triangle": _ring(3),
    "cross": np.concatenate([_ARM * 1j**turn for turn in range(4)]).view(float).reshape(-1, 2),
}


def read(reading: Reading) -> Draft:
    splits = {}
    for seed, (name, count) in enumerate(IMAGES.items()):
        entries, rows = [], []
        for index in range(count):
            pixels, objects = _picture(np.random.default_rng([seed, index]))
            path = str(keep(reading.scratch, cv2.imencode(".png", pixels)[1].tobytes()))
            entries.append(Entry(path, "demo", f"{name}_{index:03}.png", id=index + 1, embedded=True))
            rows += [{"image": index, "place": place, **shape} for place, shape in enumerate(objects, 1)]
            reading.disk.progress(index + 1, count)
        splits[name] = Split(entries, labels_from_rows(rows))
    return Draft("generated", list(OUTLINES), splits, "xywh", "pixels")


def _picture(random: np.random.Generator) -> tuple[np.ndarray, list[dict[str, Any]]]:
    pixels = cv2.resize(random.integers(20, 100, (4, 4, 3), np.uint8), (SIDE, SIDE))
    for _ in range(12):
        start, end = random.integers(0, SIDE, (2, 2)).tolist()
        cv2.line(pixels, start, end, random.integers(0, 140, 3).tolist(), 1, cv2.LINE_AA)
    objects: list[dict[str, Any]] = []
    areas: list[int] = []
    owner = np.zeros((SIDE, SIDE), np.uint8)  # the object that each pixel shows, from 1
    for _ in range(random.integers(3, 9)):
        category = int(random.integers(len(OUTLINES)))
        polygon = _placed(list(OUTLINES.values())[category], random)
        points = [np.rint((polygon - 0.5) * 16).astype(np.int32)]  # OpenCV counts from pixels' centres, in 1/16ths
        covered = cv2.fillPoly(owner.copy(), points, (len(objects) + 1,), shift=4)
        *visible, area = np.bincount(np.asarray(covered, np.uint8).ravel())[1:].tolist()
        if (np.array(visible) >= (1 - MOST_HIDDEN) * np.array(areas)).all():
            owner[:] = covered
            colour = random.permutation(np.array([255, random.integers(40, 256), random.integers(40, 160)]))
            cv2.fillPoly(pixels, points, colour.tolist(), cv2.LINE_AA, shift=4)
            areas.append(area)
            objects.append({"category": category, "polygons": [polygon.ravel().tolist()]})
    return pixels, objects


def _placed(outline: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The outline, tilted, stretched and moved to somewhere inside the picture."""
    tilt = random.uniform(-0.2, 0.2)
    turned = outline @ np.array([[np.cos(tilt), np.sin(tilt)], [-np.sin(tilt), np.cos(tilt)]])
    size = np.exp(random.uniform(np.log(SMALLEST), np.log(LARGEST))) * random.uniform(0.9, 1.1, 2)
    return ((turned - turned.min(axis=0)) / np.ptp(turned, axis=0) * size + random.uniform(1, SIDE - 1 - size)).round(2)
