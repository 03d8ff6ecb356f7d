"""The folder that `predict` fills. It adds to what the folder holds, and replaces only its own earlier results."""

import itertools
import json
import os
import shutil
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import cv2
import numpy as np
import xxhash

from yolo_accel.data.images import UnreadableImage
from yolo_accel.errors import UserError
from yolo_accel.evaluation.suppression import Selection
from yolo_accel.inference.pictures import pictures_in
from yolo_accel.inference.predictor import Predictor, Unreadable
from yolo_accel.inference.results import Result
from yolo_accel.inference.sources import RESULTS_MARK, File
from yolo_accel.inference.video import VideoWriter

INDEX, DRAWN, LABELS = "predictions.json", "drawn", "labels"
RUNS = Path("runs")
JPEG_QUALITY = 90
_LONGEST_JPEG_SIDE = 65_500
_NOBODYS = (RESULTS_MARK, ".DS_Store", "Thumbs.db")
_INDEX_START = '{"written_by": "yolo-accel predict",\n'


@dataclass
class Tally:
    images: int = 0
    frames: int = 0
    objects: Counter[str] = field(default_factory=Counter)
    unreadable: list[Unreadable] = field(default_factory=list)


class _Done(NamedTuple):
    """What a lane leaves to be written in order."""

    result: Result
    record: str
    frame: np.ndarray | None  # drawn, BGR


class Folder:
    def __init__(self, path: Path | None, files: Sequence[File], draws: bool, labels: bool, overwrite: bool) -> None:
        """Refuses a folder that is taken, and writes nothing yet. With no `path`, it will be a new one under runs/."""
        self.path, self.is_numbered, self.overwrite = path or RUNS, path is None, overwrite
        self.files = list({os.path.abspath(file.path): file for file in files}.values())  # noqa: PTH100
        self.names = _output_names(self.files)
        self.parts = [INDEX, *[DRAWN] * draws, *[LABELS] * labels]
        self.earlier: list[Path] = []
        if path:
            with self._writing():
                self.earlier = [part for name in (DRAWN, LABELS, INDEX) if _is_ours(part := path / name)]
                self._require_free()

    def fill(self, predictor: Predictor, selection: Selection, tell: Callable[[Result | Unreadable], None]) -> Tally:
        """However it ends, the index is whole JSON that lists what was done."""
        tally, complete = Tally(), False
        with self._writing(), self._prepared(predictor.classes) as index, ExitStack() as video:
            index.write(f'{_INDEX_START}"classes": {_json(predictor.classes)},\n"images": [')
            stream = predictor.run(pictures_in(self.files), selection, self._write_one, keep_pixels=DRAWN in self.parts)
            try:
                for done in stream:
                    if isinstance(done, Unreadable):
                        tally.unreadable.append(done)
                        tell(done)
                        continue
                    result = done.result
                    if done.frame is not None:
                        if result.frame == 0:
                            video.close()
                            writer = video.enter_context(closing(self._video_writer(result)))
                        writer.write(done.frame)
                    index.write(f"{',' * bool(tally.images + tally.frames)}\n{done.record}")
                    tally.images += result.frame is None
                    tally.frames += result.frame is not None
                    tally.objects.update(result.names)
                    tell(result)
                video.close()
                complete = True
            finally:
                unreadable = [{"path": str(file.path), "cause": cause} for file, cause in tally.unreadable]
                index.write(f'\n],\n"unreadable": {_json(unreadable)},\n"complete": {_json(complete)}}}\n')
        return tally

    def _write_one(self, result: Result) -> _Done | Unreadable:
        """In a lane."""
        assert result.path
        name, written, frame = self.names[result.path], {}, None
        if DRAWN in self.parts:
            try:
                pixels = result.drawn_pixels()
            except UnreadableImage as error:  # it has gone since a moment ago
                return Unreadable(File(result.path, result.path.parent), error.cause)
            cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR, dst=pixels)
            if result.frame is None:
                suffix = ".jpg" if max(pixels.shape) <= _LONGEST_JPEG_SIDE else ".png"
                encoded = cv2.imencode(suffix, pixels, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY] * (suffix == ".jpg"))
                written["drawn"] = self._save(f"{DRAWN}/{name}{suffix}", encoded[1].tobytes())
            else:
                written["drawn"], frame = f"{DRAWN}/{name}.mp4", pixels
        if LABELS in self.parts:
            stem = name if result.frame is None else f"{name}/{result.frame:06}"
            written["labels"] = self._save(f"{LABELS}/{stem}.txt", result.to_yolo().encode())
        record = result.to_dict()
        return _Done(result, _json({"path": record["path"]} | written | record), frame)

    def _save(self, name: str, content: bytes) -> str:
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with (self.path / name.partition("/")[0] / RESULTS_MARK).open("a") as mark:
            mark.write(f"{_receipt(name, lambda: content)}\n")
        with path.open("xb") as file:
            file.write(content)
        return name

    def _video_writer(self, first: Result) -> VideoWriter:
        assert first.path
        path = self.path / self._save(f"{DRAWN}/{self.names[first.path]}.mp4", b"")
        return VideoWriter(path, first.path, first.width, first.height)

    def _require_free(self) -> None:
        for part in (self.path / name for name in self.parts):
            if os.path.lexists(part) and part not in self.earlier:
                raise UserError(f"{part} exists, and is not from `predict`.", "Give --out another folder.")
        if self.earlier and not self.overwrite:
            raise UserError(
                f"{self.path} holds earlier predictions.", "Give --out another folder, or --overwrite to replace them."
            )
        doomed = {part.resolve() for part in self.earlier}
        for file in self.files if doomed else ():
            if doomed & {*Path(os.path.realpath(file.path)).parents, *file.path.absolute().parents}:
                raise UserError(f"--overwrite would remove the source {file.path}.", "Give --out another folder.")
        for path in self._users_files():
            raise UserError(
                f"--overwrite would remove {path}, which has been added or changed since `predict` ran.",
                "Move it, or give --out another folder.",
            )

    def _users_files(self) -> Iterator[Path]:
        """Among earlier results, such as labels that have been corrected."""
        for folder in filter(Path.is_dir, self.earlier):
            receipts = set((folder / RESULTS_MARK).read_text().split())
            for path in folder.rglob("*"):
                name = path.relative_to(self.path).as_posix()
                if not (path.is_dir() or path.name in _NOBODYS or _receipt(name, path.read_bytes) in receipts):
                    yield path

    def _prepared(self, classes: list[str]) -> TextIO:
        for part in self.earlier:
            shutil.rmtree(part) if part.is_dir() else part.unlink()
        self.path.mkdir(parents=True, exist_ok=True)
        if self.is_numbered:
            self.path = _new_numbered()
        # A name that is not UTF-8 goes in as JSON's escapes, which Python reads back to the same name.
        index = (self.path / INDEX).open("x", encoding="utf-8", errors="backslashreplace")
        if LABELS in self.parts:
            self._save(f"{LABELS}/classes.txt", "".join(f"{' '.join(name.split())}\n" for name in classes).encode())
        return index

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            where = error.filename or self.path
            raise UserError(f"Cannot write {where}: {error.strerror}.", "Give --out another folder.") from None


