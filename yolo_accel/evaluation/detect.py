"""Detections for a split's images. Batches are fixed by the data, so sharing them out among ranks changes nothing."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import batched_nms

from yolo_accel.data.augment.pixels import GREY
from yolo_accel.data.loader import Loader
from yolo_accel.evaluation.masks import run_lengths
from yolo_accel.models.graph import Detector
from yolo_accel.models.mask_head import MaskHead

LOWEST_SCORE = 0.001
NMS_OVERLAP = 0.7
MOST_CANDIDATES = 4096  # for each image: an untrained model's cost stays bounded
MOST_DETECTIONS = 300
PIXELS_AT_ONCE = {"cpu": 8 * 320**2, "cuda": 16 * 640**2}


class Inputs(NamedTuple):
    indices: list[int]  # of the images that could be read
    pixels: Tensor  # uint8 [n, H, W, 3]
    placements: np.ndarray  # [n, 4]: left, top, width and height of each image in its canvas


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


class Shape(NamedTuple):
    height: int
    width: int


class Detections:
    def __init__(self, loader: Loader, stride: int, device: torch.device, most_images: int | None = None) -> None:
        self.loader, self.device = loader, device
        by_shape: dict[Shape, list[int]] = {}
        for index in range(len(loader.samples)):
            shape = canvas_shape(loader.samples.original_size(index), loader.samples.size, stride)
            by_shape.setdefault(shape, []).append(index)
        size = max(1, PIXELS_AT_ONCE.get(device.type, PIXELS_AT_ONCE["cpu"]) // loader.samples.size**2)
        size = min(size, most_images or size)
        self.batches = [
            (shape, indices[start : start + size])
            for shape, indices in sorted(by_shape.items())
            for start in range(0, len(indices), size)
        ]

    def of(self, model: Detector, rank: int = 0, ranks: int = 1) -> Iterator[Found]:
        """For each of the rank's images: one at a time, since a large one's masks take long enough to need a tick."""
        for inputs in self.loader.ahead(self._load, self.batches[rank::ranks]):
            if inputs.indices:
                yield from self._detect(model, inputs)

    @torch.inference_mode()
    def _detect(self, model: Detector, inputs: Inputs) -> Iterator[Found]:
        output = model(inputs.pixels.to(self.device).permute(0, 3, 1, 2) / 255)
        for at, kept in enumerate(suppress_overlaps(*model.head.decode(output))):
            index, placement = inputs.indices[at], inputs.placements[at]
            rows, masks = self._in_original(index, placement, kept), []
            if isinstance(model.head, MaskHead):
                masks = run_lengths(
                    output.prototypes[at].cpu().numpy(),
                    output.coefficients[at, kept[:, 6].astype(int)].cpu().numpy(),
                    rows[:, 1:5],
                    placement / model.head.prototype_stride,
                    self.loader.samples.original_size(index),
                )
            yield Found(rows, masks)

    def _load(self, batch: tuple[Shape, Sequence[int]]) -> Inputs:
        shape, indices = batch
        images = {index: image for index in indices if (image := self.loader.pixels(index)) is not None}
        canvases, placements = np.full((len(images), *shape, 3), GREY, np.uint8), np.zeros((len(images), 4))
        for canvas, placement, image in zip(canvases, placements, images.values(), strict=True):
            height, width = image.shape[:2]
            left, top = (shape.width - width) // 2, (shape.height - height) // 2
            canvas[top : top + height, left : left + width] = image
            placement[:] = left, top, width, height
        return Inputs(list(images), torch.from_numpy(canvases), placements)

    def _in_original(self, index: int, placement: np.ndarray, found: np.ndarray) -> np.ndarray:
        size = np.array(self.loader.samples.original_size(index))
        corners = ((found[:, :4].reshape(-1, 2, 2) - placement[:2]) / placement[2:]).clip(0, 1) * size
        boxes_xywh = corners[:, 0], corners[:, 1] - corners[:, 0]
        return np.column_stack([np.full(len(found), index), *boxes_xywh, found[:, 4:6]])


def canvas_shape(original_size: tuple[int, int], side: int, stride: int) -> Shape:
    """The long side is `side`. The short one is padded only to the next multiple of the stride."""
    width, height = (max(1, round(extent * side / max(original_size))) for extent in original_size)
    return Shape(*(max(2, -(-extent // stride)) * stride for extent in (height, width)))


def suppress_overlaps(boxes_xyxy: Tensor, scores: Tensor) -> list[np.ndarray]:
    """For each image, rows of corners, score, class and cell, best first. A box may be kept for several classes."""
    class_count = scores.shape[-1]
    best, pairs = scores.flatten(1).nan_to_num(0).topk(min(MOST_CANDIDATES, scores[0].numel()))
    cells = (pairs // class_count)[..., None]
    boxes = boxes_xyxy.gather(1, cells.expand(-1, -1, 4)).nan_to_num(0, 0, 0)
    candidates = torch.cat([boxes, best[..., None], (pairs % class_count)[..., None], cells], -1)
    found = []
    for rows, count in zip(candidates, (best > LOWEST_SCORE).sum(1).tolist(), strict=True):
        kept = batched_nms(rows[:count, :4], rows[:count, 4], rows[:count, 5], NMS_OVERLAP)
        found.append(rows[kept[:MOST_DETECTIONS]].cpu().numpy())
    return found
