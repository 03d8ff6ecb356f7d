"""`status`."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from yolo_accel.runs.folder import Run
from yolo_accel.runs.ranking import best_of, described
from yolo_accel.terminal import duration, plain

INCIDENTS_SHOWN = 10


def status(
    folder: Annotated[Path, typer.Argument(metavar="RUN", help="The run's folder.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show a run's state, progress and incidents."""
    run = Run.existing(folder)
    holder, status = run.lease.holder(), run.status()
    state = run.state(status)
    if as_json:
        return print(msgspec.json.encode(msgspec.to_builtins(status) | {"state": state}).decode())

    lines = [
        f"{run.path}: {state}"
        + (f", as process {holder.process.pid} on {holder.host}" if holder and state == "running" else "")
    ]
    if status.total_steps:
        left = (
            f", about {duration(status.seconds_left)} left"
            if state == "running" and status.seconds_left is not None
            else ""
        )
        lines.append(f"{status.epoch} of {status.epochs} epochs done, step {status.step} of {status.total_steps}{left}")
    if best := best_of(run.metrics()):
        lines.append(f"Best: {', '.join(described(best))}, after epoch {best['epoch']}")
    lines.append(f"Restarts: {status.restarts}. Incidents: {len(status.incidents)}.")
    for incident in status.incidents[-INCIDENTS_SHOWN:]:
        lines.append(f"  step {incident.step}, {incident.kind}: {incident.headline}")
    if state not in ("running", "finished"):
        lines.append(f"To go on: {run.resume_command}")
    return print(plain("\n".join(lines)))
