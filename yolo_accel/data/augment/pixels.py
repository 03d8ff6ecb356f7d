"""What a view shows, and in which colours. On a GPU torch draws it, and on a CPU OpenCV, which is far faster there."""

from functools import reduce
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from yolo_accel.data.augment.boxes import BEFORE_ORIGIN
from yolo_accel.data.sending import sent

GREY = 114


class Scenes(NamedTuple):
    """For each of n images to draw: a plane on which four tiles meet at the centre, and a way to look at it."""

    tiles: np.ndarray  # [n, 4]: places in the store
    sizes: np.ndarray  # [n, 4, 2]: their widths and heights
    to_plane: np.ndarray  # [n, 3, 3]: from the image's pixels to the plane's, counted from its centre
    hsv: np.ndarray  # [n, 3]: hue shift in turns, saturation gain, value gain


def drawn(store: Tensor, scenes: Scenes, side: int) -> Tensor:
    """RGB [n, 3, side, side], from 0 to 1. `store` is uint8 [m, S, S, 3], each tile in its upper left."""
    return (drawn_by_opencv if store.is_cpu else drawn_by_torch)(store, scenes, side)


def drawn_by_torch(store: Tensor, scenes: Scenes, side: int) -> Tensor:
    planes = store.new_full((len(scenes.tiles), 2 * store.shape[1], 2 * store.shape[1], 3), GREY)
    for at, plane in enumerate(planes):
        _lay_out(plane, store, scenes.tiles[at], scenes.sizes[at])
    to_plane, colours, saturation = (
        sent(part, store.device, torch.float32) for part in (scenes.to_plane, _colours(scenes.hsv), scenes.hsv[:, 1])
    )
    centres = torch.arange(side, device=store.device) + 0.5
    across, down, offset = to_plane.permute(2, 0, 1)[:, :, None, None]
    points = (across * centres[:, None] + offset) + down * centres[:, None, None]
    grid = points[..., :2] / (points[..., 2:] * store.shape[1])
    images = F.grid_sample(planes.permute(0, 3, 1, 2).float().sub_(GREY), grid, align_corners=False).add_(GREY)
    pixels = ((colours / 255) @ images.flatten(2)).clamp_(0, 1)
    return pixels.lerp_(pixels.amax(1, keepdim=True), 1 - saturation.view(-1, 1, 1)).clamp_(0, 1).view_as(images)


def drawn_by_opencv(store: Tensor, scenes: Scenes, side: int) -> Tensor:
    """In bytes, and one image at a time, so that all the work stays in the core's cache."""
    images = np.empty((len(scenes.tiles), side, side, 3), np.uint8)
    # OpenCV counts from the middle of the first pixel.
    between_indices = _shift(store.shape[1] - 0.5) @ scenes.to_plane @ _shift(0.5)
    plane, colours = np.empty((2 * store.shape[1], 2 * store.shape[1], 3), np.uint8), _colours(scenes.hsv)
    for at, saturation in enumerate(scenes.hsv[:, 1]):
        plane.fill(GREY)
        _lay_out(plane, store.numpy(), scenes.tiles[at], scenes.sizes[at])
        image = cv2.transform(_warped(plane, between_indices[at], side), colours[at])
        brightest = cv2.merge([reduce(cv2.max, cv2.split(image))] * 3)
        cv2.addWeighted(image, saturation, brightest, 1 - saturation, 0, images[at])
    return torch.from_numpy(images).permute(0, 3, 1, 2).float().mul_(1 / 255)


def _lay_out(plane: Any, store: Any, tiles: np.ndarray, sizes: np.ndarray) -> None:
    """Onto uint8 [2S, 2S, 3]. It and the store are both arrays, or both tensors."""
    placed = np.column_stack([tiles, store.shape[1] - BEFORE_ORIGIN * sizes, sizes])
    for tile, left, top, width, height in placed.astype(int).tolist():
        plane[top : top + height, left : left + width] = store[tile, :height, :width]


def _warped(plane: np.ndarray, to_plane: np.ndarray, side: int) -> np.ndarray:
    is_affine = np.array_equal(to_plane[2], [0, 0, 1])  # which takes half the time
    warp, matrix = (cv2.warpAffine, to_plane[:2]) if is_affine else (cv2.warpPerspective, to_plane)
    return warp(plane, matrix, (side, side), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, borderValue=(GREY,) * 3)


def _colours(hsv: np.ndarray) -> np.ndarray:
    """[n, 3, 3]: shifts the hue, by a rotation about the grey axis, and scales the value."""
    turns, _, value = hsv.T[..., None, None]
    cosine, sine, same = np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns) / np.sqrt(3), np.eye(3)
    return value * ((1 - cosine) / 3 + cosine * same + sine * (np.roll(same, 1, 0) - np.roll(same, -1, 0)))


def _shift(by: float) -> np.ndarray:
    return np.array([[1, 0, by], [0, 1, by], [0, 0, 1]])
