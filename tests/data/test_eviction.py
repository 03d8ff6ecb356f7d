"""The cache gives up what is idle, and nothing else."""

import os
import shutil
import time
from pathlib import Path

import pytest
from filelock import FileLock

from tests.data.sets import as_datasets, assert_clean, load, write, write_parquet, write_yolo
from yolo_accel.data import eviction
from yolo_accel.data.load import load_data
from yolo_accel.data.options import DataOptions
from yolo_accel.data.samples import Samples

DAY = 86_400


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO_ACCEL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(eviction, "MOST_IDLE_BYTES", 0)
    return tmp_path / "cache"


def entries(cache):
    return {mark.parent for mark in cache.glob(f"*/*/{eviction.MARK}")}


def age(entry, days):
    os.utime(entry / eviction.MARK, (time.time() - days * DAY,) * 2)


def test_a_new_scan_evicts_every_kind_of_idle_entry_and_none_of_the_users_files(cache, tmp_path):
    Samples(load_data(DataOptions(), dataset=as_datasets()).splits["train"], 32, "disk").pixels(0)
    old = entries(cache)
    assert {entry.parent.name for entry in old} == {"datasets", "scans", "images"}
    mine = write(cache / "datasets/mine/a.jpg", "mine")
    load(write_yolo(tmp_path / "first"))
    assert entries(cache) > old
    for entry in old:
        age(entry, 1)
    load(write_yolo(tmp_path / "second"))
    assert not any(entry.exists() for entry in [*old, cache / ".evicted"])
    assert len(entries(cache)) == 2 and mine.read_text() == "mine"


def test_the_most_lately_used_that_fit_are_kept(cache, monkeypatch):
    monkeypatch.setattr(eviction, "MOST_IDLE_BYTES", 250)
    for days, (name, size) in enumerate({"new": 100, "huge": 900, "middling": 100, "old": 100}.items(), 1):
        eviction.use(write(cache / "scans" / name / "file", bytes(size)).parent)
        age(cache / "scans" / name, days)
    eviction.evict(lambda: None)
    assert {entry.name for entry in entries(cache)} == {"new", "middling"}


def test_a_long_run_keeps_what_it_has_used_until_it_ends(cache, tmp_path):
    data = load(write_parquet(tmp_path / "pets"))
    (entry,) = entries(cache)
    age(entry, 40)
    with FileLock(held := cache / ".users" / f"{int(time.time()) - 41 * DAY}-run"):
        eviction.evict(lambda: None)
        assert Samples(data.splits["train"], 32).pixels(0).any()
    eviction.evict(lambda: None)
    assert not entry.exists() and not held.exists()


@pytest.mark.parametrize("is_idle", [False, True])
def test_copies_of_images_that_the_data_has_lost_go_unless_they_may_be_in_use(cache, tmp_path, is_idle):
    root = write_parquet(tmp_path / "pets")
    copy = Path(load(root).splits["train"][0]["image"]["path"])
    lost = shutil.copy(copy, copy.with_name("lost"))
    age(*entries(cache), is_idle)
    shutil.rmtree(root)
    assert_clean(load(write_parquet(root)))
    assert copy.exists() and lost.exists() != is_idle
