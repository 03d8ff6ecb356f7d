"""YOLOv3, its tiny and its SPP variants. Layers are numbered as in their darknet files."""

from yolo_accel.models.anchor_head import Anchors
from yolo_accel.models.graph import Architecture, Layer

DARKNET_EPSILON = 1e-6
COCO_ANCHORS: Anchors = [
    [[10, 13], [16, 30], [33, 23]],
    [[30, 61], [62, 45], [59, 119]],
    [[116, 90], [156, 198], [373, 326]],
]
TINY_ANCHORS: Anchors = [[[10, 14], [23, 27], [37, 58]], [[81, 82], [135, 169], [344, 319]]]
# An output's convolution and its [yolo] section belong to the head. These keep their numbers.
OUTPUT = [Layer("Identity"), Layer("Identity")]


def yolov3(spp: bool = False) -> Architecture:
    layers, stage_ends = [_conv(32, 3)], []
    for channels, repeats in ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)):
        layers += [_conv(channels, 3, 2), *[*_pair(channels // 2), Layer("Add", source=[-1, -3])] * repeats]
        stage_ends.append(len(layers) - 1)
    layers += [*_pair(512), *_pair(512)]
    if spp:
        layers.pop()
        for window, source in ((5, None), (9, -2), (13, -4)):
            layers += [Layer("Identity", source=source)] if source else []
            layers.append(Layer("MaxPool", {"window": window, "stride": 1}))
        layers += [Layer("Concat", source=[-1, -3, -5, -6]), *_pair(512)]
    layers += [*_pair(512), *OUTPUT]
    for channels, source in ((256, stage_ends[3]), (128, stage_ends[2])):
        layers += [*_finer(channels, source), *_pair(channels) * 3, *OUTPUT]
    return _with_head("yolov3-spp" if spp else "yolov3", layers, COCO_ANCHORS)


def yolov3_tiny() -> Architecture:
    layers = []
    for channels in (16, 32, 64, 128, 256, 512):
        layers += [_conv(channels, 3), Layer("MaxPool", {"window": 2, "stride": 1 if channels == 512 else 2})]
    layers += [_conv(1024, 3), *_pair(256), *OUTPUT, *_finer(128, 8), _conv(256, 3), *OUTPUT]
    return _with_head("yolov3-tiny", layers, TINY_ANCHORS)


def _conv(channels: int, kernel: int, stride: int = 1) -> Layer:
    shape = {"channels": channels, "kernel": kernel, "stride": stride, "padding": kernel // 2, "groups": 1}
    return Layer("Conv", shape | {"activation": "leaky", "epsilon": DARKNET_EPSILON})


def _pair(channels: int) -> list[Layer]:
    return [_conv(channels, 1), _conv(2 * channels, 3)]


def _finer(channels: int, source: int) -> list[Layer]:
    """From just before the last output to twice its resolution, joined with a map of the backbone."""
    return [
        Layer("Identity", source=-4),
        _conv(channels, 1),
        Layer("Upsample", {"factor": 2}),
        Layer("Concat", source=[-1, source]),
    ]


def _with_head(name: str, layers: list[Layer], anchors: Anchors) -> Architecture:
    outputs = [index - 1 for index in range(len(layers)) if layers[index : index + 2] == OUTPUT]
    options = {"anchors": anchors[::-1], "spreads": [1.0] * len(outputs), "exponential": True}
    return Architecture(name, layers, Layer("Anchor", options, outputs))
