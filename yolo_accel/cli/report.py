"""`report`."""

from pathlib import Path
from typing import Annotated

import typer

from yolo_accel.errors import UserError
from yolo_accel.runs.folder import Run
from yolo_accel.terminal import plain


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="RUN...", help="A run's folder, or several to compare.")],
    out: Annotated[
        Path | None, typer.Option(help="The file to write. Default: RUN/report.html, or comparison.html for several.")
    ] = None,
) -> None:
    """Write a run's report again, or compare several runs, as one HTML page."""
    from yolo_accel.report.page import write_comparison, write_report
    from yolo_accel.report.record import Record

    runs = list(dict.fromkeys(map(Run.existing, folders)))
    records = [Record.of(run, status := run.status(), run.state(status)) for run in runs]
    path = (out or (Path("comparison.html") if runs[1:] else runs[0].report)).resolve()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_comparison(records, path) if runs[1:] else write_report(records[0], path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.", "Choose another place with --out FILE.") from None
    print(plain(str(path)))
