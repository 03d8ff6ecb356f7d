"""The folder that `predict` fills. It adds to what the folder holds, and replaces only its own earlier results."""

import itertools
import json
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import cv2
import numpy as np

from yolo_accel.data.images import UnreadableImage
from yolo_accel.errors import UserError
from yolo_accel.evaluation.suppression import Selection
from yolo_accel.inference.earlier import INDEX_START, mark_as_ours, replaceable
from yolo_accel.inference.naming import DRAWN, INDEX, LABELS, output_names
from yolo_accel.inference.pictures import pictures_in
from yolo_accel.inference.predictor import Predictor, Unreadable
from yolo_accel.inference.results import Result
from yolo_accel.inference.sources import File
from yolo_accel.inference.video import VideoWriter

RUNS = Path("runs")
JPEG_QUALITY = 90
_LONGEST_JPEG_SIDE = 65_500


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
        self.path, self.is_numbered = path or RUNS, path is None
        self.files = list({os.path.abspath(file.path): file for file in files}.values())  # noqa: PTH100
        self.names = output_names(self.files)
        self.parts = [INDEX, *[DRAWN] * draws, *[LABELS] * labels]
        with self._writing():
            self.earlier = replaceable(path, self.parts, self.files, overwrite) if path else []

    def fill(self, predictor: Predictor, selection: Selection, tell: Callable[[Result | Unreadable], None]) -> Tally:
        """However it ends, the index is whole JSON that lists what was done."""
        tally, complete = Tally(), False
        with self._writing(), self._prepared(predictor.classes) as index, ExitStack() as video:
            index.write(f'{INDEX_START}\n"classes": {_json(predictor.classes)},\n"images": [')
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
        mark_as_ours(self.path, name, content)
        with path.open("xb") as file:
            file.write(content)
        return name

    def _video_writer(self, first: Result) -> VideoWriter:
        assert first.path
        path = self.path / self._save(f"{DRAWN}/{self.names[first.path]}.mp4", b"")
        return VideoWriter(path, first.path, first.width, first.height)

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


def _new_numbered() -> Path:
    for number in itertools.count(1):
        with suppress(FileExistsError):
            (path := RUNS / f"predict{number}").mkdir()
            break
    return path


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
