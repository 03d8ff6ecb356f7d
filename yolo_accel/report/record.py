"""A run as its folder tells it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any

from msgspec.structs import asdict

from yolo_accel.config import Config
from yolo_accel.report import stored
from yolo_accel.report.stored import Analysis, Batch
from yolo_accel.runs.folder import Run
from yolo_accel.runs.ranking import LABELS, best_of
from yolo_accel.runs.status import Status
from yolo_accel.runs.timing import PARTS

TITLES = {key: label[0].upper() + label[1:] for key, label in LABELS.items()}


@dataclass(frozen=True)
class Record:
    run: Run
    status: Status
    state: str
    config: Config
    metrics: list[dict[str, Any]]
    analysis: Analysis | None

    @classmethod
    def of(cls, run: Run, status: Status, state: str) -> "Record":
        return cls(run, status, state, run.config(), run.metrics(), stored.read(run, stored.BEST, Analysis))

    @cached_property
    def batches(self) -> dict[str, Batch]:
        kinds = stored.MIXED_BATCH, stored.PLAIN_BATCH
        return {kind: batch for kind in kinds if (batch := stored.read(self.run, kind, Batch))}

    @cached_property
    def best(self) -> dict[str, Any]:
        """The best epoch's line. Empty until one has been validated."""
        return best_of(self.metrics) or {}

    @property
    def model(self) -> str:
        return _brief(self.config.model or self.config.weights or "A model")

    @property
    def data(self) -> str:
        return _brief(self.config.data or "")

    @property
    def scores(self) -> list[str]:
        """The keys of those that the run has."""
        return [key for key in TITLES if key in self.best]

    @property
    def losses(self) -> list[str]:
        return list(self.metrics[-1]["losses"]) if self.metrics else []

    @property
    def elapsed_s(self) -> float | None:
        return self.metrics[-1]["elapsed_s"] if self.metrics else None

    @property
    def images_per_s(self) -> float | None:
        return median(line["images_per_s"] for line in self.metrics) if self.metrics else None

    @cached_property
    def seconds(self) -> dict[str, float]:
        """By part. Empty until an epoch has ended."""
        totals: dict[str, float] = {part: sum(line["seconds"][part] for line in self.metrics) for part in PARTS}
        return totals if any(totals.values()) else {}

    @property
    def timed_s(self) -> float:
        return sum(self.seconds.values())

    @property
    def settings(self) -> dict[str, Any]:
        return {
            key: value for key, value in asdict(self.config).items() if key not in ("out", "number_out", "time_limit")
        }

    def points(self, *keys: str, along: str = "epoch") -> list[tuple[float, float]]:
        """A figure over the run, such as `points("losses", "box")`, wherever it was recorded and is finite."""
        found = []
        for line in self.metrics:
            figure = line.get(keys[0], {}).get(keys[1]) if keys[1:] else line.get(keys[0])
            if figure is not None:
                found.append((line[along], figure))
        return found


def _brief(source: str) -> str:
    """A name as it is, and the end of a path. A file's folder stays, since data.yaml alone says nothing."""
    path = Path(source)
    return "/".join(path.parts[-2 if path.suffix else -1 :]) if path.is_absolute() else source
