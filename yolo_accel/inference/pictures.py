"""The single images that sources hold: files not yet decoded, frames of videos, and images in memory."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from yolo_accel.data import limits
from yolo_accel.data.images import UnreadableImage, declared_size, decode, read_bytes, reduction, resized, scaled_size
from yolo_accel.errors import UserError
from yolo_accel.inference.arrays import InMemory, as_rgb
from yolo_accel.inference.sources import File, find_files
from yolo_accel.inference.video import read_frame, read_frames

Source = str | os.PathLike[str] | InMemory
BYTES_IN_A_BATCH = 64 * limits.MIB  # of images that are already decoded, such as 4K frames


class Opened(NamedTuple):
    shrunk: np.ndarray  # to the model's image size
    size: tuple[int, int]  # the original's width and height
    original: Callable[[], np.ndarray]  # a new copy at each call


class Picture(NamedTuple):
    file: File | None
    frame: int | None = None
    pixels: np.ndarray | None = None  # upright RGB; an image file is decoded only in its lane
    error: UnreadableImage | None = None  # what ended a video early

    def opened(self, side: int, room: int) -> Opened:
        """It keeps a file's own pixels for drawing only if it has them anyway, and they take under `room` bytes."""
        if self.error:
            raise self.error
        if self.pixels is None:
            assert self.file
            content, name = _content(self.file.path), str(self.file.path)
            size = declared_size(content, name)
            if reduction(content, size, side) > 1 or 3 * size[0] * size[1] > room:
                return Opened(decode(content, name, side), size, partial(_decoded, self.file.path))
            return Picture(None, pixels=decode(content, name)).opened(side, room)
        size = self.pixels.shape[1], self.pixels.shape[0]
        original: Callable[[], np.ndarray] = self.pixels.copy
        if self.file and self.frame is not None and not room:
            original = partial(read_frame, self.file.path, self.frame)
        return Opened(resized(self.pixels, scaled_size(size, side)), size, original)


def pictures_in(source: Source | File | Iterable[Source | File]) -> Iterator[Picture]:
    if isinstance(source, File):
        yield from _frames(source) if source.is_video else [Picture(source)]
    elif isinstance(source, str | os.PathLike):
        yield from pictures_in(find_files(source))
    elif isinstance(source, InMemory) and not (isinstance(source, np.ndarray | torch.Tensor) and source.ndim == 4):
        yield Picture(None, pixels=as_rgb(source))
    elif isinstance(source, Iterable) and not isinstance(source, bytes):
        for part in source:
            yield from pictures_in(part)
    else:
        kind = type(source).__name__
        raise UserError(f"Cannot predict on `{kind}`.", "Give paths, PIL images, arrays or tensors.")


def in_batches(pictures: Iterable[Picture], size: int) -> Iterator[list[Picture]]:
    batch, held = [], 0
    for picture in pictures:
        batch.append(picture)
        held += 0 if picture.pixels is None else picture.pixels.nbytes
        if len(batch) == size or held > BYTES_IN_A_BATCH:
            yield batch
            batch, held = [], 0
    if batch:
        yield batch


def _frames(file: File) -> Iterator[Picture]:
    try:
        for number, pixels in enumerate(read_frames(file.path)):
            yield Picture(file, number, pixels)
    except UnreadableImage as error:
        yield Picture(file, error=error)


def _decoded(path: Path) -> np.ndarray:
    return decode(_content(path), str(path))


def _content(path: Path) -> bytes:
    with suppress(OSError):  # reading will name the cause
        if path.stat().st_size > limits.IMAGE_BYTES:
            raise UnreadableImage(str(path), f"over the limit of {limits.IMAGE_BYTES // limits.MIB:,} MiB for an image")
    return read_bytes(path)
