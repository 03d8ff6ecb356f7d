"""What a model found in one image."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from yolo_accel.errors import UserError
from yolo_accel.evaluation.masks import Mask
from yolo_accel.inference.drawing import draw_objects
from yolo_accel.inference.outlines import outline

if TYPE_CHECKING:
    import supervision


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Detections come best first. All positions are in pixels of the upright image, at its full size."""

    boxes: NDArray[np.float32]  # [n, 4]: left, top, right, bottom
    scores: NDArray[np.float32]
    class_ids: NDArray[np.int64]
    classes: list[str]  # all of the model's
    width: int
    height: int
    path: Path | None  # None for an image that was given in memory
    frame: int | None  # its number in a video, from 0
    _masks: list[Mask] | None = field(kw_only=True)
    _pixels: Callable[[], np.ndarray] = field(kw_only=True)

    def __len__(self) -> int:
        return len(self.boxes)

    def __repr__(self) -> str:
        where = [repr(str(self.path))] * (self.path is not None) + [f"frame {self.frame}"] * (self.frame is not None)
        counts = [f"{self.names.count(name)} {name}" for name in dict.fromkeys(self.names)]
        return f"<Result {', '.join([*where, f'{self.width} x {self.height}'])}: {', '.join(counts) or 'nothing'}>"

    @cached_property
    def names(self) -> list[str]:
        """Each detection's class."""
        return [self.classes[index] for index in self.class_ids]

    @cached_property
    def masks(self) -> NDArray[np.bool_] | None:
        """[n, height, width], made when first asked for. None from a model that has no masks."""
        if self._masks is None:
            return None
        masks = np.zeros((len(self), self.height, self.width), bool)
        for whole, mask in zip(masks, self._masks, strict=True):
            mask.window(whole)[:] = mask.pixels()
        return masks

    def draw(self) -> Image.Image:
        """The image, with its detections drawn on it."""
        return Image.fromarray(self.drawn_pixels())

    def drawn_pixels(self) -> NDArray[np.uint8]:
        """The same, as RGB [height, width, 3]."""
        return draw_objects(self._pixels(), self.boxes, self.scores, self.class_ids, self.classes, self._masks)

    def to_torchvision(self) -> dict[str, torch.Tensor]:
        """The keys of its detection models' outputs. `labels` count from 0, and `masks` is bool [n, height, width]."""
        columns = {"boxes": self.boxes, "scores": self.scores, "labels": self.class_ids, "masks": self.masks}
        return {name: torch.tensor(column) for name, column in columns.items() if column is not None}

    def to_supervision(self) -> "supervision.Detections":
        try:
            import supervision
        except ImportError:
            raise UserError("supervision is not installed.", "Install it with `pip install supervision`.") from None
        return supervision.Detections(
            xyxy=self.boxes.copy(),
            mask=self.masks,
            confidence=self.scores.copy(),
            class_id=self.class_ids.copy(),
            data={"class_name": np.array(self.names, str)},
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain data, as in predictions.json. A mask is in COCO's compressed run lengths."""
        boxes, scores = self.boxes.astype(float).round(2).tolist(), self.scores.astype(float).round(5).tolist()
        detections = [
            {"class_id": index, "name": name, "score": score, "box": box}
            for index, name, score, box in zip(self.class_ids.tolist(), self.names, scores, boxes, strict=True)
        ]
        for detection, mask in zip(detections, self._masks or (), strict=False):
            detection["mask"] = {"size": [self.height, self.width], "counts": mask.run_lengths(self.width, self.height)}
        where = {"path": self.path and str(self.path)} | ({} if self.frame is None else {"frame": self.frame})
        return where | {"width": self.width, "height": self.height, "detections": detections}

    def to_yolo(self) -> str:
        """A label file that `train` reads: boxes, or a segmenter's outlines. An empty mask has no row."""
        corners = self.boxes.astype(float).reshape(-1, 2, 2)
        boxes = np.stack([corners.mean(1), corners[:, 1] - corners[:, 0]], 1)
        shapes = list(boxes) if self._masks is None else list(map(outline, self._masks))
        return "".join(
            f"{index} {' '.join(f'{number:.6f}' for number in (points / (self.width, self.height)).ravel())}\n"
            for index, points in zip(self.class_ids, shapes, strict=True)
            if len(points)
        )
