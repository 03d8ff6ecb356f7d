"""From records to one HTML file that needs no other, and no network."""

import base64
import hashlib
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

import yolo_accel
from yolo_accel.config import Config
from yolo_accel.errors import UserError
from yolo_accel.files import write_whole
from yolo_accel.report import charts, labels, one_run, several_runs
from yolo_accel.report.record import TITLES, Record
from yolo_accel.terminal import duration, plain

TEMPLATES = Path(__file__).parent / "templates"
SIGNATURE = b'<meta name="generator" content="yolo-accel'
_SCRIPT = (TEMPLATES / "page.js").read_text("utf-8")

_templates = Environment(
    loader=FileSystemLoader(TEMPLATES),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=lambda value: plain(value) if type(value) is str else value,  # not Markup, which has been through here
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(
    score=lambda figure: "\N{EN DASH}" if figure is None else f"{figure:.3f}",
    count=lambda number, noun=None: f"{number:,} {noun}{'s' * (number != 1)}" if noun else f"{number:,}",
    duration=lambda seconds: f"{seconds:.1f} s" if seconds < 10 else duration(seconds),
    setting=lambda value: "\N{EN DASH}" if value is None else str(value).lower() if type(value) is bool else str(value),
    confidence=lambda figure: f"{figure:#.2g}" if figure else "\N{EN DASH}",
    base64=lambda content: Markup(base64.b64encode(content).decode()),
    small_curve=charts.small_curve,
)
_templates.globals.update(
    TITLES=TITLES,
    placed=labels.placed,
    DEFAULTS=Config(),
    version=yolo_accel.__version__,
    style=Markup((TEMPLATES / "page.css").read_text("utf-8")),
    script=Markup(_SCRIPT),
    script_hash=hashlib.sha256(_SCRIPT.encode()).digest(),
)


def write_report(record: Record, path: Path) -> None:
    _write("one_run.html", path, record=record, show=one_run)


def write_comparison(records: Sequence[Record], path: Path) -> None:
    _write("several_runs.html", path, records=records, show=several_runs)


def _write(template: str, path: Path, **values: Any) -> None:
    if path.exists() and not _is_ours(path):
        raise UserError(f"{path} is there already, and is not one of yolo-accel's reports.", "Give another --out.")
    written = {"written": round(time.time()), "written_on": time.strftime("%Y-%m-%d %H:%M %Z")}
    write_whole(path, _templates.get_template(template).render(values | written).encode())


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(300)
    return SIGNATURE in start or not start  # a power cut may leave it empty
