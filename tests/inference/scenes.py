"""One picture that the tiny models understand, in the forms that users have it in."""

import cv2
import numpy as np
from PIL import Image

SIZE = (192, 144)
RED_BOX, GREEN_BOX = [16, 20, 80, 84], [110, 66, 174, 130]


def scene(boxes=(RED_BOX, GREEN_BOX)):
    pixels = np.random.default_rng(0).integers(15, 45, (*SIZE[::-1], 3), np.uint8)
    for channel, (left, top, right, bottom) in enumerate(boxes):
        pixels[top:bottom, left:right, channel] = 255
    return pixels


def save(path, pixels=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(scene() if pixels is None else pixels).save(path, **options)
    return path


def save_turned(path):
    """As a phone held upright stores it."""
    exif = Image.Exif()
    exif[0x0112] = 6
    return save(path, np.rot90(scene()), exif=exif, quality=95)


def moving_box(frame):
    return [8 + 2 * frame, 30, 72 + 2 * frame, 94]


def save_video(path, frames, codec="mp4v", rate=12):
    """A red square that moves to the right."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), rate, SIZE)
    for frame in range(frames):
        writer.write(scene([moving_box(frame)])[..., ::-1].copy())
    writer.release()
    return path


def overlap(one, other):
    low, high = np.maximum(one[:2], other[:2]), np.minimum(one[2:], other[2:])
    shared = (high - low).clip(0).prod()
    return shared / (sum((box[2] - box[0]) * (box[3] - box[1]) for box in (one, other)) - shared)


def shows_the_scene(class_ids, boxes, scale=1):
    """The best box of each class is that class's square."""
    best = [np.divide(boxes[list(class_ids).index(index)], scale) for index in (0, 1)]
    return overlap(best[0], RED_BOX) > 0.6 and overlap(best[1], GREEN_BOX) > 0.6