def _output_names(files: Sequence[File]) -> dict[Path, str]:
    """Each file's path below the folder that all sources share, without its suffix where that leaves it unique.

    Unique even on a disk that ignores case, and unlike the name of any folder, since a video's labels make one.
    """
    root = os.path.commonpath({os.path.abspath(file.root) for file in files})  # noqa: PTH100
    paths = [Path(os.path.relpath(file.path, root)) for file in files]
    folders = {_folded(folder.as_posix()) for path in paths for folder in path.parents}
    taken, names = {"classes"}, {}
    for file, path in zip(files, paths, strict=True):
        whole = path.as_posix()
        choices = itertools.chain(
            [whole.removesuffix(path.suffix), whole], (f"{whole}-{n}" for n in itertools.count(2))
        )
        free = (name for name in choices if _folded(name) not in taken)
        names[file.path] = next(name for name in free if not (file.is_video and _folded(name) in folders))
        taken.add(_folded(names[file.path]))
    return names


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _is_ours(part: Path) -> bool:
    if part.is_symlink():
        return False
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError), part.open("rb") as file:
        return file.read(len(_INDEX_START)).strip() == _INDEX_START.strip().encode()
    return (part / RESULTS_MARK).exists()


def _receipt(name: str, content: Callable[[], bytes]) -> str:
    """A folder's mark lists one for each file that was written. Pictures and videos are known by their names alone."""
    return xxhash.xxh3_64_hexdigest(os.fsencode(_folded(name)) + (content() if name.endswith(".txt") else b""))


def _new_numbered() -> Path:
    for number in itertools.count(1):
        with suppress(FileExistsError):
            (path := RUNS / f"predict{number}").mkdir()
            break
    return path


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
