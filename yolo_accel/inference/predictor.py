"""A trained model, ready to predict."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from yolo_accel.config import Task
from yolo_accel.data.images import UnreadableImage
from yolo_accel.errors import UserError
from yolo_accel.evaluation.canvas import Shape, canvas_shape, on_canvases
from yolo_accel.evaluation.lanes import in_lanes
from yolo_accel.evaluation.network import Network, Seen, images_at_once
from yolo_accel.evaluation.suppression import Selection
from yolo_accel.inference.networks import Device, open_network
from yolo_accel.inference.pictures import BYTES_IN_A_BATCH, Opened, Picture, Source, in_batches, pictures_in
from yolo_accel.inference.results import Result
from yolo_accel.inference.sources import File


class Unreadable(NamedTuple):
    file: File
    cause: str

    def __str__(self) -> str:
        return f"Cannot read {self.file.path}: {self.cause}."


def load(
    model: str | os.PathLike[str],
    *,
    device: Device | None = None,
    precision: str | None = None,
    imgsz: int | None = None,
    batch_size: int | None = None,
) -> "Predictor":
    """Open a run's folder, a weights file, an ONNX file or a Hub id.

    `device` is `"cpu"`, `"cuda:1"` or a GPU's number, and by default a GPU if there is one. `precision` is `"fp32"`,
    `"bf16"` or `"fp16"`. `imgsz` is by default the size that the model was trained at.
    """
    network, own_imgsz, _ = open_network(os.fspath(model), device, precision)
    return Predictor(network, own_imgsz if imgsz is None else imgsz, batch_size)


@dataclass(frozen=True, repr=False)
class Predictor:
    """What `load` gives. It may be called from several threads at once."""

    network: Network
    imgsz: int
    batch_size: int | None = None

    def __post_init__(self) -> None:
        self.network.padding_step(self.imgsz)
        if self.batch_size is not None and self.batch_size < 1:
            raise UserError(f"The batch size is {self.batch_size}, but it must be at least 1.")

    def __repr__(self) -> str:
        return f"<Predictor: {self.task}, {len(self.classes)} classes, {self.imgsz} pixels, on {self.device}>"

    @property
    def classes(self) -> list[str]:
        return self.network.classes

    @property
    def task(self) -> Task:
        return self.network.task

    @property
    def device(self) -> torch.device:
        return self.network.device

    def predict(
        self,
        source: Source | Iterable[Source],
        *,
        conf: float = 0.25,
        iou: float = 0.7,
        max_detections: int = 300,
        classes: Sequence[str | int] | None = None,
        agnostic: bool = False,
    ) -> list[Result]:
        """One result for each image or frame, in order.

        A source is an image file, a video, a folder, a glob, a PIL image, an RGB array or a tensor; or any iterable of
        those. A file that cannot be read is an error if it was named, and a warning if a folder or a glob found it.
        `classes` keeps only those, by name or number. With `agnostic`, a box also suppresses those of other classes.
        """
        selection = Selection(conf, iou, max_detections, agnostic, self.class_ids(classes))
        return list(self._results(source, selection, keep_pixels=False))

    __call__ = predict

    def stream(
        self,
        source: Source | Iterable[Source],
        *,
        conf: float = 0.25,
        iou: float = 0.7,
        max_detections: int = 300,
        classes: Sequence[str | int] | None = None,
        agnostic: bool = False,
    ) -> Iterator[Result]:
        """As `predict`, but giving each result as it is ready, and reading only a few batches ahead."""
        selection = Selection(conf, iou, max_detections, agnostic, self.class_ids(classes))
        return self._results(source, selection, keep_pixels=True)

    def class_ids(self, classes: Sequence[str | int] | None) -> tuple[int, ...] | None:
        """From names or numbers. A name comes first, since classes may be called `1` and `2`."""
        if classes is None:
            return None
        known: dict[str | int, int] = {key: at for at in range(len(self.classes)) for key in (at, str(at))}
        known |= {name: at for at, name in enumerate(self.classes)}
        classes = [classes] if isinstance(classes, str | int) else classes
        if unknown := [name for name in classes if name not in known]:
            listed = ", ".join(f"`{name}`" for name in self.classes[:100]) + ", ..." * (len(self.classes) > 100)
            raise UserError(f"The model has no class `{unknown[0]}`.", f"Give a number from 0, or one of {listed}.")
        return tuple(known[name] for name in classes)

    def run[Made](
        self, pictures: Iterable[Picture], selection: Selection, then: Callable[[Result], Made], keep_pixels: bool
    ) -> Iterator[Made | Unreadable]:
        """`then` is given each result in the lane that found it, so that drawing and writing are spread out too."""

        def work(batch: list[Picture]) -> list[Made | Unreadable]:
            results = self._predict(batch, selection, keep_pixels)
            return [result if isinstance(result, Unreadable) else then(result) for result in results]

        for made in in_lanes(work, in_batches(pictures, self.batch_size or images_at_once(self.device, self.imgsz))):
            yield from made

    def _results(self, source: Source | Iterable[Source], selection: Selection, keep_pixels: bool) -> Iterator[Result]:
        if caveat := self.network.caveat(selection):
            warnings.warn(caveat, stacklevel=3)
        for result in self.run(pictures_in(source), selection, lambda result: result, keep_pixels):
            if isinstance(result, Result):
                yield result
            elif result.file.is_named:
                raise UserError(str(result))
            else:
                warnings.warn(str(result), stacklevel=3)

    def _predict(self, batch: list[Picture], selection: Selection, keep_pixels: bool) -> list[Result | Unreadable]:
        """Images share a forward pass only where their canvases have one shape, so that none affects another."""
        step, room = self.network.padding_step(self.imgsz), BYTES_IN_A_BATCH // len(batch) if keep_pixels else 0
        results: dict[int, Result | Unreadable] = {}
        by_shape: dict[Shape, dict[int, Opened]] = {}
        for at, picture in enumerate(batch):
            try:
                image = picture.opened(self.imgsz, room)
                by_shape.setdefault(canvas_shape(image.size, self.imgsz, step), {})[at] = image
            except UnreadableImage as error:
                assert picture.file
                results[at] = Unreadable(picture.file, error.cause)
        for shape, images in by_shape.items():
            shrunk, sizes, _ = zip(*images.values(), strict=True)
            for at, seen in zip(images, self.network.detect(on_canvases(shrunk, shape), sizes, selection), strict=True):
                results[at] = self._result(batch[at], images[at], seen)
        return [results[at] for at in range(len(batch))]

    def _result(self, picture: Picture, image: Opened, seen: Seen) -> Result:
        shows = np.flatnonzero((seen.boxes_xyxy[:, 2:] > seen.boxes_xyxy[:, :2]).all(1))  # not only in the padding
        return Result(
            boxes=seen.boxes_xyxy[shows].astype(np.float32),
            scores=seen.scores[shows],
            class_ids=seen.classes[shows].astype(np.int64),
            classes=self.classes,
            width=image.size[0],
            height=image.size[1],
            path=picture.file.path if picture.file else None,
            frame=picture.frame,
            _masks=None if seen.masks is None else [seen.masks[at] for at in shows],
            _pixels=image.original,
        )
