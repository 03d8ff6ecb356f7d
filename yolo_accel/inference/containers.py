"""Whether a video's file is all there, which OpenCV does not tell."""

import os
import struct
from pathlib import Path
from typing import BinaryIO

_MATROSKA_START = b"\x1a\x45\xdf\xa3"  # WebM's too
_FIRST_MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free")  # MOV's too
_ASF_START = b"\x30\x26\xb2\x75\x8e\x66\xcf\x11"  # WMV's
_FLV_SIZE = b"\x00\x08filesize\x00"  # a key of its metadata, and the mark of a number
_STATE_NO_LENGTH = (".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".ogv")  # it is worked out from where they end
_HEAD = _TAIL = 4096


def looks_whole(path: Path) -> bool:
    """It is as long as its outermost parts say, and is no unfinished download, whose end is still blank."""
    with path.open("rb") as file:
        start, size = file.read(_HEAD), file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _TAIL))
        if not any(file.read()):
            return False
        if start.startswith(_MATROSKA_START):
            return _end_of_element(file, _end_of_element(file, 0)) <= size  # a header, then all the rest
        if start[4:8] in _FIRST_MP4_BOXES:
            return _end_of_boxes(file, size) <= size
        if start.startswith(_ASF_START):
            return _end_of_object(file, _end_of_object(file, 0)) <= size  # a header, then all the packets
        if start.startswith(b"FLV"):
            return _stated_size(start) <= size and _ends_with_a_tag(file, size)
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


def _end_of_object(file: BinaryIO, start: int) -> int:
    """An id of 16 bytes, then a length that counts both."""
    file.seek(start + 16)
    return start + int.from_bytes(file.read(8), "little")


def _stated_size(start: bytes) -> float:
    """A live stream's recording states none, or 0."""
    return struct.unpack(">d", start.partition(_FLV_SIZE)[2][:8].ljust(8, b"\0"))[0]


def _ends_with_a_tag(file: BinaryIO, size: int) -> bool:
    """Each tag has its data's length in its header of 11 bytes, and its whole length behind it."""
    file.seek(size - 4)
    length = int.from_bytes(file.read())
    file.seek(max(0, size - 4 - length))
    return int.from_bytes(file.read(4)[1:]) + 11 == length
