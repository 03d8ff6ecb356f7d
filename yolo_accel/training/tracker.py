"""An Accelerate tracker, kept at arm's length: on a thread of its own, where it can neither slow nor fail the run."""

import importlib
import queue
import threading
from collections.abc import Callable
from typing import Any

from accelerate.tracking import GeneralTracker
from msgspec.structs import asdict

from yolo_accel.config import Config
from yolo_accel.distributed.watch import Watch
from yolo_accel.errors import UserError
from yolo_accel.runs.folder import Run

FINISH_WITHIN = 2.0  # seconds
NOT_FIGURES = ("epoch", "step", "elapsed_s", "losses", "seconds")


class Tracker:
    def __init__(self, config: Config, run: Run, history: list[dict[str, Any]], watch: Watch) -> None:
        self.name, self.watch = str(config.tracker), watch
        self._calls: queue.Queue[Callable[[Any], object] | None] = queue.Queue()
        self._thread = threading.Thread(
            target=self._work, args=(_find(self.name), config, run), name="tracker", daemon=True
        )
        self._thread.start()

    def log(self, epoch: dict[str, Any]) -> None:
        values = {f"{name}_loss": loss for name, loss in epoch["losses"].items()}
        values |= {key: value for key, value in epoch.items() if key not in NOT_FIGURES}
        self._calls.put(lambda tracker: tracker.log(values, step=epoch["step"]))

    def finish(self) -> None:
        self._calls.put(None)
        self._thread.join(FINISH_WITHIN)
        if self._thread.is_alive():
            self._give_up(f"it has not finished within {FINISH_WITHIN:.0f} s")

    def _work(self, kind: Any, config: Config, run: Run) -> None:
        try:
            tracker = kind(run.path.name, *([str(run.path / "logs")] if kind.requires_logging_directory else []))
            getattr(tracker, "start", lambda: None)()
            tracker.store_init_configuration({key: value for key, value in asdict(config).items() if value is not None})
            while call := self._calls.get():
                call(tracker)
            tracker.finish()
        except BaseException as error:  # some call sys.exit
            self._give_up(f"{type(error).__name__}: {error}")

    def _give_up(self, reason: str) -> None:
        self.watch.incident(
            "tracker", f"Warning: the tracker {self.name} is left behind ({reason}). metrics.jsonl is whole."
        )


def _find(name: str) -> type[GeneralTracker]:
    module, _, attribute = name.partition(":")
    try:
        kind = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise UserError(f"Cannot find the tracker {name}: {error}.", "Give it as `module:Class`.") from None
    if not (isinstance(kind, type) and issubclass(kind, GeneralTracker)):
        raise UserError(f"The tracker {name} is no subclass of accelerate.tracking.GeneralTracker.")
    return kind
