"""The option reference is generated: `python -m tests.test_docs` rewrites it."""

import re
from typing import get_args

import msgspec
import pytest

from tests.harness.jobs import ROOT
from tests.manual.pages import PAGES, named, prose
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


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=named)
def test_links_lead_to_a_file_and_its_heading(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^#)]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), path


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


if __name__ == "__main__":
    PAGE.write_text(reference())
