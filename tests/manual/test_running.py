"""The manual's commands and Python, run page by page on tiny data. `pytest -rs` lists those that are not, and why."""

import json
import re
import shutil
from pathlib import Path

import datasets
import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import yolo_accel
from tests.harness import tiny
from tests.inference.scenes import save, save_video, scene
from tests.manual.commands import ALL, EXAMPLES, PROGRAMS, our_part, parsed, reason_against
from tests.manual.pages import PAGES, commands, named, words_of
from tests.models import files
from tests.models.test_darknet import BACKBONE_BYTES, write_pair
from tests.publishing.test_push import hub  # noqa: F401 - on loopback, in place of the real one
from tests.trackers.services import isolated
from yolo_accel.formats import FORMAT_VERSION
from yolo_accel.inference.export import export

pytestmark = pytest.mark.slow
KEPT = Path(__file__).parents[1] / f"formats/version-{FORMAT_VERSION}"
SMALL = {"imgsz": 64, "weights": "tiny.safetensors"}  # where the page names none
BOXES = {"bbox": [[110, 66, 64, 64]], "category": ["green"]}


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory):
    """Something under each name that the manual takes its reader to have."""
    folder = tmp_path_factory.mktemp("reader")
    for name in ("DATA", "NEW_PLACE", "path/to/data", "path/to/set", "."):
        shutil.copytree(KEPT / "data", folder / name, dirs_exist_ok=True)
    tiny.write_data(folder / "potholes", val=3, polygons=True)
    for name in ("RUN", "RUN1", "RUN2", "MODEL", "runs/train1"):
        config = shutil.copytree(KEPT / "run", folder / name) / "config.yaml"
        config.write_text(config.read_text().replace("/elsewhere", str(KEPT)))
    for name in ("photo.jpg", "a.jpg", "photos/a.jpg", "more/deeper/b.png"):
        save(folder / name)
    for name in ("clip.mp4", "long.mp4"):
        save_video(folder / name, frames=3)
    for form in ("onnx", "pt2"):
        export(str(KEPT / "run"), form, folder / f"best.{form}", None, None, False, print)

    tiny.write_weights(folder / "tiny.safetensors")
    files.write_checkpoint(folder / "yolov5n.pt", files.detector("yolov5n"), files.yolov5_description(classes=3))
    write_pair(folder)
    (folder / "cfg").mkdir()
    for name in ("my.cfg", "darknet53.cfg", "yolo-fastest-1.1.cfg", "cfg/yolov3.cfg"):
        shutil.copy(folder / "mine.cfg", folder / name)
    weights = (folder / "mine.weights").rename(folder / "yolo-fastest-1.1.weights")
    (folder / "darknet53.conv.74").write_bytes(weights.read_bytes()[:BACKBONE_BYTES])
    (folder / "coco.names").write_text("\n".join(tiny.CLASSES))
    (folder / "coco.data").write_text("classes=2\ntrain=images/train\nvalid=images/val\nnames=coco.names\n")
    (folder / "accelerate_configs").symlink_to(PAGES[0].parent / "accelerate_configs")
    return folder


@pytest.fixture
def at_the_readers(readers_files, tmp_path, monkeypatch):
    shutil.copytree(readers_files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))  # so that Accelerate finds no config of the tester's


def first_on(page):
    """A command that several pages show is run on the first."""
    first = {line: on for on, line in reversed(ALL)}
    return [line for line in commands(page) if first[line] == page and not reason_against(line)]


def briefly(words):
    """A small run that takes one step, saves and stops, as it would for Ctrl-C."""
    name, *arguments = our_part(words)
    given = parsed(name, *arguments)
    added = {key: value for key, value in SMALL.items() if name == "train" and key not in given} | {"time-limit": 0.01}
    if "--nproc-per-node" in words:  # each rank costs seconds
        words[words.index("--nproc-per-node") + 1] = "2"
    return [*PROGRAMS[words[0]], *words[1:], *(f"--{key}={value}" for key, value in added.items())]


@pytest.mark.parametrize("page", list(filter(first_on, PAGES)), ids=named)
def test_a_pages_commands_work_in_their_order(page, at_the_readers, command, start, hub, tmp_path):  # noqa: F811
    env = isolated(tmp_path, hub.address, WANDB_MODE="offline", HF_HUB_OFFLINE="0")
    for words in map(words_of, first_on(page)):
        if our_part(words)[0] in ("train", "resume"):
            output = start(*briefly(words), env=env).finish().output
            assert re.search(r"and saved step \d+ of", output) and "is left behind" not in output, output
        else:
            command(*words[1:])


@pytest.mark.parametrize("page", sorted({page for page, code in EXAMPLES if not reason_against(code)}), ids=named)
def test_a_pages_python_works(page, at_the_readers, monkeypatch):
    fit, resume = yolo_accel.fit, yolo_accel.resume
    monkeypatch.setattr(yolo_accel, "fit", lambda *given, **options: fit(*given, **SMALL | options | {"epochs": 1}))
    monkeypatch.setattr(yolo_accel, "resume", lambda *given, **options: resume(*given, **options | {"epochs": 2}))
    rows = [{"file_name": save(Path(f"photos/{n}.png"), scene() + n).name, "objects": BOXES} for n in range(5)]
    Path("photos/metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    names = {module.__name__: module for module in (yolo_accel, datasets, json, onnxruntime, torch)}
    names |= {"pil_image": Image.fromarray(scene()), "rgb_array": scene(), "is_daytime": lambda row: True}
    names |= {"images": np.zeros((1, 3, 64, 64), np.float32)}
    for code in (code for on, code in EXAMPLES if on == page and not reason_against(code)):
        shutil.rmtree("run", ignore_errors=True)
        exec(code, names)


@pytest.mark.parametrize("text", list(dict.fromkeys(text for _, text in ALL + EXAMPLES if reason_against(text))))
def test_what_is_not_run(text):
    pytest.skip(f"`{text.strip()}` {reason_against(text)}")
