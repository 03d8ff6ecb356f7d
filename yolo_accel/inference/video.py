"""Video, a frame at a time, through the FFmpeg that comes with OpenCV."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import cv2
import numpy as np

from yolo_accel.data.images import UnreadableImage
from yolo_accel.errors import UserError
from yolo_accel.inference.containers import looks_whole

USUAL_RATE = 25.0  # frames a second, where a file states none
_MOST_BAD_FRAMES = 100  # in a row; after so many, the video has ended
_SLACK = 0.5  # seconds
_FASTEST_RATE = 600  # a file whose rate varies may state that of its clock instead
_FRAMES_TIMED = 30

os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # what goes wrong is said here, once and with the file's name


def read_frames(path: Path) -> Iterator[np.ndarray]:
    """Upright RGB. A video that is cut short or damaged gives the frames that it has, and then raises."""
    with _opened(path) as capture:
        declared, rate = int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), capture.get(cv2.CAP_PROP_FPS) or USUAL_RATE
        count, reached, failures, damaged = 0, 0.0, 0, False
        while failures < _MOST_BAD_FRAMES:
            found, frame = capture.read()
            if not found:
                failures += 1
                continue
            count, reached = count + 1, max(reached, capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
            failures, damaged = 0, damaged or bool(failures)
            yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB, dst=frame)
    # Where the rate varies, the declared count is only the length in other units.
    is_short = max(count / rate, reached) < declared / rate - _SLACK
    # A whole file is short too if its sound outlasts its pictures, or if it was trimmed and still holds what was cut.
    if not count or damaged or (is_short and not looks_whole(path)):
        raise UnreadableImage(str(path), f"truncated or damaged: {count:,} of {max(0, declared):,} frames were read")


def read_frame(path: Path, number: int) -> np.ndarray:
    """Seeking is not exact, so this reads from the start."""
    return next(itertools.islice(read_frames(path), number, None))


class VideoWriter:
    """MPEG-4 in an .mp4, with the frame rate of `source`. OpenCV's packages have no H.264 encoder."""

    def __init__(self, path: Path, source: Path, width: int, height: int) -> None:
        with _opened(source) as capture:
            rate = round(_rate(capture), 2)  # MPEG-4 counts time in 16 bits
        self.path, self.frames = path, 0
        self.size = width + width % 2, height + height % 2  # colour is stored for pairs of pixels
        with _quietly():
            self.writer = cv2.VideoWriter(
                _spelled(path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"mp4v"), rate, self.size
            )
        if not self.writer.isOpened():
            raise UserError(f"Cannot write {path}, a video of {width} x {height}.", "Try --no-draw.")

    def write(self, bgr: np.ndarray) -> None:
        self.writer.write(bgr if bgr.shape[1::-1] == self.size else cv2.resize(bgr, self.size))
        self.frames += 1

    def close(self) -> None:
        """OpenCV does not tell of a write that failed, so the file is asked."""
        self.writer.release()
        with suppress(UnreadableImage), _opened(self.path) as capture:
            if capture.get(cv2.CAP_PROP_FRAME_COUNT) >= self.frames:
                return
        raise UserError(f"{self.path} could not be written in full.", "Check that the disk has room.")


@contextmanager
def _opened(path: Path) -> Iterator[cv2.VideoCapture]:
    try:
        path.open("rb").close()
    except OSError as error:
        raise UnreadableImage(str(path), error.strerror or str(error)) from None
    capture = cv2.VideoCapture()
    with _quietly():
        capture.open(_spelled(path), cv2.CAP_FFMPEG)
    try:
        if not capture.isOpened():
            raise UnreadableImage(str(path), "not a whole video, or in a form that OpenCV cannot read")
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        yield capture
    finally:
        capture.release()


@contextmanager
def _quietly() -> Iterator[None]:
    level = cv2.utils.logging.setLogLevel(0)
    try:
        yield
    finally:
        cv2.utils.logging.setLogLevel(level)


def _rate(capture: cv2.VideoCapture) -> float:
    """As the file states it, or else as its first frames are timed."""
    if 0.01 < (stated := capture.get(cv2.CAP_PROP_FPS)) <= _FASTEST_RATE:
        return stated
    moments = [capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 for _ in range(_FRAMES_TIMED) if capture.grab()]
    if len(set(moments)) < 2:
        return USUAL_RATE
    return float(np.clip((len(moments) - 1) / np.ptp(moments), 0.01, _FASTEST_RATE))


def _spelled(path: Path) -> str:
    """Absolute, so that FFmpeg takes no part of it for a protocol, and in bytes, since it may not be UTF-8."""
    return os.fsencode(path.absolute())  # type: ignore[return-value]  # OpenCV's stubs know only str
