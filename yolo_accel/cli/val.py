"""`val`."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from yolo_accel.cli.options import with_options
from yolo_accel.cli.paths import run_of
from yolo_accel.config import Config, validated
from yolo_accel.data.options import DataOptions
from yolo_accel.distributed.machine import select_devices
from yolo_accel.errors import UserError
from yolo_accel.files import write_whole
from yolo_accel.imports import heavy_imports
from yolo_accel.runs.folder import Run
from yolo_accel.runs.ranking import LABELS
from yolo_accel.terminal import say, table


@with_options(DataOptions, exclude=["cache"])
def val(
    model: Annotated[str, typer.Argument(help="A run's folder, a weights file, an ONNX file or a Hub id.")],
    split: Annotated[str, typer.Option(help="The split to score.")] = "val",
    imgsz: Annotated[int | None, typer.Option(help="Default: the size that the model was trained at.")] = None,
    devices: Annotated[str | None, typer.Option(help="A GPU's number, or `cpu`.")] = None,
    precision: Annotated[str, typer.Option(help="fp32, bf16, or on a GPU fp16.")] = "fp32",
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    save_json: Annotated[Path | None, typer.Option(help="Write the detections here, as COCO results.")] = None,
    **options: Any,
) -> None:
    """Score a model with COCO's AP. A run's own data is the default."""
    if save_json:
        _require_free(save_json)
    config = validated(options | {"devices": devices})
    select_devices(config.devices)

    with heavy_imports():
        from yolo_accel.data.load import examine, load_data
        from yolo_accel.evaluation.evaluate import evaluate
        from yolo_accel.inference.networks import open_network, use_every_core

    use_every_core()
    network, own_imgsz, own_fingerprint = open_network(model, None, precision)
    run = run_of(model)
    own = run and _as_trained_on(run, options)
    is_own_data = bool(own or (own_fingerprint and examine(config)[1].summary.fingerprint == own_fingerprint))
    data = load_data(own or config, hold_out=is_own_data)  # a model is not scored on images that it trained on
    for note in data.notes:
        say(note)
    evaluation = evaluate(network, data, split, imgsz or own_imgsz, say)
    if save_json:
        write_whole(save_json, msgspec.json.encode(evaluation.as_coco_results()))
    summary, classes, images = evaluation.scores.summary, evaluation.scores.classes, len(data.splits[evaluation.split])
    keys = [key for key in LABELS if key in summary]
    rows = [{key: getattr(row, key) for key in ("name", "objects", *keys)} for row in classes]
    if as_json:
        return print(msgspec.json.encode(summary | {"images": images, "classes": rows}).decode())
    rows.append({"name": f"all, in {images} images", "objects": sum(row.objects for row in classes), **summary})
    cells = [(row["name"], row["objects"], *("-" if row[k] is None else f"{row[k]:.3f}" for k in keys)) for row in rows]
    return print(table(("class", "objects", *map(LABELS.__getitem__, keys)), cells))


def _as_trained_on(run: Run, options: dict[str, Any]) -> Config | None:
    """The data's options as the run had them, if `options` name its own data: in the same place, or a copy."""
    from yolo_accel.data.load import load_data

    recorded = run.config()
    config = validated({key: getattr(recorded, key) for key in DataOptions.__struct_fields__} | options)
    if Path(str(config.data)).resolve() != Path(str(recorded.data)).resolve():
        try:
            load_data(config, expected=run.data_manifest())
        except UserError:
            return None
    return config


def _require_free(path: Path) -> None:
    """Earlier results may be replaced. Anything else, such as the labels, may not."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and path.stat().st_size:
            msgspec.json.decode(path.read_bytes(), type=list[_Result])
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None
    except msgspec.DecodeError:
        raise UserError(f"{path} holds something other than results.", "Give --save-json another name.") from None


class _Result(msgspec.Struct):
    score: float
