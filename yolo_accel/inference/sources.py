"""From the files, folders and patterns that a user names to the images and videos among them."""

# ruff: noqa: PTH110, PTH111, PTH112, PTH207  (pathlib raises where a user may not look, and on names like ~1.jpg)

import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from yolo_accel.data import images
from yolo_accel.errors import UserError

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm", ".ogv", ".wmv", ".asf", ".flv", ".gif"),
    *(".mpg", ".mpeg", ".mts", ".m2ts"),
)
# Photos that cannot be decoded are taken too, so that they are named and not passed over in silence.
_SUFFIXES = (*images.SUFFIXES, *VIDEO_SUFFIXES, ".heic", ".heif", ".avif", ".jxl", ".jp2", ".dng")
RESULTS_MARK = ".yolo-accel-predictions"  # in each folder that `predict` fills


class File(NamedTuple):
    path: Path
    root: Path  # the folder that it was found from
    is_named: bool = False  # by the user, one by one

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in (*VIDEO_SUFFIXES, ".ts")  # never looked for: most are TypeScript


def find_files(source: str | os.PathLike[str]) -> list[File]:
    """A path that exists is never taken for a pattern, whatever its name holds."""
    text = os.fspath(source)
    if "://" in text:
        raise UserError(f"{text} is an address, and only files are read.", "Download it first.")
    if not text:
        raise UserError("A source's name is empty.", "Give an image, a video, a folder or a pattern.")
    path = Path(os.path.expanduser(text))
    if os.path.isdir(path):
        found = [File(file, path) for file in _under(path, set())]
    elif os.path.lexists(path):
        return [File(path, path.parent, is_named=True)]
    else:
        root = next(parent for parent in path.parents if os.path.isdir(parent))
        matches = sorted(root / name for name in glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True))
        if not matches:
            what = "Nothing matches" if set(text) & set("*?[") else "There is no file or folder"
            raise UserError(f"{what} {text}.", "Check the path.")
        found = [File(file, root) for file in dict.fromkeys(_matched(matches, root))]
    if not found:
        raise UserError(f"{text} holds no images or videos.", "JPEG, PNG, WebP, BMP, TIFF and common videos are read.")
    return found


def _matched(paths: Iterable[Path], root: Path) -> Iterator[Path]:
    seen: set[Path] = set()
    for path in paths:
        between = [folder for folder in path.parents if root in folder.parents]
        if any((folder / RESULTS_MARK).exists() for folder in between):
            continue
        if not path.is_dir():
            yield from filter(_is_picture, [path])
        elif not (path / RESULTS_MARK).exists():
            yield from _under(path, seen)


def _under(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Links are followed, once. Hidden entries and the results of earlier predictions are left out."""
    if (real := folder.resolve()) in seen:
        return
    seen.add(real)
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        yield folder  # reading it will fail, and name it with the cause
        return
    for entry in entries:
        path = Path(entry.path)
        if entry.name.startswith(".") or entry.name in ("__MACOSX", "@eaDir"):
            continue
        if not os.path.isdir(path):
            yield from filter(_is_picture, [path])
        elif not os.path.exists(path / RESULTS_MARK):
            yield from _under(path, seen)


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and not path.is_fifo()
