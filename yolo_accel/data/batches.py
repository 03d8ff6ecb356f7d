"""One rank's training batches. They depend on the seed and the step alone, so there is no state to save.

Each image is decoded once an epoch and stays on the device for a few steps, where later mosaics reuse it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from yolo_accel.data.augment.boxes import move_boxes
from yolo_accel.data.augment.masks import Placed, paint, to_stamps, visible
from yolo_accel.data.augment.pixels import Scenes, drawn
from yolo_accel.data.augment.plan import EMPTY, HISTORY, MaskPlan, Plan, View, draw_mask_plan, draw_plan, in_pixels
from yolo_accel.data.loader import Loader
from yolo_accel.data.masks import STAMP_SIDE
from yolo_accel.data.schedule import Schedule
from yolo_accel.data.sending import sent
from yolo_accel.objects import MaskedObjects, Objects

FEWEST_OBJECT_ROWS = 32
_NO_TARGETS = (np.zeros((0, 4), np.float32), np.zeros(0, np.int64))
_NO_STAMPS = np.zeros((0, STAMP_SIDE, STAMP_SIDE), np.uint8)
Labels = list[np.ndarray]  # the columns of `Objects`; with masks, also the stamps and the matrices that read them


class Batch(NamedTuple):
    images: Tensor  # [n, 3, S, S], RGB from 0 to 1, channels last
    objects: Objects | MaskedObjects


class Tiles(NamedTuple):
    """The images of one step, before augmentation."""

    pixels: Tensor  # uint8 [slots, S, S, 3]
    sizes: np.ndarray  # [slots, 2], width and height; 0 for an unreadable image
    targets: list[tuple[np.ndarray, ...]]  # boxes and classes, and for a segmenter stamps


class Batches:
    def __init__(self, schedule: Schedule, loader: Loader, device: torch.device, rank: int = 0, ranks: int = 1) -> None:
        config, order = schedule.config, schedule.order
        self.config, self.order, self.schedule, self.loader, self.device = config, order, schedule, loader, device
        self.ranks, self.with_masks = ranks, config.task == "segment"
        self.no_targets = (*_NO_TARGETS, _NO_STAMPS) if self.with_masks else _NO_TARGETS
        self.slots = np.arange(rank, order.batch_size, ranks)
        ring = (HISTORY + 1, len(self.slots))
        self.pixels = torch.zeros((*ring, config.imgsz, config.imgsz, 3), dtype=torch.uint8, device=device)
        self.sizes = np.zeros((*ring, 2))
        self.targets: list[list[tuple[np.ndarray, ...]]] = [[] for _ in range(HISTORY + 1)]

    def starting_at(self, first_step: int) -> Iterator[Iterator[Batch]]:
        """For each step to the end of the run, its micro-batches. Use them up before asking for the next step."""
        steps = range(first_step - HISTORY * self.schedule.mixing(first_step), self.schedule.total_steps)
        for step, tiles in zip(steps, self.loader.ahead(self._load, steps), strict=True):
            row = step % len(self.pixels)
            self.pixels[row].copy_(tiles.pixels, non_blocking=True)
            self.sizes[row], self.targets[row] = tiles.sizes, tiles.targets
            if step >= first_step:
                yield self._micro_batches(step)

    def _load(self, step: int) -> Tiles:
        pixels = torch.empty(self.pixels.shape[1:], dtype=torch.uint8, pin_memory=self.device.type == "cuda")
        tiles = Tiles(pixels, np.zeros((len(self.slots), 2)), [self.no_targets] * len(self.slots))
        canvas = pixels.numpy()
        for slot, index in enumerate(self.order.indices(step)[self.slots].tolist()):
            if (image := self.loader.pixels(index)) is not None:
                height, width = image.shape[:2]
                canvas[slot, :height, :width] = image
                tiles.sizes[slot], tiles.targets[slot] = (width, height), self.loader.samples.targets(index)
                if self.with_masks:
                    tiles.targets[slot] += (self.loader.samples.stamps(index),)
        return tiles

    def _micro_batches(self, step: int) -> Iterator[Batch]:
        """Every rank gets the same number of them, empty ones if need be."""
        terms = self.config, step, self.order.batch_size, self.schedule.mixing(step)
        plan, mask_plan = draw_plan(*terms), draw_mask_plan(*terms) if self.with_masks else None
        count = self.order.count(step)
        most_on_a_rank = -(-count // self.ranks)
        parts = max(self.config.passes, -(-most_on_a_rank // (self.config.micro_batch or most_on_a_rank)))
        for rows in np.array_split(np.flatnonzero(self.slots < count), parts):
            yield self._augment(step, plan, mask_plan, rows)

    def _augment(self, step: int, plan: Plan, mask_plan: MaskPlan | None, rows: np.ndarray) -> Batch:
        slots = self.slots[rows]
        images, labels = self._show(step, plan.main.take(slots), rows)
        own, cover = len(labels[0]), None
        if mask_plan and mask_plan.paste_seeds[slots].any():
            cover, labels = self._paste(step, mask_plan, rows, images, labels)
        if len(mixed := np.flatnonzero(plan.blend[slots])):
            others, more = self._show(step, plan.blended.take(slots[mixed]), rows[mixed])
            index, share = self._send(mixed), self._send(plan.blend[slots[mixed]], torch.float32)
            images[index] = images[index].lerp(others, share.view(-1, 1, 1, 1))
            labels = _joined(labels, more, mixed)
        images = images.contiguous(memory_format=torch.channels_last)
        padding = max(FEWEST_OBJECT_ROWS, 1 << len(labels[0]).bit_length()) - len(labels[0])
        padded = [np.concatenate([part, np.zeros((padding, *part.shape[1:]), part.dtype)]) for part in labels[:3]]
        objects = Objects(*map(self._send, padded))
        if not mask_plan:
            return Batch(images, objects)
        margins = self._send(mask_plan.margins[slots[labels[0]]], torch.float32)
        shapes = visible(
            self._placed(labels), margins, images.shape[-1], cover, self._send(np.arange(len(margins)) < own)
        )
        shapes = [torch.cat([part, part.new_zeros(padding, *part.shape[1:])]) for part in shapes]
        return Batch(images, MaskedObjects(objects.image, objects.classes, *shapes))

    def _paste(
        self, step: int, plan: MaskPlan, rows: np.ndarray, images: Tensor, labels: Labels
    ) -> tuple[Tensor, Labels]:
        """Paste objects into `images`. Gives the pixels that they cover, and the labels with theirs added."""
        taking = np.flatnonzero(plan.paste_seeds[self.slots[rows]])
        slots = self.slots[rows[taking]]
        donors, offered = self._show(step, plan.donor.take(slots), rows[taking])
        chosen, index = plan.pasted(slots, offered[0]), self._send(taking)
        labels = _joined(labels, [column[chosen] for column in offered], taking)
        pasted = self._placed([column[len(column) - len(chosen) :] for column in labels])
        cover = paint(pasted, len(images), images.shape[-1])
        images[index] = donors.where(cover[index, None], images[index])
        return cover, labels

    def _placed(self, labels: Labels) -> Placed:
        image, _, *shapes = labels
        return Placed(*map(self._send, (image, *shapes)))

    def _show(self, step: int, view: View, rows: np.ndarray) -> tuple[Tensor, Labels]:
        """The view's images and labels."""
        side = self.schedule.side(step)
        ring_rows = (step - view.ages) % len(self.pixels)
        sizes = self.sizes[ring_rows, rows[:, None]] * (view.ages != EMPTY)[..., None]
        to_plane = in_pixels(view, sizes, self.config.imgsz, side)
        scenes = Scenes(ring_rows * len(self.slots) + rows[:, None], sizes, to_plane, view.hsv)
        images = drawn(self.pixels.flatten(0, 1), scenes, side)

        image, tile = np.nonzero(view.ages != EMPTY)
        targets = [self.targets[ring][row] for ring, row in zip(ring_rows[image, tile], rows[image], strict=True)]
        fractions, classes, *masks = map(np.concatenate, zip(self.no_targets, *targets, strict=True))
        image, tile = np.repeat([image, tile], [len(boxes) for boxes, *_ in targets], axis=1)
        boxes, keep = move_boxes(fractions, tile, sizes[image, tile], np.linalg.inv(to_plane)[image], side)
        if masks:
            masks.append(to_stamps(fractions, tile, sizes[image, tile], to_plane[image]))
        return images, [column[keep] for column in (image, classes, boxes, *masks)]

    def _send(self, array: np.ndarray, dtype: torch.dtype | None = None) -> Tensor:
        return sent(array, self.device, dtype)


def _joined(labels: Labels, more: Labels, images: np.ndarray) -> Labels:
    """`more` counts through `images`."""
    return [np.concatenate(pair) for pair in zip(labels, [images[more[0]], *more[1:]], strict=True)]
