"""What holds for every format: one schema, the cache of scans, and the record that a run resumes from."""

import os
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest

from tests.data.sets import (
    CLASSES,
    SET,
    WRITERS,
    assert_clean,
    counts,
    edit,
    load,
    picture,
    records,
    refusal,
    write,
    write_coco,
    write_yolo,
)
from yolo_accel.data import schema
from yolo_accel.data.eviction import MARK
from yolo_accel.data.images import UnreadableImage
from yolo_accel.data.load import load_data
from yolo_accel.data.options import DataOptions
from yolo_accel.data.samples import Samples


def stamps(root):
    paths = [path for path in [root, *root.rglob("*")] if path.name != MARK]
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in paths}


def without_paths(split):
    return split.remove_columns("image").to_list()


@pytest.mark.parametrize("format", WRITERS)
def test_every_format_gives_the_same_records_and_is_left_untouched(tmp_path, format):
    reference, root = load(write_yolo(tmp_path / "reference")), WRITERS[format](tmp_path / format)
    before = stamps(root)
    data = load(root)
    assert_clean(data)
    assert data.fingerprint == reference.fingerprint
    for name, split in data.splits.items():
        assert split.features == schema.features(CLASSES, split.features["image_id"].dtype)
        assert without_paths(split.remove_columns("image_id")) == without_paths(
            reference.splits[name].remove_columns("image_id")
        )
        np.testing.assert_array_equal(
            Samples(split, 32, "disk").pixels(1), Samples(reference.splits[name], 32).pixels(1)
        )
    assert stamps(root) == before


def test_the_demo_is_the_same_everywhere_and_no_object_is_tiny(tmp_path, monkeypatch):
    data = load("demo")
    assert {name: len(split) for name, split in data.splits.items()} == {"train": 512, "val": 96}
    assert (len(data.classes), data.notes) == (4, [])
    assert schema.flat(data.splits["train"].data.table, "bbox")[:, 2:].min() >= 12
    assert all(mask["polygons"] for mask in data.splits["val"][0]["objects"]["masks"])
    monkeypatch.setenv("YOLO_ACCEL_CACHE", str(tmp_path))
    assert load("demo").fingerprint == data.fingerprint


@pytest.mark.parametrize(
    ("name", "images", "classes"), [("aquarium", [448, 127], 7), ("bccd", [205, 87], 3), ("potholes", [240, 60], 1)]
)
def test_real_sets_load_untouched(assets, name, images, classes):
    data = load(assets / "data" / name)
    assert ([len(split) for split in data.splits.values()], len(data.classes)) == (images, classes)


def test_an_image_in_two_splits_is_leakage(tmp_path):
    shutil.copy(write_yolo(tmp_path) / "train/images/b.jpg", tmp_path / "val/images/e.jpg")
    data = load(tmp_path)
    assert counts(data) == {"leakage": 1}
    assert data.notes[-1].endswith("(leakage): 1 (train b.jpg is val e.jpg)")


def test_a_second_start_scans_nothing_and_any_edit_is_seen(tmp_path, cache_folder):
    root = write_yolo(tmp_path / "pets")
    load(root)
    before = stamps(cache_folder)
    assert_clean(load(root, cache="none", hold_out=False))
    assert stamps(cache_folder) == before

    label = root / "train/labels/b.txt"
    status = label.stat()
    edit(label, "1 ", "0 ")
    os.utime(label, ns=(status.st_atime_ns, status.st_mtime_ns))  # the same size and time, as after `cp -p`
    assert records(load(root))["train"]["b.jpg"][0][0] == 0
    write(root / "train/images/new.jpg", picture("new"))
    assert records(load(root))["train"]["new.jpg"] == []
    write(root / "train/labels/new.txt", "1 0.5 0.5 1 1")
    assert records(load(root))["train"]["new.jpg"] == [(1, 0, 0, 80, 40)]
    write(root / "train/images/new.jpg", picture("new", (20, 10)))
    assert records(load(root))["train"]["new.jpg"] == [(1, 0, 0, 20, 10)]
    edit(root / "data.yaml", "dog", "fox")
    assert load(root).classes == ["cat", "fox"]


@pytest.mark.parametrize("pattern", ["index.json", "tables/*", "images/*"])
def test_a_damaged_cache_is_made_again(tmp_path, monkeypatch, pattern):
    monkeypatch.setenv("YOLO_ACCEL_CACHE", str(tmp_path / "cache"))
    root = WRITERS["parquet"](tmp_path / "pets")
    load(root)
    (scan,) = (tmp_path / "cache/scans").iterdir()
    for path in list(scan.glob(pattern)):
        path.write_bytes(path.read_bytes()[:50])
    assert_clean(load(root))


