"""Checkpoints on disk. One counts only once its manifest, written last, is there and every checksum agrees."""

import re
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec
from xxhash import xxh3_128_hexdigest

from yolo_accel.errors import UserError
from yolo_accel.files import rename, write_whole
from yolo_accel.formats import FORMAT_VERSION, decode_versioned

KEPT = 3
MANIFEST = "manifest.json"
Files = dict[str, bytes]


class Manifest(msgspec.Struct):
    step: int
    checksums: dict[str, str]  # XXH3, 128 bits
    format_version: int = FORMAT_VERSION


class Damaged(Exception):
    pass


def write_checkpoint(folder: Path, step: int, files: Mapping[str, bytes]) -> None:
    """Older ones are removed only after the new one is whole."""
    partial, final = folder / ".partial", folder / f"step-{step:08d}"
    manifest = Manifest(step, {name: xxh3_128_hexdigest(content) for name, content in files.items()})
    folder.mkdir(exist_ok=True)
    shutil.rmtree(partial, ignore_errors=True)
    try:
        partial.mkdir()
        for name, content in [*files.items(), (MANIFEST, msgspec.json.encode(manifest))]:
            write_whole(partial / name, content, durable=True)
        shutil.rmtree(final, ignore_errors=True)
        rename(partial, final)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    # Any that are later than this step were found damaged when the run resumed.
    saved = _newest_first(folder)
    for path in saved[: saved.index(final)] + saved[saved.index(final) + KEPT :]:
        shutil.rmtree(path, ignore_errors=True)


def read_newest(folder: Path, passed_over: Callable[[str], None]) -> Files | None:
    """The files of the newest whole checkpoint, or None if the run never saved one."""
    damaged = []
    for path in _newest_first(folder):
        try:
            files = _verified(path)
        except Damaged as error:
            damaged.append(f"The checkpoint {path.name} is damaged: {error}.")
            continue
        if damaged:
            passed_over(" ".join([*damaged, f"Falling back to {path.name}."]))
        return files
    if damaged:
        raise UserError(
            "\n".join([*damaged, f"No checkpoint in {folder} is whole."]),
            "Copy the run again, or start a new one from its weights with --weights RUN.",
        )
    return None


def newest_step(folder: Path) -> int:
    """By its name alone. 0 if there is none."""
    return max((int(path.name.removeprefix("step-")) for path in _newest_first(folder)), default=0)


def _newest_first(folder: Path) -> list[Path]:
    return sorted((path for path in folder.glob("step-*") if re.fullmatch(r"step-\d{8}", path.name)), reverse=True)


def _verified(path: Path) -> Files:
    try:
        manifest = decode_versioned((path / MANIFEST).read_bytes(), Manifest, path)
        files = {name: (path / Path(name).name).read_bytes() for name in manifest.checksums}
    except FileNotFoundError as error:
        raise Damaged(f"{Path(error.filename).name} is missing") from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise Damaged(f"{MANIFEST} cannot be read") from None
    for name, content in files.items():
        if xxh3_128_hexdigest(content) != manifest.checksums[name]:
            raise Damaged(f"{name} does not match its checksum")
    return files
