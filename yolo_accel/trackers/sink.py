"""What Accelerate's trackers lack: going on where an earlier attempt left off, so that each epoch arrives once."""

import importlib
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from accelerate.tracking import GeneralTracker

from yolo_accel.errors import UserError
from yolo_accel.files import write_whole
from yolo_accel.trackers.messages import Begin, Epoch

PROJECT = "yolo-accel"  # where runs are grouped unless the tracker's own settings say otherwise


class Sink(ABC):
    """Making one does the imports, and finds mistakes. It is offered every epoch of the run, from the first."""

    tracker: GeneralTracker
    is_local = False  # opening it needs no server

    def __init__(self, begin: Begin) -> None:
        self.begin, self.folder = begin, Path(begin.folder)
        self._notes_file = self.folder / "trackers" / f"{begin.tracker.replace(':', '.')}.json"
        self.notes: dict[str, Any] = {}  # what earlier attempts have noted
        if begin.is_new:
            self._notes_file.unlink(missing_ok=True)
        with suppress(FileNotFoundError, msgspec.DecodeError):
            self.notes = msgspec.json.decode(self._notes_file.read_bytes(), type=dict)

    def note(self, **facts: Any) -> None:
        self.notes |= facts
        with suppress(OSError):  # the saver reports a full or missing disk
            self._notes_file.parent.mkdir(exist_ok=True)
            write_whole(self._notes_file, msgspec.json.encode(self.notes), durable=True)

    def require(self, is_installed: bool) -> None:
        if not is_installed:
            raise UserError(
                f"The tracker {self.begin.tracker} is not installed.",
                f'Run `pip install ".[{self.begin.tracker}]"` in yolo-accel\'s folder, or give --tracker none.',
            )

    @abstractmethod
    def open(self) -> str:
        """Start or rejoin the tracker's run, and say where to see it."""

    @abstractmethod
    def log(self, epoch: Epoch) -> None:
        """Pass on what the tracker does not have yet."""

    def finish(self, is_complete: bool) -> None:
        self.tracker.finish()

    def tries_again_after(self, error: Exception) -> bool:
        return False


class OwnClass(Sink):
    """A user's `module:Class`. It cannot be asked what it has, so the last step that it took is noted."""

    def __init__(self, begin: Begin) -> None:
        super().__init__(begin)
        module, _, attribute = begin.tracker.partition(":")
        try:
            self.kind = getattr(importlib.import_module(module), attribute)
        except (ImportError, AttributeError, TypeError) as error:
            raise UserError(
                f"Cannot find the tracker {begin.tracker}: {error}.", "Give it as `module:Class`."
            ) from None
        if not (isinstance(self.kind, type) and issubclass(self.kind, GeneralTracker)):
            raise UserError(f"The tracker {begin.tracker} is no subclass of accelerate.tracking.GeneralTracker.")

    def open(self) -> str:
        if "step" not in self.notes:
            self.note(step=self.begin.history[-1].step if self.begin.history else 0)
        logs = self.folder / "logs"
        logs.mkdir(exist_ok=True)
        self.tracker = self.kind(self.folder.name, *([str(logs)] if self.kind.requires_logging_directory else []))
        getattr(self.tracker, "start", lambda: None)()
        self.tracker.store_init_configuration(self.begin.settings)
        return ""

    def log(self, epoch: Epoch) -> None:
        if epoch.step > self.notes["step"]:
            self.tracker.log(epoch.values, step=epoch.step)
            self.note(step=epoch.step)
