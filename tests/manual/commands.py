"""The manual's commands and Python: what they ask of us, and which of them no test runs."""

import re

import accelerate.commands.launch
import torch.distributed.run
import typer.main

from tests.harness.jobs import ACCELERATE, CLI, TORCHRUN
from tests.manual.pages import PAGES, blocks, commands
from yolo_accel.cli import app
from yolo_accel.cli.other_flags import translated

NOT_RUN = {
    r"^(make|pip|source) ": "installs packages, or runs these tests",
    r"^(pytest|python -m tests\.)": "runs these tests, or rewrites their files",
    r"^docker ": "needs Docker",
    r"^hf auth ": "needs the real Hub",
    r"--devices? \d": "needs GPUs",
    r"/content/drive/": "needs Colab; tests/api/test_notebook.py runs the notebook",
    r"--model plain ": "needs the page's changes to the package; test_additions.py runs it",
}
PROGRAMS = {"yolo-accel": CLI, "accelerate": ACCELERATE[:-1], "torchrun": TORCHRUN}
LAUNCHERS = {
    "accelerate": lambda words: accelerate.commands.launch.launch_command_parser().parse_args(words[2:]),
    "torchrun": lambda words: torch.distributed.run.get_args_parser().parse_args(words[1:]),
}
OURS = typer.main.get_command(app).commands
ALL = [(page, line) for page in PAGES for line in commands(page)]
EXAMPLES = [(page, code) for page in PAGES for code in blocks(page, "python") if not re.match(r"# \S+\.py\n", code)]


def reason_against(text):
    return next((reason for pattern, reason in NOT_RUN.items() if re.search(pattern, text)), None)


def our_part(words):
    """The command's name and its arguments, past any launcher's."""
    if words[0] == "yolo-accel":
        return words[1:]
    launch = LAUNCHERS[words[0]](words)
    assert (launch.module, launch.training_script) == (True, "yolo_accel.train")
    return ["train", *launch.training_script_args]


def parsed(name, *arguments):
    arguments = translated(list(arguments)) if name == "train" else list(arguments)
    return {key: value for key, value in OURS[name].make_context(name, arguments).params.items() if value is not None}
