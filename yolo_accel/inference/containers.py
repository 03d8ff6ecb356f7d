"""Whether a video's file is all there, which OpenCV does not tell."""

import os
from pathlib import Path
from typing import BinaryIO

_MATROSKA_START = b"\x1a\x45\xdf\xa3"  # WebM's too
_FIRST_MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free")  # MOV's too
_STATE_NO_LENGTH = (".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".ogv")  # it is worked out from where they end
_TAIL = 4096


def looks_whole(path: Path) -> bool:
    """It is as long as its outermost parts say, and is no unfinished download, whose end is still blank."""
    with path.open("rb") as file:
        start, size = file.read(8), file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _TAIL))
        if not any(file.read()):
            return False
        if start.startswith(_MATROSKA_START):
            return _end_of_element(file, _end_of_element(file, 0)) <= size  # a header, then all the rest
        if start[4:] in _FIRST_MP4_BOXES:
            return _end_of_boxes(file, size) <= size
    return path.suffix.lower() in _STATE_NO_LENGTH


def _end_of_element(file: BinaryIO, start: int) -> int:
    """An id of four bytes, then a length that has one byte more than it has leading zero bits."""
    file.seek(start + 4)
    field = file.read(8)
    width = 9 - int.from_bytes(field[:1]).bit_length()
    return start + 4 + width + int.from_bytes(field[:width]) % 2 ** (7 * width)


def _end_of_boxes(file: BinaryIO, size: int) -> int:
    """Each starts with its length: 1 if a longer field follows its kind, and 0 for the rest of the file."""
    end = 0
    while end < size:
        file.seek(end)
        header = file.read(16)
        length = int.from_bytes(header[:4])
        end += (int.from_bytes(header[8:]) if length == 1 else length) or size - end
    return end
