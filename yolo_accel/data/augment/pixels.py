"""What a view shows, and its colours."""

import math

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from yolo_accel.data.augment.boxes import BEFORE_ORIGIN

GREY = 114


def laid_out(store: Tensor, tiles: np.ndarray, sizes: np.ndarray) -> Tensor:
    """Planes, uint8 [n, 2S, 2S, 3], each with four images that meet at its centre.

    `store` is uint8 [m, S, S, 3], each image in its upper left. `tiles` [n, 4] picks from it, and `sizes` [n, 4, 2] has
    their widths and heights.
    """
    half = store.shape[1]
    planes = store.new_full((len(tiles), 2 * half, 2 * half, 3), GREY)
    placed = np.dstack([tiles, half - BEFORE_ORIGIN * sizes, sizes]).astype(int).tolist()
    for plane, four in zip(planes, placed, strict=True):
        for tile, left, top, width, height in four:
            plane[top : top + height, left : left + width] = store[tile, :height, :width]
    return planes


def warped(planes: Tensor, to_plane: Tensor, side: int) -> Tensor:
    """[n, 3, side, side], from 0 to 255. `to_plane` [n, 3, 3] takes its pixels to the plane's, from the centre."""
    return (warped_by_opencv if planes.is_cpu else warped_by_torch)(planes, to_plane, side)


def warped_by_torch(planes: Tensor, to_plane: Tensor, side: int) -> Tensor:
    centres = torch.arange(side, device=planes.device) + 0.5
    across, down, offset = to_plane.permute(2, 0, 1)[:, :, None, None]
    points = (across * centres[:, None] + offset) + down * centres[:, None, None]
    grid = points[..., :2] / (points[..., 2:] * (planes.shape[1] / 2))
    return F.grid_sample(planes.permute(0, 3, 1, 2).float().sub_(GREY), grid, align_corners=False).add_(GREY)


def warped_by_opencv(planes: Tensor, to_plane: Tensor, side: int) -> Tensor:
    """Several times faster on a CPU, where it reads the bytes as they are."""
    images = np.empty((len(planes), side, side, 3), np.uint8)
    # OpenCV counts from the middle of the first pixel.
    between_indices = _shift(planes.shape[1] / 2 - 0.5) @ to_plane.numpy() @ _shift(0.5)
    for plane, matrix, image in zip(planes.numpy(), between_indices, images, strict=True):
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        cv2.warpPerspective(plane, matrix, (side, side), image, flags, borderValue=(GREY,) * 3)
    return torch.from_numpy(images).permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)


def _shift(by: float) -> np.ndarray:
    return np.array([[1, 0, by], [0, 1, by], [0, 0, 1]])


def recolour(images: Tensor, hsv: Tensor) -> Tensor:
    """Shift the hue and scale saturation and value, without leaving RGB. From 0..255 to 0..1."""
    turns, saturation, value = hsv.T[..., None, None]
    # A hue shift is a rotation about the grey axis.
    cosine, sine = torch.cos(2 * math.pi * turns), torch.sin(2 * math.pi * turns) / math.sqrt(3)
    same, shared = torch.eye(3, device=images.device), (1 - cosine) / 3
    rotation = shared + cosine * same + sine * (same.roll(1, 0) - same.roll(-1, 0))
    pixels = (rotation * value / 255) @ images.flatten(2)
    return pixels.lerp_(pixels.amax(1, keepdim=True), 1 - saturation).clamp_(0, 1).view_as(images)
