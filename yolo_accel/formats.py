"""The version of what we store: runs, checkpoints, weights files and exports. docs/formats.md describes them."""

from pathlib import Path

import msgspec

from yolo_accel.errors import UserError

FORMAT_VERSION = 1


class _Versioned(msgspec.Struct):
    format_version: int = FORMAT_VERSION


def decode_versioned[Stored](document: bytes, kind: type[Stored], origin: Path) -> Stored:
    """Read the version alone first: a newer document may have any shape."""
    version = msgspec.json.decode(document, type=_Versioned).format_version
    if version > FORMAT_VERSION:
        raise UserError(
            f"{origin} has format version {version}, and this yolo-accel reads up to {FORMAT_VERSION}.",
            "Upgrade yolo-accel.",
        )
    return msgspec.json.decode(document, type=kind)
