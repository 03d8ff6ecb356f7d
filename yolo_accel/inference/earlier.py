"""Tells the results of an earlier `predict` from a user's own files, so that only the first are ever replaced."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import xxhash

from yolo_accel.errors import UserError
from yolo_accel.inference.naming import DRAWN, INDEX, LABELS, folded
from yolo_accel.inference.sources import RESULTS_MARK, File

INDEX_START = '{"written_by": "yolo-accel predict",'
_NOBODYS = (RESULTS_MARK, ".DS_Store", "Thumbs.db")


def replaceable(folder: Path, wanted: Sequence[str], sources: Sequence[File], overwrite: bool) -> list[Path]:
    """What must go before the `wanted` entries are written. Refuses if anything of the user's is in the way."""
    earlier = [part for name in (DRAWN, LABELS, INDEX) if _is_ours(part := folder / name)]
    for part in (folder / name for name in wanted):
        if os.path.lexists(part) and part not in earlier:
            raise UserError(f"{part} exists, and is not from `predict`.", "Give --out another folder.")
    if earlier and not overwrite:
        raise UserError(
            f"{folder} holds earlier predictions.", "Give --out another folder, or --overwrite to replace them."
        )
    doomed = {part.resolve() for part in earlier}
    for file in sources if doomed else ():
        if doomed & {*Path(os.path.realpath(file.path)).parents, *file.path.absolute().parents}:
            raise UserError(f"--overwrite would remove the source {file.path}.", "Give --out another folder.")
    for path in _users_files(earlier):
        raise UserError(
            f"--overwrite would remove {path}, which has been added or changed since `predict` ran.",
            "Move it, or give --out another folder.",
        )
    return earlier


def mark_as_ours(folder: Path, name: str, content: bytes) -> None:
    """Before the file `name`, such as labels/a.txt, is written."""
    with (folder / name.partition("/")[0] / RESULTS_MARK).open("a") as mark:
        mark.write(f"{_receipt(name, lambda: content)}\n")


def _is_ours(part: Path) -> bool:
    if part.is_symlink():
        return False
    if not part.is_file():
        return (part / RESULTS_MARK).exists()
    with part.open("rb") as file:
        return file.read(len(INDEX_START)) == INDEX_START.encode()


def _users_files(earlier: list[Path]) -> Iterator[Path]:
    """Such as labels that have been corrected."""
    for part in filter(Path.is_dir, earlier):
        receipts = set((part / RESULTS_MARK).read_text().split())
        for path in part.rglob("*"):
            name = path.relative_to(part.parent).as_posix()
            if not (path.is_dir() or path.name in _NOBODYS or _receipt(name, path.read_bytes) in receipts):
                yield path


def _receipt(name: str, content: Callable[[], bytes]) -> str:
    """Pictures and videos are known by their names alone."""
    return xxhash.xxh3_64_hexdigest(os.fsencode(folded(name)) + (content() if name.endswith(".txt") else b""))
