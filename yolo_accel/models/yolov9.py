"""The YOLOv9 sizes, and timm backbones under the smallest one's neck and head."""

from typing import NamedTuple

from yolo_accel.models.graph import Architecture, Layer


class Size(NamedTuple):
    stem: int
    stages: tuple[tuple[int, int], ...]  # (channels, split) at strides 4, 8, 16 and 32
    backbone_downs: tuple[int, int, int]
    neck: tuple[int, int, int]  # channels at strides 8, 16 and 32
    neck_downs: tuple[int, int]
    repeats: int
    first_repeats: int
    down: str = "AConv"


SIZES = {
    "t": Size(16, ((32, 32), (64, 64), (96, 96), (128, 128)), (64, 96, 128), (64, 96, 128), (48, 64), 3, 0),
    "s": Size(32, ((64, 64), (128, 128), (192, 192), (256, 256)), (128, 192, 256), (128, 192, 256), (96, 128), 3, 0),
    "m": Size(32, ((128, 128), (240, 240), (360, 360), (480, 480)), (240, 360, 480), (240, 360, 480), (184, 240), 1, 1),
    "c": Size(
        64,
        ((256, 128), (512, 256), (512, 512), (512, 512)),
        (256, 512, 512),
        (256, 512, 512),
        (256, 512),
        1,
        1,
        "ADown",
    ),
}


def yolov9(letter: str) -> Architecture:
    size = SIZES[letter]
    backbone = [
        Layer("Conv", {"channels": size.stem, "kernel": 3, "stride": 2}),
        Layer("Conv", {"channels": 2 * size.stem, "kernel": 3, "stride": 2}),
        _elan(*size.stages[0], size.first_repeats),
    ]
    for channels, stage in zip(size.backbone_downs, size.stages[1:], strict=True):
        backbone += [Layer(size.down, {"channels": channels}), _elan(*stage, size.repeats)]
    return _with_neck(f"yolov9{letter}", backbone, size, stride_8=4, stride_16=6)


def on_timm(name: str) -> Architecture:
    backbone = [Layer("Timm", {"name": name}), *(Layer("Pick", {"index": level}, 0) for level in range(3))]
    return _with_neck(f"timm/{name}", backbone, SIZES["t"], stride_8=1, stride_16=2)


def _with_neck(name: str, backbone: list[Layer], size: Size, stride_8: int, stride_16: int) -> Architecture:
    """Pooling, a path down to stride 8, a path back up, and the head."""
    fine, middle, coarse = size.neck
    pooled = len(backbone)
    neck = [
        Layer("SPP", {"channels": coarse, "hidden": coarse // 2}),
        Layer("Upsample"),
        Layer("Concat", source=[-1, stride_16]),
        _elan(middle, middle, size.repeats),
        Layer("Upsample"),
        Layer("Concat", source=[-1, stride_8]),
        _elan(fine, fine, size.repeats),
        Layer(size.down, {"channels": size.neck_downs[0]}),
        Layer("Concat", source=[-1, pooled + 3]),
        _elan(middle, middle, size.repeats),
        Layer(size.down, {"channels": size.neck_downs[1]}),
        Layer("Concat", source=[-1, pooled]),
        _elan(coarse, coarse, size.repeats),
    ]
    return Architecture(
        name, backbone + neck, Layer("AnchorFree", {"box_groups": 4}, [pooled + 6, pooled + 9, pooled + 12])
    )


def _elan(channels: int, split: int, repeats: int) -> Layer:
    return Layer("ELAN", {"channels": channels, "split": split, "hidden": split // 2, "repeats": repeats})
