"""Whether an exported file computes what its source does."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from yolo_accel.evaluation.network import decoded_outputs
from yolo_accel.evaluation.suppression import suppress_overlaps
from yolo_accel.inference.metadata import Metadata, Suppression
from yolo_accel.models.graph import Detector

Run = Callable[[Tensor], Sequence[Tensor]]
TOLERANCE = 2e-3  # of the image's side or the box's, of the best score, and of the largest mask value
LEAST_BEST_SCORE = 0.01  # a trained model sees next to nothing in these images, so a share of 1 would pass any scores
LEAST_SHARE_KEPT_ALIKE = 0.95  # an overlap that lies on the threshold may fall either way
CROWD = 100  # boxes


class Disagreement(Exception):
    pass


class Differences(NamedTuple):
    """The largest that were seen."""

    pixels: float
    score: float


def trial_images(metadata: Metadata) -> Iterator[Tensor]:
    """Batches with shapes at every scale. Each free axis takes other sizes than it was traced with."""
    side, short = metadata.imgsz, 2 * metadata.stride
    shapes = [(1, side, side), (3, short, side), (1, side, short)] if "height" in metadata.free_axes else []
    generator = torch.Generator().manual_seed(0)
    for count, *size in shapes or [(1, side, side), (3 if metadata.free_axes else 1, side, side)]:
        layers = [torch.rand(count, 3, cells, cells, generator=generator) for cells in (3, 7, 23, side)]
        coarse, middling, fine, grain = (F.interpolate(layer, size) for layer in layers)
        yield 0.45 * coarse + 0.35 * middling + 0.15 * fine + 0.05 * grain


@torch.no_grad()
def compare_outputs(run: Run, source: Detector, metadata: Metadata) -> Differences:
    """`source` is as it was trained, so that folding is checked too."""
    pixels = score = 0.0
    for images in trial_images(metadata):
        expected, actual = decoded_outputs(source, images), run(images)
        if [part.shape for part in actual] != [part.shape for part in expected]:
            raise Disagreement(f"its outputs have other shapes for images of {tuple(images.shape)}")
        errors = [(ours - theirs).abs() for ours, theirs in zip(actual, expected, strict=True)]
        allowed = [TOLERANCE * expected[0].abs().amax(-1, keepdim=True).clamp(min=metadata.imgsz)]
        allowed += [TOLERANCE * expected[1].max().clamp(min=LEAST_BEST_SCORE)]
        allowed += [TOLERANCE * part.abs().max().clamp(min=1) for part in expected[2:]]
        for name, error, limit in zip(("boxes", "scores", "coefficients", "prototypes"), errors, allowed, strict=False):
            if not (error <= limit).all():
                raise Disagreement(f"its {name} differ by {error.max():.3g}")
        pixels, score = max(pixels, errors[0].max().item()), max(score, errors[1].max().item())
    return Differences(pixels, score)


def trial_crowd(nms: Suppression) -> tuple[Tensor, Tensor]:
    """Boxes and scores on both sides of any threshold. In the trial images, a model may see nothing above `conf`."""
    generator = torch.Generator().manual_seed(0)
    centres, sizes = (torch.rand(2, CROWD, 2, generator=generator) * 40 + 40 for _ in range(2))
    shifts = torch.rand(2, CROWD, 3, generator=generator) * 2 - 1
    scores = nms.conf + shifts * torch.where(shifts > 0, 1 - nms.conf, nms.conf)
    return torch.cat([centres - sizes / 2, centres + sizes / 2], -1), scores


def compare_suppression(trials: Iterable[tuple[Sequence[Tensor], Sequence[Tensor]]], nms: Suppression) -> None:
    """Each trial has the outputs before a file's NMS, and after. Equal scores rank either way, so they are left out."""
    alike = total = 0
    for (boxes, scores, *_), outputs in trials:
        kept = torch.cat([part.reshape(*part.shape[:2], -1) for part in outputs[:3]], -1).numpy()
        expected = suppress_overlaps(boxes, scores, nms.selection)
        for ours, theirs, among in zip(expected, kept, scores.numpy(), strict=True):
            values, counts = np.unique(among[among > 0], return_counts=True)  # 0 is also an unused row's score
            lone = [{*map(tuple, rows[np.isin(rows[:, 4], values[counts == 1]), :6])} for rows in (ours, theirs)]
            alike, total = alike + len(lone[0] & lone[1]), total + len(lone[0] | lone[1])
    if alike < int(LEAST_SHARE_KEPT_ALIKE * total):
        raise Disagreement(f"its NMS agrees on only {alike} of {total} detections")
