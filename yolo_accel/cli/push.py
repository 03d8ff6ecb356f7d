"""`push`."""

from typing import Annotated

import typer

from yolo_accel.terminal import say


def push(
    run: Annotated[str, typer.Argument(help="A run's folder, or a weights file.")],
    repo: Annotated[str, typer.Argument(help="OWNER/NAME on the Hub, or NAME under your own account.")],
    public: Annotated[bool, typer.Option("--public", help="Let everybody see it.")] = False,
    licence: Annotated[
        str | None, typer.Option("--license", help="Such as apache-2.0. Default: that of the starting weights.")
    ] = None,
) -> None:
    """Upload a run's best weights and a model card to the Hugging Face Hub, in private."""
    from yolo_accel.publishing import upload

    pushed = upload.push(run, repo, public, licence)
    say(f"Uploaded {pushed.repository}: {'public' if public else 'private'}, licence {pushed.licence}.")
    say(f"To use it: yolo-accel predict {pushed.repository} IMAGES")
    print(pushed.address)
