"""What status.json holds."""

from typing import Literal

from msgspec import Struct

from yolo_accel.formats import FORMAT_VERSION

State = Literal["running", "finished", "interrupted", "failed"]


class Incident(Struct, frozen=True):
    kind: str
    rank: int
    phase: str
    step: int
    message: str

    @property
    def headline(self) -> str:
        return self.message.partition("\n")[0]


class Status(Struct):
    state: State = "running"
    step: int = 0  # steps done
    epoch: int = 0  # epochs done
    total_steps: int = 0
    epochs: int = 0
    seconds_left: float | None = None
    restarts: int = 0
    incidents: list[Incident] = []
    format_version: int = FORMAT_VERSION  # of the whole folder
