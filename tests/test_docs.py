"""The option reference is generated: `python -m tests.test_docs` rewrites it."""

import re
from typing import get_args

import msgspec

from tests.harness.jobs import ROOT
from yolo_accel.config import Config

PAGE = ROOT / "docs/options.md"
INTRODUCTION = """# Options

Each is a flag of `yolo-accel train` (`--batch-size 32`) and a key of a recipe (`batch_size: 32`). A switch that is on
by default is turned off with `--no-`. [Training](training.md) has the rules behind the defaults that are not fixed.
"""


def reference():
    groups = {}
    for field in msgspec.structs.fields(Config):
        declared, *_, meta = get_args(field.type)
        choices = ", ".join(f"`{word}`" for word in re.findall(r"(?<!class )'(\w+)'", str(declared)))
        default = "" if field.default is None else f"`{str(field.default).lower()}`"
        row = f"| `{field.name}` | {default} | {meta.description}{choices and f' One of {choices}.'} |\n"
        groups.setdefault((meta.extra or {}).get("group", "Data"), []).append(row)
    header = "| Option | Default | Meaning |\n|---|---|---|\n"
    return INTRODUCTION + "".join(f"\n## {group}\n\n{header}{''.join(rows)}" for group, rows in groups.items())


def test_the_option_reference_is_current():
    assert PAGE.read_text() == reference(), __doc__


def test_links_between_pages_lead_somewhere():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [(page, target) for page in pages for target in re.findall(r"\]\(([\w/.-]+)[#)]", page.read_text())]
    assert links
    assert [(page.name, target) for page, target in links if not (page.parent / target).exists()] == []


if __name__ == "__main__":
    PAGE.write_text(reference())
