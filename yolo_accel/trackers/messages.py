"""What a rank and a tracker's process tell each other, as lines of JSON."""

import math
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
        # JSON has no NaN: it would arrive as null, and the whole message would be refused.
        numbers = {key: x for key, x in values.items() if isinstance(x, int | float) and math.isfinite(x)}
        return cls(record["step"], record["elapsed_s"], numbers)


class Begin(Struct, frozen=True, tag=True):
    tracker: str
    folder: str  # the run's
    is_new: bool
    settings: dict[str, Any]
    history: list[Epoch]


class Open(Struct, frozen=True, tag=True):
    """No tracker has been refused, so this one may create things."""


class End(Struct, frozen=True, tag=True):
    is_complete: bool  # or else the run was stopped


Order = Begin | Open | Epoch | End


class Report(Struct, frozen=True):
    # "loaded": it has no mistake, and waits for `Open`. "ready": the work that would compete with training is done.
    # "trouble" is tried again; "failed" is final.
    kind: Literal["loaded", "ready", "mistake", "opened", "logged", "trouble", "failed", "finished"]
    text: str = ""
    remedy: str = ""
