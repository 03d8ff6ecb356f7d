"""What the manual's pages hold: blocks of code, and the commands in them."""

import re
import shlex
from pathlib import Path

from tests.harness.jobs import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
# What a reader puts for a placeholder. Others, such as DATA and RUN, are files in the reader's folder.
_FILLED_IN = {
    r"[\[\]]": "",
    r"(?<=\w)\|[\w|]+": "",  # the first of several choices
    r"(?<= )\.\.\.(?= --out)": "--data DATA",
    r"(?<= )\.\.\.|(?<=\w)\.\.\.": "",
    r"--out RUN\b": "--out new-run",
    r"\bRECIPE\b": "quick",
    r"--model M\b": "--model yolov5nu",
    r"--weights W\b": "--weights yolov5n.pt",
    r"--split S\b": "--split val",
    r"\bN\b": "64",
    r"\bX\.yaml": "cpu.yaml",
    r"\bOWNER/NAME\b": "someone/shapes",
}


def blocks(page: Path, language: str) -> list[str]:
    return [text for tag, text in _BLOCK.findall(page.read_text()) if tag == language]


def prose(page: Path) -> str:
    return _BLOCK.sub("", page.read_text())


def commands(page: Path) -> list[str]:
    """Each line of a block with no language, unless it is output: that starts with a capital, or is `doctor`'s."""
    typed = [text for text in blocks(page, "") if not re.match(r"[A-Z][a-z]|ok ", text)]
    lines = [line for text in typed for line in text.replace("\\\n", " ").splitlines()]
    return [command for line in lines if (command := re.sub(r"(^|\s+)#.*", "", line))]


def words_of(command: str) -> list[str]:
    for placeholder, value in _FILLED_IN.items():
        command = re.sub(placeholder, value, command)
    return shlex.split(command)


def named(page: Path) -> str:
    return page.stem
