"""All of a run's state that is not a tensor: state.json in a checkpoint."""

from typing import Any

from msgspec import Struct, field

from yolo_accel.models.weights import Description


class Tally(Struct):
    """Sums over the epoch so far."""

    losses: list[float] = []  # empty until a step has counted
    normaliser: float = 0
    images: int = 0
    seconds: float = 0  # in steps
    spent: dict[str, float] = {}  # seconds, by `timing.Part`


class Progress(Struct):
    model: Description
    pretrained: list[str]  # the tensors that started trained
    step: int = 0  # steps done
    history: list[dict[str, Any]] = []  # the lines of metrics.jsonl
    tally: Tally = field(default_factory=Tally)
    elapsed_s: float = 0
    best_ap: float | None = None  # by `ranking.merit`
    best_epoch: int = 0
    stopped_early_of: int = 0  # the run's length when patience ran out; a longer one goes on
    skipped_in_a_row: int = 0
    scaler: dict[str, Any] = {}
    chosen: dict[str, Any] = {}  # see `fitting.Choices`

    @property
    def epoch(self) -> int:
        """Epochs done, with their validation."""
        return len(self.history)
