"""The YOLOv5 sizes, under either head."""

import math

from yolo_accel.models.anchor_head import Anchors
from yolo_accel.models.graph import Architecture, Layer
from yolo_accel.models.yolov3 import COCO_ANCHORS

SIZES = {"n": (0.33, 0.25), "s": (0.33, 0.5), "m": (0.67, 0.75), "l": (1.0, 1.0), "x": (1.33, 1.25)}  # depth, width


def scaled_repeats(repeats: int, depth: float) -> int:
    return max(round(repeats * depth), 1) if repeats > 1 else repeats


def scaled_channels(channels: int, width: float) -> int:
    return math.ceil(channels * width / 8) * 8


def yolov5(letter: str, anchors: Anchors | None = COCO_ANCHORS) -> Architecture:
    depth, width = SIZES[letter]

    def layer(block: str, channels: int, **options: int) -> Layer:
        return Layer(block, {"channels": scaled_channels(channels, width), **options})

    def down(channels: int) -> Layer:
        return layer("Conv", channels, kernel=3, stride=2)

    def merge(source: int, channels: int) -> list[Layer]:
        return [
            Layer("Concat", source=[-1, source]),
            layer("C3", channels, shortcut=False, repeats=scaled_repeats(3, depth)),
        ]

    layers = [layer("Conv", 64, kernel=6, stride=2, padding=2)]
    for channels, repeats in ((128, 3), (256, 6), (512, 9), (1024, 3)):
        layers += [down(channels), layer("C3", channels, repeats=scaled_repeats(repeats, depth))]
    layers.append(layer("SPP", 1024))
    for source, channels in ((6, 512), (4, 256)):
        layers += [layer("Conv", channels), Layer("Upsample"), *merge(source, channels)]
    for source, channels in ((14, 256), (10, 512)):
        layers += [down(channels), *merge(source, 2 * channels)]
    outputs = [17, 20, 23]
    if anchors is None:
        return Architecture(f"yolov5{letter}u", layers, Layer("AnchorFree", {}, outputs))
    return Architecture(f"yolov5{letter}", layers, Layer("Anchor", {"anchors": anchors}, outputs))
