"""The one decoder: scanning, training, validation and prediction all see an image through it."""

import io
import re
import struct
import warnings
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageFile
from PIL.BmpImagePlugin import BmpImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import TiffImageFile
from PIL.WebPImagePlugin import WebPImageFile

from yolo_accel.data import limits

SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".tif", ".tiff")
# Used directly because `Image.open` has a pixel limit of its own, which is global and below real photos.
_HEADER_READERS = (PngImageFile, WebPImageFile, BmpImageFile, TiffImageFile)
_JPEG_START = b"\xff\xd8"
_JPEG_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.S)  # a marker and a length
_JPEG_FRAMES = b"\xc0\xc1\xc2\xc3\xc5\xc6\xc7\xc9\xca\xcb\xcd\xce\xcf"  # the first three are in common use
_REDUCED = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}
_ORIENTATION_TAG = 0x0112
_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # OpenCV's flip code by EXIF orientation, after any transposition

warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # cameras' odd EXIF is no news to the user


class UnreadableImage(Exception):
    def __init__(self, name: str, cause: str) -> None:
        super().__init__(name, cause)
        self.name, self.cause = name, cause

    def __str__(self) -> str:
        return f"{self.name}: {self.cause}"


class OversizedImage(UnreadableImage):
    pass


class _Header(NamedTuple):
    size: tuple[int, int]  # upright width and height
    orientation: int
    looks_whole: bool


def read_bytes(path: str | Path) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise UnreadableImage(str(path), error.strerror or str(error)) from None


def decode(content: bytes, name: str, long_side: int | None = None) -> np.ndarray:
    """Upright uint8 RGB [height, width, 3], scaled to `long_side` if that is given."""
    header = _header(content, name)
    long_side = long_side or max(header.size)
    flag = _REDUCED.get(reduction(content, header.size, long_side), cv2.IMREAD_COLOR)
    pixels = None
    with suppress(cv2.error):
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flag | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise UnreadableImage(name, "truncated or damaged")
    if header.orientation >= 5:
        pixels = cv2.transpose(pixels)
    if header.orientation in _FLIPS:
        pixels = cv2.flip(pixels, _FLIPS[header.orientation])
    pixels = resized(pixels, scaled_size(header.size, long_side))
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, dst=pixels)


def reduction(content: bytes, size: tuple[int, int], long_side: int) -> int:
    """A JPEG can be decoded at a half, a quarter or an eighth of its size, for less work."""
    factors = _REDUCED if content.startswith(_JPEG_START) else {}
    return next((factor for factor in factors if factor * long_side <= max(size)), 1)


def scaled_size(size: tuple[int, int], long_side: int) -> tuple[int, int]:
    width, height = (max(1, round(side / (max(size) / long_side))) for side in size)
    return width, height


def resized(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """To a width and a height."""
    if pixels.shape[1::-1] == size:
        return pixels
    # Bilinear is several times faster, and skips no pixel down to half size.
    method = cv2.INTER_AREA if pixels.shape[1] > 2 * size[0] else cv2.INTER_LINEAR
    return cv2.resize(pixels, size, interpolation=method)


def declared_size(content: bytes, name: str) -> tuple[int, int]:
    """The upright width and height, from the header alone."""
    return _header(content, name).size


def measure(content: bytes, name: str) -> tuple[int, int]:
    """The upright width and height of an image that `decode` will accept. It decodes only where there is doubt."""
    header = _header(content, name)
    if not header.looks_whole:
        decode(content, name, long_side=32)
    return header.size


def _header(content: bytes, name: str) -> _Header:
    header = _jpeg_header(content) if content.startswith(_JPEG_START) else _other_header(content)
    if header is None or 0 in header.size:
        raise UnreadableImage(name, "not a whole JPEG, PNG, WebP, BMP or TIFF image" if content else "an empty file")
    width, height = header.size
    if width * height > limits.PIXELS:
        raise OversizedImage(name, f"{width} x {height} is over the limit of {limits.PIXELS:,} pixels")
    return header._replace(size=(height, width)) if header.orientation >= 5 else header


def _jpeg_header(content: bytes) -> _Header | None:
    """Pillow parses every table on the way to the size, which took half of a scan's time."""
    at, exif = len(_JPEG_START), b""
    while segment := _JPEG_SEGMENT.search(content, at):
        marker, body = segment[1], segment.end()
        at = body - 2 + max(2, int.from_bytes(segment[2]))
        if marker == b"\xe1" and not exif and content.startswith(b"Exif", body):
            exif = content[body:at]
        elif marker in _JPEG_FRAMES and body + 5 <= len(content):
            bits, height, width = struct.unpack_from(">BHH", content, body)
            whole = bits == 8 and marker in _JPEG_FRAMES[:3] and content.endswith(b"\xff\xd9")
            return _Header((width, height), _orientation(exif), whole)
    return None


def _other_header(content: bytes) -> _Header | None:
    for reader in _HEADER_READERS:
        with suppress(Exception):  # Pillow's readers raise many kinds on bytes that are not theirs
            file = reader(io.BytesIO(content))
            # A TIFF has no `exif` here, and both libraries turn it upright by themselves.
            return _Header(file.size, _orientation(file.info.get("exif", b"")), _whole_png(file, content))
    return None


def _whole_png(file: ImageFile.ImageFile, content: bytes) -> bool:
    with suppress(Exception):
        file.verify()  # every chunk's checksum
        return file.format == "PNG" and content.endswith(b"IEND\xaeB`\x82")
    return False


def _orientation(exif: bytes) -> int:
    if exif:
        with suppress(Exception):
            tags = Image.Exif()
            tags.load(exif)
            return tags[_ORIENTATION_TAG] if tags.get(_ORIENTATION_TAG) in range(1, 9) else 1
    return 1
