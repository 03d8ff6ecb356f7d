"""`export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from yolo_accel.errors import UserError
from yolo_accel.imports import heavy_imports
from yolo_accel.terminal import plain, say


class Format(StrEnum):
    ONNX = "onnx"
    PT2 = "pt2"
    TORCH_EXPORT = "torch.export"


def export(
    model: Annotated[str, typer.Argument(help="A run's folder, a weights file or a Hub id.")],
    form: Annotated[
        Format | None, typer.Option("--format", help="pt2 is torch.export's. Default: by --out, or onnx.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A file or a folder. Default: beside the weights.")] = None,
    imgsz: Annotated[int | None, typer.Option(help="Default: the size that the model was trained at.")] = None,
    static: Annotated[bool, typer.Option("--static", help="Fix the input at one square image.")] = False,
    nms: Annotated[bool, typer.Option("--nms", help="Put NMS in the ONNX graph.")] = False,
    conf: Annotated[float | None, typer.Option(help="With --nms: the lowest score. Default: 0.001.")] = None,
    iou: Annotated[float | None, typer.Option(help="With --nms: the largest overlap. Default: 0.7.")] = None,
    max_detections: Annotated[int | None, typer.Option(help="With --nms: for each image. Default: 300.")] = None,
) -> None:
    """Write a model as ONNX or for torch.export, and check the file against its source."""
    limits = {"conf": conf, "iou": iou, "max_detections": max_detections}
    given: dict = {name: value for name, value in limits.items() if value is not None}
    if given and not nms:
        raise UserError(f"--{next(iter(given)).replace('_', '-')} is a setting of NMS.", "Add --nms, or leave it out.")
    is_onnx = form == Format.ONNX if form else not (out and out.suffix.lower() == ".pt2")

    with heavy_imports():
        from yolo_accel.evaluation.suppression import Selection
        from yolo_accel.inference.export import export as export_model
        from yolo_accel.inference.metadata import Suppression

    selection = Selection(**given)
    suppression = Suppression(selection.conf, selection.iou, selection.max_detections) if nms else None
    path, metadata, differences = export_model(
        model, "onnx" if is_onnx else "pt2", out, imgsz, suppression, static, say
    )
    shape = ", ".join(map(str, metadata.input_shape))
    say(f"It takes images [{shape}], RGB from 0 to 1, and gives {', '.join(metadata.outputs)}.")
    say(f"It agrees with its source: boxes to {differences.pixels:.1g} pixels, scores to {differences.score:.1g}.")
    print(plain(str(path)))
