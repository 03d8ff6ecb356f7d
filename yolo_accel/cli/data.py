"""The commands that look at data: `check` and `convert`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from yolo_accel.cli.options import with_options
from yolo_accel.config import validated
from yolo_accel.data.options import DataOptions
from yolo_accel.imports import heavy_imports
from yolo_accel.terminal import plain, say, table

if TYPE_CHECKING:
    from yolo_accel.data.report import Report

Data = Annotated[str, typer.Argument(help="A folder, a data.yaml, a COCO json, a darknet .data, a Hub id, or `demo`.")]
_HEADINGS = {"refusal": "Refused", "repair": "Repaired", "warning": "Worth a look"}


@with_options(DataOptions, exclude=["data", "cache"])
def check(
    data: Data,
    out: Annotated[Path | None, typer.Option(help="A folder for plots and labelled sample pictures.")] = None,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    **options: Any,
) -> None:
    """Count what a data set holds, and show what is wrong with it. Exits with 2 if it cannot be trained on."""
    with heavy_imports():
        from yolo_accel.data.load import examine
        from yolo_accel.data.report import report

    with _progress_bar("Scanning") as progress:
        source, scan = examine(validated({**options, "data": data}), progress=progress)
    found = report(plain(source), scan)
    if out and scan.tables:
        from yolo_accel.data.pictures import draw_all

        say(f"Drew {', '.join(path.name for path in draw_all(scan, out))} in {out}")
    typer.echo(msgspec.json.encode(found) if json else plain(_as_text(found)))
    if not found.usable:
        count = sum(finding.severity == "refusal" for finding in found.findings)
        refusals = [str(finding) for finding in found.findings if finding.severity == "refusal" and json]
        say("\n".join([*refusals, f"The data cannot be used as it is. Kinds of fault to mend: {count}."]))
        raise typer.Exit(2)


@with_options(DataOptions, exclude=["data", "cache"])
def convert(data: Data, out: Annotated[Path, typer.Argument(help="A new folder.")], **options: Any) -> None:
    """Write a data set, checked and repaired, as Parquet that `datasets.load_dataset` opens and the Hub accepts."""
    with heavy_imports():
        from yolo_accel.data.convert import refuse_taken, write_parquet
        from yolo_accel.data.load import load_data

    refuse_taken(out)
    with _progress_bar("Scanning") as progress:
        loaded = load_data(validated({**options, "data": data}), progress=progress)
    for note in loaded.notes:
        say(note)
    with _progress_bar("Writing") as progress:
        write_parquet(loaded, out, progress)
    say(f"Wrote {', '.join(f'{len(rows):,} {name}' for name, rows in loaded.splits.items())} images to {out}")


def _as_text(found: "Report") -> str:
    blocks = ["\n".join([f"{found.source}: {found.format}, {len(found.classes):,} classes", *found.notes])]
    if splits := list(found.splits.values()):
        totals = ("images", "backgrounds", "objects", "crowds", "difficult")
        groups: dict[str, list[dict[str, int]]] = {
            "": [{name: getattr(split, name) for name in totals} for split in splits],
            "size": [split.by_size for split in splits],
            "class": [split.by_class for split in splits],
        }
        blocks += [
            table([title, *found.splits], [[name, *(f"{count[name]:,}" for count in counts)] for name in counts[0]])
            for title, counts in groups.items()
        ]
    for severity, heading in reversed(_HEADINGS.items()):  # the gravest last, where the eye is
        if findings := [str(finding) for finding in found.findings if finding.severity == severity]:
            blocks.append("\n".join([heading, "-" * len(heading), *findings]))
    return "\n\n".join(blocks)


@contextmanager
def _progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Shown only on a terminal, and only for work that lasts."""
    from tqdm import tqdm

    with tqdm(desc=label, disable=None, delay=0.5, leave=False, miniters=0) as bar:

        def progress(done: int, total: int) -> None:
            bar.total = total or None
            bar.update(done - bar.n)

        yield progress
