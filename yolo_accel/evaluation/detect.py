"""Detections for a split's images. Batches are fixed by the data, so sharing them out among ranks changes nothing."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import batched, chain, starmap
from typing import NamedTuple

import numpy as np
import torch

from yolo_accel.data.loader import Loader
from yolo_accel.evaluation.canvas import Canvases, Shape, canvas_shape, on_canvases
from yolo_accel.evaluation.lanes import in_lanes
from yolo_accel.evaluation.network import Network, Seen, images_at_once
from yolo_accel.evaluation.suppression import FOR_SCORING


class Found(NamedTuple):
    rows: np.ndarray  # [n, 7]: image, left, top, width, height (original pixels), score, class
    masks: Sequence[str] = ()  # from a segmenter: each row's, as COCO's compressed run lengths

    @classmethod
    def joined(cls, parts: Iterable["Found"]) -> "Found":
        """In the order of the images, however they were shared out."""
        rows, masks = zip(cls(np.zeros((0, 7))), *parts, strict=True)
        whole = cls(np.concatenate(rows), list(chain(*masks)))
        return whole.take(np.argsort(whole.rows[:, 0], kind="stable"))

    def take(self, index: np.ndarray) -> "Found":
        return Found(self.rows[index], [self.masks[row] for row in index] if self.masks else ())


class Detections:
    def __init__(self, loader: Loader, stride: int, device: torch.device, most_images: int | None = None) -> None:
        self.loader = loader
        by_shape: dict[Shape, list[int]] = {}
        for index in range(len(loader.samples)):
            shape = canvas_shape(loader.samples.original_size(index), loader.samples.size, stride)
            by_shape.setdefault(shape, []).append(index)
        size = images_at_once(device, loader.samples.size)
        size = min(size, most_images or size)
        self.batches = [
            (shape, list(batch)) for shape, indices in sorted(by_shape.items()) for batch in batched(indices, size)
        ]

    def of(self, network: Network, rank: int = 0, ranks: int = 1) -> Iterator[Found]:
        """For each of the rank's images: one at a time, since a large one's masks take long enough to need a tick."""
        batches = self.loader.ahead(self._load, self.batches[rank::ranks])
        for batch in in_lanes(partial(self._detect, network), batches):
            yield from starmap(self._found, batch)

    def _load(self, batch: tuple[Shape, Sequence[int]]) -> tuple[list[int], Canvases]:
        """The images that could be read."""
        shape, indices = batch
        images = {index: image for index in indices if (image := self.loader.pixels(index)) is not None}
        return list(images), on_canvases(list(images.values()), shape)

    def _detect(self, network: Network, batch: tuple[list[int], Canvases]) -> list[tuple[int, Seen]]:
        indices, canvases = batch
        sizes = [self.loader.samples.original_size(index) for index in indices]
        return list(zip(indices, network.detect(canvases, sizes, FOR_SCORING), strict=True)) if indices else []

    def _found(self, index: int, seen: Seen) -> Found:
        boxes, scores, classes, masks = seen
        rows = np.column_stack([np.full(len(boxes), index), boxes[:, :2], boxes[:, 2:] - boxes[:, :2], scores, classes])
        size = self.loader.samples.original_size(index)
        return Found(rows, [mask.run_lengths(*size) for mask in masks or ()])
