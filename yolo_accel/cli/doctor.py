"""`doctor`."""

from typing import Annotated

import typer

from yolo_accel.terminal import plain


def doctor(
    processes: Annotated[int | None, typer.Option(min=1, help="Ranks in the test. Default: one a GPU, or two.")] = None,
    timeout: Annotated[float, typer.Option(min=1, help="Seconds that a test collective may take.")] = 60,
) -> None:
    """Check this machine, with a real collective. Exits with 1 if it finds a fault."""
    from yolo_accel.training.doctor import examine

    found_fault = False
    for check in examine(processes, timeout):
        print(plain(f"{check.verdict:<6}{check.subject:<12}{check.detail}"), flush=True)
        if check.remedy:
            print(plain(f"{'':<18}{check.remedy}"))
        found_fault |= check.verdict == "FAULT"
    raise typer.Exit(found_fault)
