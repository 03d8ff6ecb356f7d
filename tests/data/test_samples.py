import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.data.sets import load, picture, write, write_yolo
from yolo_accel.data.images import UnreadableImage
from yolo_accel.data.samples import Samples


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO_ACCEL_CACHE", str(tmp_path / "cache"))
    return load(write_yolo(tmp_path / "pets")).splits["train"]


def test_a_sample_is_shrunk_pixels_and_normalised_corners(train, tmp_path):
    samples = Samples(train, 32)
    boxes, classes = samples.targets(0)
    assert (len(samples), samples.name(0)) == (3, f"{tmp_path}/pets/train/images/a.jpg")
    assert (samples.pixels(0).shape, Samples(train, 160).pixels(0).shape) == ((16, 32, 3), (80, 160, 3))
    assert (boxes.dtype, classes.dtype, classes.tolist()) == (np.float32, np.int64, [0, 1])
    np.testing.assert_allclose(boxes, [[0.05, 0.05, 0.3, 0.3], [0.625, 0.5, 0.925, 0.9]])
    assert Samples(train.select([2, 1]), 32).targets(1)[1].tolist() == [1]


@pytest.mark.parametrize(("cache", "share"), [("auto", 1), ("ram", 1), ("disk", 1), ("auto", 0)])
def test_a_cache_gives_the_same_pixels_without_the_file(train, tmp_path, cache, share):
    uncached, cached = Samples(train, 32, "none"), Samples(train, 32, cache, share)
    expected = uncached.pixels(0)
    np.testing.assert_array_equal(cached.pixels(0), expected)
    os.remove(cached.name(0))  # noqa: PTH107
    np.testing.assert_array_equal(cached.pixels(0), expected)
    assert (tmp_path / "cache/images").exists() == (cache == "disk" or not share)
    with pytest.raises(UnreadableImage, match=r"a\.jpg: No such file") as raised:
        uncached.pixels(0)
    assert raised.value.name == uncached.name(0)


def test_a_full_memory_cache_takes_no_more(train, tmp_path):
    samples = Samples(train, 32, "ram", share=0)
    samples.pixels(0)
    write(tmp_path / "pets/train/images/a.jpg", b"damaged")
    with pytest.raises(UnreadableImage, match="not a whole"):
        samples.pixels(0)


def test_the_disk_cache_survives_damage_and_never_keeps_an_edit_under_the_old_name(train, tmp_path):
    expected = Samples(train, 32, "none").pixels(0)
    path = write(tmp_path / "pets/train/images/a.jpg", picture("edited"))
    Samples(train, 32, "disk").pixels(0)
    write(path, picture("a.jpg"))
    np.testing.assert_array_equal(Samples(train, 32, "disk").pixels(0), expected)
    (kept,) = (tmp_path / "cache/images").rglob("*.npy")
    write(kept, kept.read_bytes()[:200])
    np.testing.assert_array_equal(Samples(train, 32, "disk").pixels(0), expected)


def test_a_read_that_blocks_holds_up_no_other_thread_and_no_scan(train, tmp_path):
    samples, path = Samples(train, 32), tmp_path / "pets/train/images/a.jpg"
    path.unlink()
    os.mkfifo(path)
    assert len(load(tmp_path / "pets").splits["train"]) == 2
    with ThreadPoolExecutor(1) as pool:
        blocked = pool.submit(samples.pixels, 0)
        with path.open("wb") as pipe:  # returns once the other thread is reading
            assert samples.pixels(1).shape == (16, 32, 3)
            pipe.write(picture("a.jpg"))
        assert blocked.result().shape == (16, 32, 3)
