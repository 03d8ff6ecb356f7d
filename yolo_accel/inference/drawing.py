"""Draws detections on an image's own pixels, fast enough for video."""

import colorsys
from collections.abc import Sequence
from functools import cache, lru_cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from yolo_accel.evaluation.masks import Mask
from yolo_accel.terminal import plain

MASK_OPACITY = 0.45
LONGEST_NAME = 40
_GOLDEN_TURN = 0.381966  # of the colour wheel: however many classes there are, neighbours differ
Colour = tuple[int, int, int]


def draw_objects(
    pixels: np.ndarray,
    boxes_xyxy: np.ndarray,
    scores: np.ndarray,
    class_ids: np.ndarray,
    classes: Sequence[str],
    masks: Sequence[Mask] | None,
) -> np.ndarray:
    """Draws on `pixels`, which are RGB. The first detection ends up on top."""
    height, width = pixels.shape[:2]
    thickness, text_size = max(1, round((height + width) / 600)), max(11, round((height + width) / 80))
    ids = class_ids.tolist()
    for mask, index in list(zip(masks or (), ids, strict=False))[::-1]:
        if (window := mask.window(pixels)).size:
            tint = np.column_stack([np.eye(3) * (1 - MASK_OPACITY), np.multiply(_colour(index), MASK_OPACITY)])
            cv2.copyTo(cv2.transform(window, tint), mask.pixels().view(np.uint8), window)
    objects = list(zip(np.rint(boxes_xyxy).astype(int).tolist(), scores.tolist(), ids, strict=True))[::-1]
    for box, _, index in objects:
        cv2.rectangle(pixels, box[:2], box[2:], _colour(index), thickness)
    for (left, top, *_), score, index in objects:
        words = _legible(classes[index], index), f"{score:.2f} "
        tag = np.hstack([_tag(f" {text}", text_size, _colour(index)) for text in words])[:height, :width]
        left, top = min(max(0, left - thickness // 2), width - tag.shape[1]), max(0, top - len(tag))
        pixels[top : top + len(tag), left : left + tag.shape[1]] = tag
    return pixels


@cache
def _colour(index: int) -> Colour:
    channels = colorsys.hsv_to_rgb((0.6 + index * _GOLDEN_TURN) % 1, 0.85, (1, 0.8)[index // 8 % 2])
    red, green, blue = (round(255 * channel) for channel in channels)
    return red, green, blue


@lru_cache(1024)
def _tag(text: str, size: int, colour: Colour) -> np.ndarray:
    font = _font(_font_file(text), size)
    tag = Image.new("RGB", (round(font.getlength(text)), round(1.3 * size)), colour)
    is_light = np.dot(colour, (0.299, 0.587, 0.114)) > 150
    ImageDraw.Draw(tag).text((0, size), text, "black" if is_light else "white", font, anchor="ls")
    return np.asarray(tag)


@cache
def _legible(name: str, index: int) -> str:
    """The class's number stands in for a name that no font here can write."""
    name = " ".join(plain(name).split())
    name = name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 3]}..."
    return name if name.isascii() or _font_file(f" {name}") else f"class {index}"


@lru_cache(64)
def _font(file: str | None, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.truetype(file, size) if file else ImageFont.load_default(size)


@cache
def _font_file(text: str) -> str | None:
    """A font that has every letter. None for plain ASCII, which Pillow's own font has."""
    if text.isascii():
        return None
    from matplotlib.font_manager import fontManager  # slow to import
    from matplotlib.ft2font import FT2Font

    fonts = sorted(fontManager.ttflist, key=lambda f: (f.style != "normal", f.weight != 400, f.name != "DejaVu Sans"))
    for font in fonts:
        if "Last Resort" not in font.name and all(map(FT2Font(font.fname).get_char_index, map(ord, text))):
            return font.fname
    return None