def test_a_cache_that_cannot_be_written_names_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO_ACCEL_CACHE", str(write(tmp_path / "file", "")))
    assert "Set YOLO_ACCEL_CACHE" in refusal(write_yolo(tmp_path / "pets"))


SCANNER = """
import sys
from yolo_accel.data.load import load_data
from yolo_accel.data.options import DataOptions

def hold(done, total):
    if total and not sys.stdin.closed:
        print("scanning", flush=True)
        sys.stdin.read()
        sys.stdin.close()

load_data(DataOptions(data=sys.argv[1]), progress=hold)
print("torch" in sys.modules)
"""


@pytest.mark.parametrize("killed", [False, True])
def test_one_process_scans_while_another_waits_and_reports_progress(tmp_path, monkeypatch, killed):
    monkeypatch.setenv("YOLO_ACCEL_CACHE", str(tmp_path / "cache"))
    root = write_yolo(tmp_path / "pets")
    threads, calls, theirs = threading.active_count(), [], []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, "-c", SCANNER, root], text=True, **pipes) as other:
        assert other.stdout.readline() == "scanning\n"

        def progress(done, total):
            calls.append(done)
            if len(calls) == 2:
                if killed:
                    other.kill()
                theirs.extend([other.communicate()[0], stamps(tmp_path / "cache")])

        assert_clean(load_data(DataOptions(data=str(root)), progress=progress))
    if not killed:
        output, written = theirs
        (index,) = (tmp_path / "cache").rglob("index.json")
        assert (output, written[index]) == ("False\n", stamps(tmp_path / "cache")[index])
    assert threading.active_count() <= threads


@pytest.mark.parametrize("format", WRITERS)
def test_moved_data_is_the_same_data(tmp_path, format):
    first = load(WRITERS[format](tmp_path / "here"))
    moved = load((tmp_path / "here").rename(tmp_path / "there"), expected=first.manifest())
    assert (moved.fingerprint, moved.source) == (first.fingerprint, str(tmp_path / "there"))
    assert Samples(moved.splits["train"], 32).pixels(0).shape == (16, 32, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda root: edit(root / "train/labels/b.txt", "1 ", "0 "), "1 images have other labels: b.jpg"),
        (lambda root: write(root / "val/images/d.jpg", picture("other")), "1 images have other contents: d.jpg"),
        (lambda root: write(root / "train/images/z.jpg", picture("z")), "1 images are new: z.jpg"),
        (lambda root: edit(root / "data.yaml", "dog", "fox"), "were cat, dog, and are cat, fox"),
        (lambda root: [(root / f"train/images/{n}.jpg").unlink() for n in "ab"], "2 images are gone or unreadable"),
    ],
)
def test_changed_data_is_refused_with_what_changed(tmp_path, change, message):
    expected = load(write_yolo(tmp_path)).manifest()
    change(tmp_path)
    assert message in refusal(tmp_path, expected=expected)


def test_a_changed_mask_is_a_change(tmp_path):
    def with_mask(x):
        return lambda _, document: document["annotations"][0].update(segmentation=[[4, 2, x, 2, 10, 12]])

    expected = load(write_coco(tmp_path, with_mask(10))).manifest()
    assert "other labels: a.jpg, d.jpg" in refusal(write_coco(tmp_path, with_mask(11)), expected=expected)


@pytest.mark.parametrize("held_out", [False, True])
def test_rows_keep_their_places_when_a_few_images_are_lost(tmp_path, held_out):
    splits = {"train": {f"{at}.jpg": [(at % 2, at, 4, 20, 20)] for at in range(30)}} | (
        {} if held_out else {"val": SET["val"]}
    )
    first = load(write_yolo(tmp_path, splits, description=None))
    lost = {"train": [0, 7], "val": [1]}
    paths = [tmp_path / first.splits[name][at]["image"]["path"] for name in lost for at in lost[name]]
    write(paths[0], paths[0].read_bytes()[:700])
    paths[1].unlink()
    paths[2].unlink()
    (paths[2].parents[1] / "labels" / paths[2].with_suffix(".txt").name).unlink()

    resumed = load(tmp_path, expected=first.manifest())
    assert (resumed.fingerprint, resumed.manifest()) == (first.fingerprint, first.manifest())
    assert resumed.notes[-1].startswith("Images gone or damaged since the run began, skipped: 3")
    for name, split in resumed.splits.items():
        assert without_paths(split) == without_paths(first.splits[name])
        samples = Samples(split, 32)
        for at in range(len(samples)):
            if at in lost[name]:
                with pytest.raises(UnreadableImage, match=split[at]["file_name"]):
                    samples.pixels(at)
            else:
                np.testing.assert_array_equal(samples.pixels(at), Samples(first.splits[name], 32).pixels(at))


def test_a_damaged_record_is_named(tmp_path):
    assert "record of its data is damaged" in refusal(tmp_path, expected=load(write_yolo(tmp_path)).manifest()[:99])
