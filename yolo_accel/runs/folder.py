"""Where things are in a run's folder, and its small files."""

import shutil
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from yolo_accel.config import Config, as_recipe, read_recipe, validated
from yolo_accel.errors import UserError
from yolo_accel.files import write_whole
from yolo_accel.formats import decode_versioned
from yolo_accel.runs.lease import Lease
from yolo_accel.runs.status import Status
from yolo_accel.terminal import plain, quoted

OWN_DATA = "data.arrow"  # the run's copy of a data set that was given as a Python object
ENTRIES = (
    *("config.yaml", "status.json", "metrics.jsonl", "data.manifest", "checkpoints", "weights"),
    *("report.html", "report-data"),
)


@dataclass(frozen=True)
class Run:
    """Nothing here creates the folder itself: if a mount has gone, writing in its place would hide that."""

    path: Path

    @classmethod
    def existing(cls, path: str | Path) -> "Run":
        run = cls(Path(path).resolve())
        if not run.exists():
            raise UserError(f"There is no run at {path}.", "Give the folder that holds config.yaml and status.json.")
        return run

    def exists(self) -> bool:
        return "config.yaml" in (entries := self.entries()) and bool({"status.json", "checkpoints"} & set(entries))

    def entries(self) -> list[str]:
        """Those of a run's files and folders that are there."""
        return [name for name in ENTRIES if (self.path / name).exists()]

    @property
    def lease(self) -> Lease:
        return Lease(self.path / "lease")

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def report_data(self) -> Path:
        return self.path / "report-data"

    def weights(self, name: str) -> Path:
        return self.path / "weights" / f"{name}.safetensors"

    @property
    def resume_command(self) -> str:
        return f"yolo-accel resume {quoted(self.path)}"

    def config(self) -> Config:
        """A run's own copy of its data moves with it, and another run's may have taken the old place."""
        self.status()  # refuses a newer run, whose options would otherwise be taken for mistakes
        settings, own = read_recipe(self.path / "config.yaml"), self.path / OWN_DATA
        data = Path(settings.get("data") or "")
        if own.exists() and (data.name == OWN_DATA or (data.is_absolute() and not data.exists())):
            settings["data"] = str(own)
        return validated(settings)

    def write_config(self, config: Config) -> None:
        write_whole(self.path / "config.yaml", as_recipe(config).encode(), durable=True)

    def data_manifest(self) -> bytes:
        try:
            return (self.path / "data.manifest").read_bytes()
        except FileNotFoundError:
            raise UserError(f"{self.path} has lost its data.manifest.", "Copy the whole folder of the run.") from None

    def write_data_manifest(self, content: bytes) -> None:
        write_whole(self.path / "data.manifest", content, durable=True)

    def status(self) -> Status:
        """It is rewritten every second, so a power cut may leave it empty. Resuming does not need it."""
        with suppress(OSError, msgspec.DecodeError):
            return decode_versioned((self.path / "status.json").read_bytes(), Status, self.path)
        return Status()

    def state(self, status: Status) -> str:
        """As `status` has it, or `killed` if that says running and nobody holds the run."""
        return "killed" if status.state == "running" and self.lease.holder() is None else status.state

    def write_status(self, status: Status) -> None:
        content = msgspec.json.format(msgspec.json.encode(status)) + b"\n"
        write_whole(self.path / "status.json", content, durable=status.state != "running")

    def metrics(self) -> list[dict[str, Any]]:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.Decoder().decode_lines((self.path / "metrics.jsonl").read_bytes())
        return []

    def write_metrics(self, history: Iterable[Mapping[str, Any]]) -> None:
        """Whole, so that epochs which a resumed run does again are not there twice."""
        write_whole(self.path / "metrics.jsonl", msgspec.json.Encoder().encode_lines(history))

    def write_weights(self, name: str, content: bytes) -> None:
        (self.path / "weights").mkdir(exist_ok=True)
        write_whole(self.weights(name), content, durable=True)

    def remove_partial_files(self) -> None:
        """Those of writes that a kill has cut short. status.json's may be the monitor's, at work."""
        for path in [
            *self.path.glob(".*.????????.partial"),
            *self.path.glob("weights/.*.partial"),
            *self.report_data.glob(".*.partial"),
        ]:
            if not path.name.startswith(".status.json"):
                path.unlink(missing_ok=True)

    def log(self, rank: int, text: str) -> None:
        with suppress(OSError):
            (self.path / "logs").mkdir(exist_ok=True)
            with (self.path / "logs" / f"rank-{rank}.log").open("a", encoding="utf-8") as file:
                file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {plain(text)}\n")

    def withdraw(self) -> None:
        """Remove a run that never began, so that the corrected command finds its folder free."""
        for path in [*(self.path / name for name in self.entries()), *self.path.glob("logs/rank-*.log")]:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        for folder in (self.path / "logs", self.path):
            with suppress(OSError):  # it holds something of the user's
                folder.rmdir()
