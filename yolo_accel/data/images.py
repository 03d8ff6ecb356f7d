"""The one decoder: scanning, training, validation and prediction all see an image through it."""

import io
import warnings
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageFile
from PIL.BmpImagePlugin import BmpImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import TiffImageFile
from PIL.WebPImagePlugin import WebPImageFile

from yolo_accel.data import limits

SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".tif", ".tiff")
# Used directly because `Image.open` has a pixel limit of its own, which is global and below real photos.
_HEADER_READERS = (JpegImageFile, PngImageFile, WebPImageFile, BmpImageFile, TiffImageFile)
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
    file: ImageFile.ImageFile


def read_bytes(path: str | Path) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise UnreadableImage(str(path), error.strerror or str(error)) from None


def decode(content: bytes, name: str, long_side: int | None = None) -> np.ndarray:
    """Upright uint8 RGB [height, width, 3], scaled to `long_side` if that is given."""
    header = _header(content, name)
    shrink = max(header.size) / long_side if long_side else 1
    flag = cv2.IMREAD_COLOR
    if header.file.format == "JPEG":
        flag = next((reduced for factor, reduced in _REDUCED.items() if factor <= shrink), flag)
    pixels = None
    with suppress(cv2.error):
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flag | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise UnreadableImage(name, "truncated or damaged")
    if header.orientation >= 5:
        pixels = cv2.transpose(pixels)
    if header.orientation in _FLIPS:
        pixels = cv2.flip(pixels, _FLIPS[header.orientation])
    width, height = (max(1, round(side / shrink)) for side in header.size)
    if pixels.shape[:2] != (height, width):
        # Bilinear is several times faster, and skips no pixel down to half size.
        method = cv2.INTER_AREA if pixels.shape[1] > 2 * width else cv2.INTER_LINEAR
        pixels = cv2.resize(pixels, (width, height), interpolation=method)
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)


def measure(content: bytes, name: str) -> tuple[int, int]:
    """The upright width and height of an image that `decode` will accept. It decodes only where there is doubt."""
    header = _header(content, name)
    if not _looks_whole(header.file, content):
        decode(content, name, long_side=32)
    return header.size


def _looks_whole(file: ImageFile.ImageFile, content: bytes) -> bool:
    if file.format == "PNG":
        with suppress(Exception):
            file.verify()  # every chunk's checksum
            return content.endswith(b"IEND\xaeB`\x82")
    return file.format == "JPEG" and content.endswith(b"\xff\xd9")


def _header(content: bytes, name: str) -> _Header:
    for reader in _HEADER_READERS:
        try:
            file = reader(io.BytesIO(content))
            break
        except Exception:  # Pillow's readers raise many kinds on bytes that are not theirs
            continue
    else:
        raise UnreadableImage(name, "not a whole JPEG, PNG, WebP, BMP or TIFF image" if content else "an empty file")
    width, height = file.size
    if width * height > limits.PIXELS:
        raise OversizedImage(name, f"{width} x {height} is over the limit of {limits.PIXELS:,} pixels")
    orientation = 1
    if "exif" in file.info:  # never a TIFF, which both libraries turn upright by themselves
        with suppress(Exception):
            exif = Image.Exif()
            exif.load(file.info["exif"])
            orientation = exif[_ORIENTATION_TAG] if exif.get(_ORIENTATION_TAG) in range(1, 9) else 1
    return _Header((height, width) if orientation >= 5 else (width, height), orientation, file)
