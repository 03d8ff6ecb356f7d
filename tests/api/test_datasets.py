"""`fit` on a `datasets` object."""

import shutil

import datasets
import pytest

import yolo_accel
from tests.data.sets import as_datasets
from tests.harness.jobs import CLI, metrics_of
from yolo_accel.data.load import load_data
from yolo_accel.data.options import DataOptions
from yolo_accel.runs.folder import Run


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


def with_image_files(folder):
    """As `load_dataset("imagefolder")` gives it: the rows only name the files."""

    def write(row):
        (path := folder / row["image"]["path"]).write_bytes(row["image"]["bytes"])
        return {"image": {"bytes": None, "path": str(path)}}

    folder.mkdir()
    undecoded = as_datasets().cast_column("image", datasets.Image(decode=False))
    return undecoded.map(write).cast_column("image", datasets.Image())


def test_a_moved_run_resumes_from_its_own_copy_when_the_cache_and_the_images_are_gone(
    tmp_path, run, keywords, start, monkeypatch
):
    monkeypatch.setenv("YOLO_ACCEL_CACHE", str(tmp_path / "cache"))
    splits = with_image_files(tmp_path / "images").with_transform(lambda rows: 1 / 0)
    options = keywords | {"data": splits, "epochs": 2, "out": run, "resume": True}
    first = yolo_accel.fit(**options)
    assert [len(split) for split in datasets.load_from_disk(run / "data.arrow").values()] == [3, 2]
    assert yolo_accel.fit(**options) == first

    moved = run.rename(tmp_path / "moved")
    as_datasets()["validation"].save_to_disk(run / "data.arrow")  # another run's, in the old place
    for gone in ("cache", "images"):
        shutil.rmtree(tmp_path / gone)
    start(*CLI, "resume", moved, "--epochs", 3).finish()
    assert metrics_of(moved)[:2] == first.history and len(metrics_of(moved)) == 3
    assert Run(moved).config().data == str(moved / "data.arrow")

    other = as_datasets(lambda x, y, w, h: (x, y, w - 1, h))
    with pytest.raises(yolo_accel.UserError, match="images have other labels"):
        yolo_accel.resume(moved, other)
    assert yolo_accel.resume(moved, as_datasets()).finished  # the same rows, in another object


def test_a_mistake_in_the_data_is_raised_with_its_remedy_and_leaves_the_folder_free(run, keywords):
    lone_split = as_datasets(key="species")["train"]
    with pytest.raises(yolo_accel.UserError, match="Cannot tell the class column") as raised:
        yolo_accel.fit(**keywords | {"data": lone_split}, out=run, callbacks=[print])
    assert "objects.species" in raised.value.remedy
    assert not run.exists()


def test_a_missing_image_file_is_named(tmp_path, run):
    splits = with_image_files(tmp_path / "images")
    (tmp_path / "images/b.jpg").unlink()
    with pytest.raises(yolo_accel.UserError, match=r"images/b\.jpg"):
        yolo_accel.fit(splits, out=run)
    assert not run.exists()


def test_an_empty_split_is_named_and_so_is_one_that_cannot_be_a_folder():
    splits = as_datasets()
    with pytest.raises(yolo_accel.UserError, match=r"no readable image: 1\s+val"):
        load_data(DataOptions(), dataset=splits | {"validation": splits["train"].select([])})
    with pytest.raises(yolo_accel.UserError, match=r"cannot be called '\.\./val'"):
        load_data(DataOptions(), dataset=splits | {"../val": splits["train"]})


def test_a_file_of_the_user_s_is_not_overwritten(run):
    run.mkdir()
    (run / "data.arrow").write_text("mine")
    with pytest.raises(yolo_accel.UserError, match="would overwrite"):
        yolo_accel.fit(as_datasets(), out=run)
    assert {path.name: path.read_text() for path in run.iterdir()} == {"data.arrow": "mine"}
