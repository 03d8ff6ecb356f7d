"""`predict`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from yolo_accel.config import validated
from yolo_accel.distributed.machine import select_devices
from yolo_accel.errors import UserError
from yolo_accel.imports import heavy_imports
from yolo_accel.terminal import plain, say

if TYPE_CHECKING:
    from yolo_accel.inference.folder import Tally

CLASSES_NAMED = 8


def predict(
    model: Annotated[str, typer.Argument(help="A run's folder, a weights file, an ONNX file or a Hub id.")],
    sources: Annotated[list[str], typer.Argument(help="Images, videos, folders and globs.")],
    out: Annotated[Path | None, typer.Option(help="Default: a new folder, such as runs/predict1.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier predictions in --out.")] = False,
    draw: Annotated[bool, typer.Option(help="Write drawn pictures and videos.")] = True,
    labels: Annotated[bool, typer.Option("--labels", "--save-txt", help="Write YOLO labels too.")] = False,
    conf: Annotated[float, typer.Option(help="The lowest score that is kept.")] = 0.25,
    iou: Annotated[float, typer.Option(help="A box that overlaps a better one by more is dropped.")] = 0.7,
    agnostic: Annotated[bool, typer.Option("--agnostic", help="Even if the better is of another class.")] = False,
    max_detections: Annotated[int, typer.Option(help="For each image.")] = 300,
    classes: Annotated[list[str] | None, typer.Option(help="Keep only these: names or numbers, with commas.")] = None,
    imgsz: Annotated[int | None, typer.Option(help="Default: the size that the model was trained at.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="Default: by the device and the image size.")] = None,
    devices: Annotated[str | None, typer.Option(help="A GPU's number, or `cpu`.")] = None,
    precision: Annotated[str | None, typer.Option(help="fp32, bf16 or fp16. Default: bf16 where AP holds.")] = None,
) -> None:
    """Find objects in images and videos. Writes drawn copies, predictions.json and, if asked, YOLO labels."""
    began = time.monotonic()
    select_devices(validated({"devices": devices}).devices)

    from tqdm import tqdm

    from yolo_accel.inference.sources import find_files

    files = [file for source in sources for file in find_files(source)]  # a wrong path is told before torch loads

    with heavy_imports():
        from yolo_accel.evaluation.suppression import Selection
        from yolo_accel.inference.folder import Folder
        from yolo_accel.inference.networks import use_every_core
        from yolo_accel.inference.predictor import Unreadable, load

    use_every_core()
    folder = Folder(out, files, draw, labels, overwrite)
    predictor = load(model, precision=precision, imgsz=imgsz, batch_size=batch_size)
    wanted = [name for text in classes for name in _listed(text, predictor.classes)] if classes else None
    selection = Selection(conf, iou, max_detections, agnostic, predictor.class_ids(wanted))
    if caveat := predictor.network.caveat(selection):
        say(caveat)
    total = None if any(file.is_video for file in files) else len(folder.files)
    with tqdm(desc="Predicting", total=total, unit=" images", leave=False, disable=None) as bar:

        def tell(news: object) -> None:
            bar.update()
            if isinstance(news, Unreadable):
                say(str(news))

        tally = folder.fill(predictor, selection, tell)
    if not tally.images + tally.frames:
        raise UserError("None of the files could be read.")
    say(_summary(tally, conf, time.monotonic() - began))
    print(plain(str(folder.path)))


def _listed(text: str, classes: list[str]) -> list[str]:
    """Split at commas, but not at those within a class's name."""
    pieces, names = text.split(","), []
    while pieces:
        whole = (end for end in range(len(pieces), 1, -1) if ",".join(pieces[:end]).strip() in classes)
        end = next(whole, 1)
        names.append(",".join(pieces[:end]).strip())
        pieces = pieces[end:]
    return names


def _summary(tally: "Tally", conf: float, seconds: float) -> str:
    def counted(count: int, noun: str) -> str:
        return f"{count:,} {noun}{'s' * (count != 1)}"

    seen = " and ".join(counted(n, noun) for n, noun in ((tally.images, "image"), (tally.frames, "frame")) if n)
    commonest = [f"{name}: {count:,}" for name, count in tally.objects.most_common(CLASSES_NAMED)]
    commonest += ["..."] * (len(tally.objects) > CLASSES_NAMED)
    found = f"{counted(tally.objects.total(), 'object')} ({'; '.join(commonest)})"
    line = f"Found {found if tally.objects else f'nothing that scores above {conf:g}'} in {seen}, in {seconds:.1f} s."
    return line + f" {counted(len(tally.unreadable), 'file')} could not be read in full." * bool(tally.unreadable)
