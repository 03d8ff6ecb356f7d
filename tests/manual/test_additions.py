"""The architecture page's recipes for a model, a data format and a tracker, followed to the letter."""

import shutil

from tests.harness import tiny
from tests.harness.jobs import CLI, ROOT, metrics_of
from tests.manual.pages import blocks, commands, words_of
from yolo_accel.models.catalogue import read_weights

PAGE = ROOT / "docs/architecture.md"


def follow_the_page(folder):
    """A block's first line names its file. In a diff, what is added goes before the line that is quoted after it."""
    for block in blocks(PAGE, "python"):
        name, _, code = block.removeprefix("# ").partition("\n")
        (folder / name).write_text(code)
    for block in blocks(PAGE, "diff"):
        name, _, changes = block.removeprefix("# ").partition("\n")
        code = (folder / name).read_text()
        for change in changes.split(" ...\n"):
            *added, place = (f"\n{line[1:]}" for line in change.splitlines())
            assert code.count(place) == 1, f"{name} no longer has one line like {place.strip()!r}"
            code = code.replace(place, "".join([*added, place]))
        (folder / name).write_text(code)


def test_a_new_model_trains_on_a_new_format_and_logs_to_a_new_tracker(start, tmp_path, run):
    shutil.copytree(ROOT / "yolo_accel", tmp_path / "yolo_accel")
    follow_the_page(tmp_path)
    tiny.write_data(tmp_path, train=10, val=0)
    rows = [f"images/train/{n:02}.png,{name},{n},5,{n + 30},40" for n in range(10) for name in ("cat", "dog")]
    (tmp_path / "boxes.csv").write_text("\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows]))

    (line,) = commands(PAGE)
    options = [*words_of(line)[1:], "--imgsz", 64, "--epochs", 2, "--out", run]
    output = start(*CLI, *options, env={"PYTHONPATH": str(tmp_path)}).finish().output
    assert "8 images to train on and 2 to validate" in output
    weights = read_weights(run)
    assert (weights.model().architecture.name, weights.description.classes) == ("plain", ["cat", "dog"])
    tracked = (run / "logs/tracked.csv").read_text().splitlines()
    assert {f"{epoch['step']},lr,{epoch['lr']}" for epoch in metrics_of(run)} <= set(tracked)
