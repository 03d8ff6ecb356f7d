"""The types of `fit`'s keywords are generated from the config: `python -m tests.api.test_keywords` rewrites them."""

import re
import subprocess
import sys
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

import msgspec

import yolo_accel
from tests.harness.jobs import ROOT
from yolo_accel.config import Config
from yolo_accel.runs.claim import CHANGEABLE

MODULE = ROOT / "yolo_accel/api/keywords.py"
HEAD = '''"""`config.py`'s options, for editors and type checkers. Made by `python -m tests.api.test_keywords`."""

import os
from collections.abc import Sequence
from typing import Literal, TypedDict

PathLike = str | os.PathLike[str]
'''
WIDER = dict.fromkeys(("out", "model", "weights"), "PathLike | None") | {"devices": "str | int | Sequence[int] | None"}


def spelt(kind):
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return spelt(arguments[0])
    if origin in (Union, UnionType):
        return " | ".join(map(spelt, arguments))
    if origin is Literal:
        return f"Literal{list(arguments)}".replace("'", '"')
    return "None" if kind is NoneType else str(kind) if origin else kind.__name__


def generated():
    def declared(names):
        return "".join(
            f"    {field.name}: {WIDER.get(field.name) or spelt(field.type)}\n"
            f'    """{get_args(field.type)[-1].description}"""\n'
            for field in msgspec.structs.fields(Config)
            if field.name in names
        )

    every = set(Config.__struct_fields__) - {"data"}
    resumable = every & CHANGEABLE - {"out", "number_out"}
    return (
        f"{HEAD}\n\nclass ResumeOptions(TypedDict, total=False):\n{declared(resumable)}"
        f"\n\nclass FitOptions(ResumeOptions, total=False):\n{declared(every - resumable)}"
    )


def test_the_keywords_are_current():
    assert MODULE.read_text() == generated(), __doc__


def test_a_type_checker_knows_the_keywords_and_the_results(tmp_path):
    lines = [
        "import pathlib, yolo_accel",
        "run = yolo_accel.fit('demo', epochs=3, out=pathlib.Path('run'), callbacks=[lambda m: m['losses'].keys()])",
        "step: int = yolo_accel.resume(run, epochs=4, devices=[0, 1]).history[-1]['step']",
        "yolo_accel.fit('demo', epoch=3)",
        "yolo_accel.fit('demo', optimizer='adam')",
        "yolo_accel.resume(run, imgsz=320)",
        "run.history[0]['map']",
        "yolo_accel.fitt",
    ]
    (program := tmp_path / "program.py").write_text("\n".join(lines))
    # Reading torch's own annotations would take a minute, and nothing here depends on them.
    (settings := tmp_path / "mypy.ini").write_text(
        "[mypy]\nfollow_imports = skip\nignore_missing_imports = True\n"
        "[mypy-yolo_accel,yolo_accel.api.*]\nfollow_imports = silent\n"
    )
    command = [sys.executable, "-m", "mypy", "--config-file", settings, "--cache-dir", tmp_path / "cache", program]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert [int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line] == [4, 5, 6, 7, 8], report


def test_every_public_name_is_there_and_training_needs_no_torch_in_the_caller():
    declared = re.findall(r"from (\S+) import (\w+) as", (ROOT / "yolo_accel/__init__.pyi").read_text())
    assert set(declared) == {(getattr(yolo_accel, name).__module__, name) for name in yolo_accel.__all__}
    program = "import sys; from yolo_accel import fit, resume; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True).stdout.split()
    assert "yolo_accel.api.job" in modules
    assert not {"torch", "datasets", "numpy", "typer"} & set(modules)


if __name__ == "__main__":
    MODULE.write_text(generated())
