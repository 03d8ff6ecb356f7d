"""What a rank and a tracker's process tell each other, as lines of JSON."""

from typing import Any, Literal

from msgspec import Struct

MARK = b"\x1e"  # starts a report, which shares its pipe with whatever a library prints


class Epoch(Struct, frozen=True, tag=True):
    step: int
    elapsed_s: float
    values: dict[str, int | float]

    @classmethod
    def of(cls, record: dict[str, Any]) -> "Epoch":
        """From a line of metrics.jsonl."""
        values: dict[str, Any] = {}
        for key, value in record.items():
            if key == "losses":
                values |= {f"{name}_loss": loss for name, loss in value.items()}
            elif isinstance(value, dict):
                values |= {f"{key}/{name}": part for name, part in value.items()}
            elif key not in ("step", "elapsed_s"):
                values[key] = value
        numbers = {key: value for key, value in values.items() if isinstance(value, int | float)}
        return cls(record["step"], record["elapsed_s"], numbers)


class Begin(Struct, frozen=True, tag=True):
    tracker: str
    folder: str  # the run's
    is_new: bool
    settings: dict[str, Any]
    history: list[Epoch]


class End(Struct, frozen=True, tag=True):
    is_complete: bool  # or else the run was stopped


class Report(Struct, frozen=True):
    # "ready": the work that would compete with training is done. "trouble" is tried again; "failed" is final.
    kind: Literal["ready", "mistake", "opened", "logged", "trouble", "failed", "finished"]
    text: str = ""
    remedy: str = ""
