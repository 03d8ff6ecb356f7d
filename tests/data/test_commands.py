"""`check` and `convert`."""

import json

import datasets
import pytest
import typer
from PIL import Image
from typer.testing import CliRunner

from tests.data.sets import CLASSES, SET, WRITERS, YAML, load, picture, write, write_coco, write_yolo
from yolo_accel.cli.data import check, convert
from yolo_accel.data import convert as converting
from yolo_accel.errors import UserError


def run(command, *arguments):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_check_counts_after_repairs_and_exits_with_0(tmp_path):
    write_yolo(tmp_path, description=YAML.replace("nc: 2", "").replace("dog", "dog, fox"))
    write(tmp_path / "train/labels/c.txt", "0 0.5 0.5 0 0")
    write(tmp_path / "val/images/d.jpg", picture("a.jpg"))
    result = run(check, tmp_path, "--json")
    found = json.loads(result.stdout)
    assert (result.exit_code, found["usable"], found["classes"]) == (0, True, ["cat", "dog", "fox"])
    assert found["splits"]["train"] == {
        **{"images": 3, "objects": 3, "backgrounds": 1, "crowds": 0, "difficult": 0},
        "by_class": {"cat": 1, "dog": 2, "fox": 0},
        "by_size": {"small": 2, "medium": 1, "large": 0},
    }
    kinds = [finding["kind"] for finding in found["findings"]]
    assert kinds == ["empty_box", "leakage", "absent_from_val", "absent_from_train"]
    text = run(check, tmp_path).stdout
    assert "class  train  val\ncat        1    2\ndog        2    1\nfox        0    0" in text
    assert "Classes with no objects in validation: 1\n  fox" in text


def test_check_lists_refusals_and_exits_with_2(tmp_path):
    write(write_yolo(tmp_path) / "train/labels/a.txt", "5 0.5 0.5 0.1 0.1\n0 40 20 8 8")
    text, machine = run(check, tmp_path), run(check, tmp_path, "--json")
    assert (text.exit_code, machine.exit_code, json.loads(machine.stdout)["usable"]) == (2, 2, False)
    for output in (text.stdout, machine.stderr):
        assert "a.txt:1: 5" in output
        assert "these look like pixels" in output


def test_names_stay_text_in_the_terminal_and_in_plots(tmp_path):
    names = ["[red]<b>&\"x'", "=1+1", r"$\nosuchcommand{x}$ 猫", "\x1b[2J"]
    splits = {split: {r"$\bad$ [b].jpg": [(c, 10 * c, 4, 8, 8) for c in range(4)]} for split in SET}
    write_yolo(tmp_path / "pets", splits, description=json.dumps({"train": "train", "val": "val", "names": names}))
    result = run(check, tmp_path / "pets", "--out", tmp_path / "plots")
    assert all(name in result.stdout for name in [*names[:3], r"\x1b[2J"])
    assert "\x1b" not in result.stdout
    drawn = {path.name: Image.open(path).getextrema()[0] for path in (tmp_path / "plots").iterdir()}
    assert drawn == dict.fromkeys(["classes.png", "boxes.png", "samples_train.png", "samples_val.png"], (0, 255))
    assert json.loads(run(check, tmp_path / "pets", "--json").stdout)["classes"] == names
    with pytest.raises(UserError, match="already holds"):
        run(check, tmp_path / "pets", "--out", tmp_path / "plots")


def rich_coco(root):
    def enrich(split, document):
        first, second, *_ = document["annotations"]
        first.update(area=17.5, segmentation=[[4, 2, 10.5, 2, 10, 12], [14, 2, 24, 2, 24, 12]])
        second.update(iscrowd=1, segmentation={"size": [40, 80], "counts": [80, 120, 3000]})
        document["images"].append({"id": 9, "file_name": "background.png"})
        write(root / f"{split}2017/background.png", picture(split, format="PNG"))

    return write_coco(root, enrich)


@pytest.mark.parametrize("writer", [*(WRITERS[format] for format in ("yolo", "voc", "parquet")), rich_coco])
def test_data_comes_back_whole_through_convert(tmp_path, monkeypatch, writer):
    monkeypatch.setattr(converting, "SHARD_BYTES", 2500)
    before = load(writer(tmp_path / "in"))
    assert run(convert, tmp_path / "in", tmp_path / "out").exit_code == 0
    after = load(tmp_path / "out")
    assert len(list((tmp_path / "out/data").glob("train-*"))) > 1
    assert (after.classes, after.category_ids, after.fingerprint) == (CLASSES, before.category_ids, before.fingerprint)
    for name, split in before.splits.items():
        assert after.splits[name].remove_columns("image").to_list() == split.remove_columns("image").to_list()


def test_plain_load_dataset_opens_what_convert_wrote(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    run(convert, rich_coco(tmp_path / "in"), tmp_path / "out")
    opened = datasets.load_dataset(str(tmp_path / "out"), cache_dir=str(tmp_path / "cache"))
    row = opened["train"][0]
    assert {name: len(split) for name, split in opened.items()} == {"train": 4, "validation": 3}
    assert opened["train"].features["objects"]["category"].feature.names == CLASSES
    assert (row["image"].size, row["objects"]["bbox"][0]) == ((80, 40), [4, 2, 20, 10])
    assert len(row["objects"]["masks"][0]["polygons"]) == 2


def test_convert_overwrites_nothing_and_stays_out_of_the_data(tmp_path):
    root = write_yolo(tmp_path / "in")
    write(tmp_path / "out/mine.txt", "mine")
    for out, message in ((tmp_path / "out", "already exists"), (root / "parquet", "inside the data")):
        with pytest.raises(UserError, match=message):
            run(convert, root, out)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["mine.txt"]
