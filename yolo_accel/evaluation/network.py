"""A model that is ready to detect. Validation, prediction and exported files all go from pixels to objects here."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from yolo_accel.config import Task
from yolo_accel.evaluation.canvas import Canvases, in_original, require_fitting_size
from yolo_accel.evaluation.fused import fuse_outputs, fused
from yolo_accel.evaluation.masks import Mask, blended
from yolo_accel.evaluation.suppression import Selection, suppress_overlaps
from yolo_accel.models.backbone import TimmBackbone
from yolo_accel.models.graph import Detector, folded

PIXELS_AT_ONCE = {"cpu": 8 * 320**2, "cuda": 16 * 640**2}
# A GPU may have room for one batch only, and cuDNN plans each shape anew for each thread that uses it.
_GPU_THREAD = ThreadPoolExecutor(1, "gpu")


class Seen(NamedTuple):
    """The objects in one image, best first."""

    boxes_xyxy: np.ndarray  # [n, 4], original pixels
    scores: np.ndarray
    classes: np.ndarray
    masks: list[Mask] | None


class Decoded(nn.Module):
    """What is exported. From RGB images [B, 3, H, W], 0 to 1, to boxes [B, A, 4] (xyxy) and scores [B, A, classes].

    A segmenter adds coefficients [B, A, masks] and prototypes [B, masks, h, w].
    """

    def __init__(self, model: Detector) -> None:
        super().__init__()
        self.model = folded(model)
        for layer in self.model.layers:
            if isinstance(layer, TimmBackbone):
                layer.fold()
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return decoded_outputs(self.model, images)


def decoded_outputs(model: Detector, images: Tensor) -> tuple[Tensor, ...]:
    output = model(images)
    boxes, scores = model.head.decode(output)
    if model.architecture.task == "detect":
        return boxes, scores
    return boxes, scores, output.coefficients, output.prototypes.permute(0, 3, 1, 2)


class Network(ABC):
    """Safe to share among threads."""

    classes: list[str]
    task: Task
    stride: int
    device: torch.device

    @abstractmethod
    def outputs(self, images: Tensor) -> Sequence[Tensor]:
        """Those of `Decoded`."""

    def padding_step(self, imgsz: int) -> int:
        """What a canvas's sides are multiples of, at this image size. A size that it cannot take is refused."""
        require_fitting_size(imgsz, self)
        return self.stride

    def caveat(self, selection: Selection) -> str | None:
        """Why it cannot select just as asked, if so."""
        return None

    @torch.inference_mode()
    def detect(self, canvases: Canvases, sizes: Sequence[tuple[int, int]], selection: Selection) -> list[Seen]:
        """`sizes` has each original's width and height."""
        forward = partial(self._forward, canvases.pixels)
        boxes, scores, *mask_parts = forward() if self.device.type == "cpu" else _GPU_THREAD.submit(forward).result()
        seen = []
        for at, kept in enumerate(suppress_overlaps(boxes, scores, selection)):
            placement, masks = canvases.placements[at], None
            boxes_xyxy, (classes, cells) = in_original(kept[:, :4], placement, sizes[at]), kept[:, 5:].T.astype(int)
            if mask_parts:
                coefficients, prototypes = mask_parts[0][at, cells], mask_parts[1][at].permute(1, 2, 0)
                span = placement * len(prototypes) / canvases.pixels.shape[1]
                masks = blended(prototypes.cpu().numpy(), coefficients.cpu().numpy(), boxes_xyxy, span, sizes[at])
            seen.append(Seen(boxes_xyxy, kept[:, 4], classes, masks))
        return seen

    @torch.inference_mode()
    def _forward(self, pixels: np.ndarray) -> Sequence[Tensor]:
        return self.outputs(torch.from_numpy(pixels).to(self.device).permute(0, 3, 1, 2).float().div_(255))


class TorchNetwork(Network):
    def __init__(self, model: Detector, device: torch.device, dtype: torch.dtype = torch.float32) -> None:
        """`model` is copied."""
        self.classes, self.task, self.stride = model.classes, model.architecture.task, model.stride
        self.device, self.dtype, self.decoded = device, dtype, Decoded(model).to(device)
        fuse_outputs(fused(self.decoded.model, dtype).head)

    def outputs(self, images: Tensor) -> Sequence[Tensor]:
        is_reduced = self.dtype != torch.float32  # if not, a caller's own autocast is turned off
        with torch.autocast(self.device.type, self.dtype if is_reduced else None, is_reduced):
            return self.decoded(images)


def images_at_once(device: torch.device, imgsz: int) -> int:
    return max(1, PIXELS_AT_ONCE.get(device.type, PIXELS_AT_ONCE["cpu"]) // imgsz**2)
