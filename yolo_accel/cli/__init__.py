"""The `yolo-accel` command. Commands parse, call the library and print; heavy imports wait until one runs."""

import errno
import io
import sys
import tempfile

import typer

import yolo_accel
from yolo_accel.cli import data, doctor, export, models, predict, profile, push, report, status, training, val
from yolo_accel.cli.other_flags import translated
from yolo_accel.distributed.board import Outcome
from yolo_accel.distributed.launch import find_launch
from yolo_accel.distributed.watch import Watch, outcome_of
from yolo_accel.errors import UserError
from yolo_accel.runs.claim import AlreadyFinished
from yolo_accel.terminal import say

app = typer.Typer(
    name="yolo-accel",
    help=yolo_accel.__doc__,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    *(training.train, training.resume, status.status, report.report, profile.profile),
    *(val.val, predict.predict, export.export, push.push),
    *(data.check, data.convert, models.models, doctor.doctor),
):
    app.command()(command)


def main(argv: list[str] | None = None) -> None:
    argv = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Windows gives a pipe a code page that lacks most class names
    try:
        if argv[0] in ("train", "resume") and (launch := find_launch()):
            _as_rank(argv, Watch(launch))
        sys.exit(_run(argv))
    except AlreadyFinished as news:
        say(str(news))
    except UserError as error:
        say(f"Error: {error}")
        sys.exit(2)
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        say(f"Error: the disk is full ({error.filename or tempfile.gettempdir()}).\nFree some space, and try again.")
        sys.exit(2)


def _as_rank(argv: list[str], watch: Watch) -> None:
    """Whatever happens, parsing included, goes to the monitor, which says it once for all ranks."""
    try:
        _run(argv, watch)
        outcome = Outcome("finished")  # --help
    except AlreadyFinished as news:
        outcome = Outcome("finished", str(news))
    except BaseException as error:
        outcome = outcome_of(error, in_collective=bool(watch.slot.waiting_in))
    watch.conclude(outcome)


def _run(argv: list[str], watch: Watch | None = None) -> int | None:
    if argv[0] == "train":
        argv = ["train", *translated(argv[1:], watch.say if watch else say)]
    try:
        return app(argv, prog_name="yolo-accel", obj=watch, standalone_mode=False)
    except typer.TyperException as error:
        command = "" if argv[0].startswith("-") or "No such command" in str(error) else f" {argv[0]}"
        raise UserError(error.format_message(), f"`yolo-accel{command} --help` lists what it takes.") from None
