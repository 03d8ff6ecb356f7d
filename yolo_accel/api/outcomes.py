"""What `fit` and `resume` return, raise, and give to callbacks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NotRequired, TypedDict, cast

from yolo_accel.config import Config
from yolo_accel.runs.folder import Run
from yolo_accel.runs.ranking import best_of
from yolo_accel.runs.status import Incident


class Metrics(TypedDict):
    """One epoch's line of metrics.jsonl. Scores are there if the epoch was validated."""

    epoch: int
    step: int
    elapsed_s: float
    losses: dict[str, float]
    lr: float
    images_per_s: float
    seconds: dict[str, float]  # where the time went
    ap: NotRequired[float]
    ap50: NotRequired[float]
    mask_ap: NotRequired[float]
    mask_ap50: NotRequired[float]


@dataclass(frozen=True)
class TrainedRun:
    """A run as `fit` or `resume` has left it. It serves as the path of its folder: `load(run)`, `resume(run)`."""

    folder: Path
    finished: bool
    """False if `time_limit` has stopped it."""
    metrics: Metrics | None
    """Those of the best epoch. None if it was stopped before any validation."""
    weights: Path
    """The best epoch's, or the last step's if there is no best."""
    last_weights: Path = field(repr=False)
    report: Path = field(repr=False)
    history: list[Metrics] = field(repr=False)
    """Every epoch, from the run's first."""
    incidents: list[Incident] = field(repr=False)
    config: Config = field(repr=False)
    """Every option, as resolved."""

    @classmethod
    def of(cls, run: Run) -> "TrainedRun":
        history, status = run.metrics(), run.status()
        best = best_of(history)
        return cls(
            folder=run.path,
            finished=status.state == "finished",
            metrics=cast(Metrics | None, best),
            weights=run.weights("best" if best else "last"),
            last_weights=run.weights("last"),
            report=run.report,
            history=cast(list[Metrics], history),
            incidents=status.incidents,
            config=run.config(),
        )

    def __fspath__(self) -> str:
        return str(self.folder)


class TrainingError(RuntimeError):
    """The run has failed beyond what restarts can heal, or was stopped from outside. `resume(folder)` goes on."""

    def __init__(self, diagnosis: str, folder: Path, incidents: Sequence[Incident]) -> None:
        super().__init__(diagnosis, folder, incidents)
        self.diagnosis, self.folder, self.incidents = diagnosis, folder, list(incidents)

    def __str__(self) -> str:
        return f"{self.diagnosis}\n{how_to_go_on(self.folder)}"


def how_to_go_on(folder: Path) -> str:
    return f"To go on: yolo_accel.resume({str(folder)!r})"
