"""Images that are given in memory, as the decoder would give them from a file: upright, RGB and 8 bits."""

import numpy as np
import torch
from PIL import Image, ImageOps

from yolo_accel.errors import UserError

InMemory = Image.Image | np.ndarray | torch.Tensor
_CHANNELS = (1, 2, 3, 4)  # grey or RGB, with or without alpha


def as_rgb(image: InMemory) -> np.ndarray:
    """A new array [height, width, 3], so that the caller may reuse theirs."""
    array = _from_pillow(image) if isinstance(image, Image.Image) else _channels_last(image)
    if array.ndim != 3 or array.shape[2] not in _CHANNELS or not array.size:
        raise UserError(
            f"An array of shape {array.shape} is no image.",
            "Give [height, width, channels] or [height, width]; a tensor may have its channels first.",
        )
    array = _in_8_bits(array[..., :3] if array.shape[2] > 2 else array[..., :1])
    return np.array(np.broadcast_to(array, (*array.shape[:2], 3)), order="C")


def _from_pillow(image: Image.Image) -> np.ndarray:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):
        return np.asarray(image).astype(np.uint16)[..., None]
    return np.atleast_3d(np.asarray(image if image.mode in ("I", "F") else image.convert("RGB")))


def _channels_last(image: np.ndarray | torch.Tensor) -> np.ndarray:
    is_tensor = isinstance(image, torch.Tensor)
    if isinstance(image, torch.Tensor):
        image = (image.float() if image.is_floating_point() else image).numpy(force=True)
    if image.ndim == 3 and image.shape[0] in _CHANNELS and (is_tensor or image.shape[2] not in _CHANNELS):
        return image.transpose(1, 2, 0)
    return image[..., None] if image.ndim == 2 else image


def _in_8_bits(array: np.ndarray) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    if array.dtype == np.uint16:
        return (array >> 8).astype(np.uint8)
    white = 255 if array.dtype.kind in "iu" else 1
    if not (array.dtype.kind in "iufb" and array.min() >= -0.01 and array.max() <= white + 0.01):
        raise UserError(
            f"An image of {array.dtype} must have values from 0 to {white}.",
            "Give uint8, uint16, or floats from 0 to 1 that have not been normalised.",
        )
    return np.rint(array * (255 / white)).clip(0, 255).astype(np.uint8)
