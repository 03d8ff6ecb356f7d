"""One job at a time in a run's folder, also where file locks do not work: on NFS, or a Drive mount.

A claim creates the next numbered file, which only one of two rivals can do. The highest number holds the run.
"""

import shutil
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from yolo_accel.errors import UserError
from yolo_accel.processes import ProcessId
from yolo_accel.terminal import say

EXPIRY = 30.0  # seconds without a heartbeat


class Holder(msgspec.Struct, frozen=True):
    host: str
    process: ProcessId
    folder: str  # so that a copy of a live run is free


@dataclass(frozen=True)
class Lease:
    folder: Path

    def claim(self, process: ProcessId) -> None:
        if self.is_held_by(process):
            return
        newest = self._newest()
        self._wait_until_free()
        self.folder.mkdir(exist_ok=True)
        try:
            with (self.folder / f"{int(newest.stem) + 1 if newest else 0}.json").open("xb") as file:
                file.write(msgspec.json.encode(self._as_holder(process)))
        except FileExistsError:
            raise self._refusal("a job that has just started") from None

    def holder(self) -> Holder | None:
        """Who holds the run now, if anybody does."""
        holder = self._written()
        if holder is not None and holder.host == socket.gethostname():
            return holder if holder.folder == str(self.folder) and holder.process.find() else None
        if time.time() - self._heartbeat() > EXPIRY:
            return None
        return holder or Holder("an unknown host", ProcessId(0, ""), "")  # created, and not yet written

    def is_held_by(self, process: ProcessId) -> bool:
        return self._written() == self._as_holder(process)

    def was_taken_from(self, process: ProcessId) -> bool:
        return self._written() not in (None, self._as_holder(process))

    def renew(self) -> None:
        if newest := self._newest():
            newest.touch()

    def release(self, process: ProcessId) -> None:
        if self.is_held_by(process):
            shutil.rmtree(self.folder, ignore_errors=True)

    def _wait_until_free(self) -> None:
        """Another host may have died a moment ago: its next heartbeat, or the expiry, will tell."""
        heartbeat, has_said = self._heartbeat(), False
        expires = time.monotonic() + EXPIRY  # by our own clock, since the mount's may be ahead of it
        while (holder := self.holder()) is not None and time.monotonic() < expires:
            if holder.host == socket.gethostname() or self._heartbeat() != heartbeat:
                raise self._refusal(f"process {holder.process.pid} on {holder.host}")
            if not has_said:
                say(f"{holder.host} had the run a moment ago. Waiting up to {EXPIRY:.0f} s to see if it has gone.")
                has_said = True
            time.sleep(0.2)

    def _as_holder(self, process: ProcessId) -> Holder:
        return Holder(socket.gethostname(), process, str(self.folder))

    def _newest(self) -> Path | None:
        claims = [path for path in self.folder.glob("*.json") if path.stem.isdecimal()]
        return max(claims, key=lambda path: int(path.stem), default=None)

    def _written(self) -> Holder | None:
        with suppress(OSError, msgspec.DecodeError):
            if newest := self._newest():
                return msgspec.json.decode(newest.read_bytes(), type=Holder)
        return None

    def _heartbeat(self) -> float:
        with suppress(OSError):
            if newest := self._newest():
                return newest.stat().st_mtime
        return 0

    def _refusal(self, holder: str) -> UserError:
        return UserError(
            f"{self.folder.parent} is in use by {holder}.",
            "Choose another --out, or stop that job and go on with `yolo-accel resume`.",
        )
