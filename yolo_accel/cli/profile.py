"""`profile`."""

from itertools import islice
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from yolo_accel.config import validated
from yolo_accel.distributed.machine import select_devices
from yolo_accel.errors import UserError
from yolo_accel.runs.folder import Run
from yolo_accel.terminal import table

OPERATORS_SHOWN = 10
LONGEST_NAME = 60


def profile(
    folder: Annotated[Path, typer.Argument(metavar="RUN", help="The run's folder. Nothing in it is changed.")],
    steps: Annotated[int, typer.Option(min=1, help="Steps to average over.")] = 20,
    devices: Annotated[str | None, typer.Option(help="A GPU's number, or `cpu`. Default: the run's first.")] = None,
    trace: Annotated[Path | None, typer.Option(help="Write a trace for Perfetto to this new file.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show where a run's steps spend their time, by taking some of one rank's."""
    run = Run.existing(folder)
    if trace and (trace.exists() or not trace.parent.is_dir()):
        raise UserError(f"Cannot write {trace}.", "Give --trace a new name, in a folder that exists.")
    select_devices(validated({"devices": devices or run.config().devices}).devices)

    from yolo_accel.training import profiling

    found = profiling.profile(run, steps, trace)
    if as_json:
        return print(msgspec.json.encode(found).decode())
    outside = 1 - (found.parts_s["forward"] + found.parts_s["backward"]) / sum(found.parts_s.values())
    lines = [
        f"{found.images_per_s:.1f} images a second, {found.images} to a step, in {found.precision} on {found.device}.",
        f"{outside:.0%} of a step is outside the model's forward and backward passes.",
        *([] if found.waits is None else [f"The host waits for the GPU {found.waits:g} times a step."]),
        "",
        _shares("part", found.parts_s, len(found.parts_s)),
        "",
        _shares("operator", found.operators_s, OPERATORS_SHOWN),
    ]
    return print("\n".join(lines))


def _shares(title: str, seconds: dict[str, float], most: int) -> str:
    total = sum(seconds.values())
    rows = ((name[:LONGEST_NAME], f"{spent * 1000:.1f}", f"{spent / total:.0%}") for name, spent in seconds.items())
    return table((title, "ms", "share"), islice(rows, most))
