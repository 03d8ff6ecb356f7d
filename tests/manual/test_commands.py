"""What can be told of the manual's commands without running them."""

import ast
import re
import subprocess
import tomllib

import pytest

from tests.harness.jobs import ROOT
from tests.manual.commands import ALL, EXAMPLES, NOT_RUN, OURS, PROGRAMS, our_part, parsed, reason_against
from tests.manual.pages import PAGES, named, prose, words_of
from yolo_accel.config import read_recipe, validated


@pytest.mark.parametrize("line", dict.fromkeys(line for _, line in ALL))
def test_a_command_is_understood(line):
    program, *rest = words = words_of(line)
    if program in PROGRAMS:
        name, *arguments = our_part(words)
        given = parsed(name, *arguments)
        if name == "train":
            recipe, _ = given.pop("recipe", None), given.pop("resume")
            validated((read_recipe(recipe) if recipe else {}) | given)
        return
    assert reason_against(line), "These tests neither run this command nor say why not."
    if program == "make":
        subprocess.run(["make", "--dry-run", *rest], cwd=ROOT, check=True, capture_output=True)
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for wanted in re.findall(r"\.\[([\w,]+)\]", line):
        assert set(wanted.split(",")) <= set(extras)
    if program == "docker" and rest[0] == "run":
        parsed(*rest[rest.index("yolo-accel") + 1 :])


def test_every_reason_not_to_run_a_command_is_still_needed():
    texts = [text for _, text in ALL + EXAMPLES]
    assert [pattern for pattern in NOT_RUN if not any(re.search(pattern, text) for text in texts)] == []


@pytest.mark.parametrize("page", PAGES, ids=named)
def test_commands_and_flags_within_sentences_exist(page):
    for name, rest in re.findall(r"`yolo-accel\s+([a-z]+)([^`]*)`", prose(page)):
        flags = {flag for option in OURS[name].params for flag in [*option.opts, *option.secondary_opts]}
        assert set(re.findall(r"--[\w-]+", rest)) <= {"--help", *flags}, name
    for script in re.findall(r"`python\s+(?:-m\s+)?((?:benchmarks|tests)[./][\w./]+?)(?:\.py)?[\s`]", prose(page)):
        assert (ROOT / f"{script.replace('.', '/')}.py").is_file()


def test_every_example_is_python():
    assert all(ast.parse(code).body for _, code in EXAMPLES)
