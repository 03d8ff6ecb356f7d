"""`train` and `resume`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from yolo_accel.cli.options import with_options
from yolo_accel.config import Config, read_recipe
from yolo_accel.distributed.supervisor import supervise
from yolo_accel.distributed.watch import Watch
from yolo_accel.rank import run_rank
from yolo_accel.runs.claim import CHANGEABLE
from yolo_accel.runs.folder import Run


@with_options(Config)
def train(
    context: typer.Context,
    recipe: Annotated[
        str | None, typer.Argument(help="A YAML file of options, or a built-in one such as `demo`.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with --out if it exists, and start it otherwise.")
    ] = False,
    **options: Any,
) -> None:
    """Train a detector."""
    _go((read_recipe(recipe) if recipe else {}) | options, resume, context.obj)


@with_options(Config, exclude=set(Config.__struct_fields__) - CHANGEABLE | {"out"}, show_defaults=False)
def resume(
    context: typer.Context, run: Annotated[Path, typer.Argument(help="The run's folder.")], **options: Any
) -> None:
    """Go on with a run from its newest checkpoint. What is not given stays as the run recorded it."""
    _go(options | {"out": str(Run.existing(run).path)}, True, context.obj)


def _go(given: dict[str, Any], resume: bool, watch: Watch | None) -> None:
    if watch:
        watch.conclude(run_rank(given, resume, watch))
    raise typer.Exit(supervise(given, resume))
