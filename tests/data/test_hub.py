"""Hugging Face data: from Python, from files, and through the call that reaches the Hub."""

import sys
import time

import datasets
import pytest

from tests.data.sets import (
    SET,
    as_datasets,
    assert_clean,
    counts,
    load,
    picture,
    records,
    refusal,
    write,
    write_imagefolder,
    write_parquet,
)
from tests.harness.jobs import wait_for
from yolo_accel.data.load import load_data
from yolo_accel.data.options import DataOptions
from yolo_accel.errors import UserError


def from_python(dataset, **options):
    return load_data(DataOptions(**options), dataset=dataset)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The real `load_dataset`, with ids that lead to folders laid out as the Hub's repositories are."""
    calls, real = [], datasets.load_dataset

    def load_dataset(id, config, revision):
        calls.append((id, config, revision))
        if not (tmp_path / id).exists():
            raise datasets.exceptions.DatasetNotFoundError(f"Dataset '{id}' doesn't exist")
        return real(str(tmp_path / id), config, cache_dir=str(tmp_path / "cache"))

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    return calls


def test_a_hub_id_is_loaded_with_its_config_revision_and_splits(tmp_path, hub, capfd):
    splits = as_datasets()
    write_parquet(tmp_path / "someone/pets", {"day": splits["train"], "night": splits["validation"]})
    files = "".join(f"  - {{split: {name}, path: data/{name}-*}}\n" for name in ("day", "night"))
    write(tmp_path / "someone/pets/README.md", f"---\nconfigs:\n- config_name: full\n  data_files:\n{files}---\n")
    capfd.readouterr()
    data = load("someone/pets", data_config="full", data_revision="v2", train_split="day", val_split="night")
    assert_clean(data)
    assert (data.source, hub, capfd.readouterr()) == ("someone/pets", [("someone/pets", "full", "v2")], ("", ""))
    assert "day, night.\nName it with --train-split" in refusal("someone/pets", data_config="full")


def test_a_mistyped_path_is_not_asked_of_the_hub(tmp_path, hub, monkeypatch):
    (tmp_path / "data").mkdir()
    monkeypatch.chdir(tmp_path)
    for path in ("data/pets", "pets/data.yaml", "pets", "a/b/c"):
        assert "There is no data at" in refusal(path)
    assert not hub
    assert "no file or folder here, and cannot be loaded from the Hub" in refusal("someone/nothing")


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS does not count a process's writes")
def test_a_download_counts_as_progress_only_while_bytes_arrive(tmp_path, monkeypatch):
    ticks, while_stuck = [], []

    def load_dataset(*_, **__):
        time.sleep(0.6)
        while_stuck.extend(ticks)
        write(tmp_path / "shard", bytes(100_000))
        wait_for(lambda: ticks, 10)
        return as_datasets()

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    assert_clean(load_data(DataOptions(data="someone/pets"), progress=lambda *tick: ticks.append(tick)))
    assert not while_stuck


def test_saved_datasets_are_read(tmp_path):
    as_datasets().save_to_disk(tmp_path)
    assert_clean(load(tmp_path))
    assert records(load(tmp_path / "validation", hold_out=False))["val"] == SET["val"]


def test_an_imagefolder_says_which_images_its_metadata_leaves_out(tmp_path):
    write(write_imagefolder(tmp_path) / "train/unlisted.jpg", picture("unlisted"))
    assert_clean(load(tmp_path), unlisted_image=1)


def test_one_metadata_file_may_serve_every_split(tmp_path):
    parts = {split: write_imagefolder(tmp_path) / split / "metadata.jsonl" for split in SET}
    rows = [path.read_text().replace('"file_name": "', f'"file_name": "{split}/') for split, path in parts.items()]
    write(tmp_path / "metadata.jsonl", "".join(rows))
    for path in parts.values():
        path.unlink()
    expected = {split: {f"{split}/{name}": found for name, found in SET[split].items()} for split in SET}
    assert records(load(tmp_path)) == expected


def test_a_repository_of_several_configurations_asks_for_one(tmp_path):
    write_parquet(tmp_path / "full")
    write_parquet(tmp_path / "mini", {"train": as_datasets()["validation"]})
    assert "several configurations: full, mini" in refusal(tmp_path)
    assert_clean(load(tmp_path, data_config="full"))


def test_data_from_python_gets_a_source_that_loads_it_again():
    data = from_python(as_datasets())
    assert_clean(data)
    assert load(data.source).fingerprint == data.fingerprint
    chosen = from_python(as_datasets()["train"].select([2, 0]))
    assert records(chosen)["train"] | records(chosen)["val"] == {
        name: SET["train"][name] for name in ("a.jpg", "c.jpg")
    }
    with pytest.raises(UserError, match="without streaming"):
        from_python(as_datasets()["train"].to_iterable_dataset())


def test_images_from_python_may_be_paths_and_classes_bare_ids(tmp_path, monkeypatch):
    monkeypatch.chdir(write_imagefolder(tmp_path))
    rows = [
        {"image": f"train/{name}", "bboxes": [box for _, *box in found], "labels": [3 + 4 * c for c, *_ in found]}
        for name, found in SET["train"].items()
    ]
    data = load_data(DataOptions(), dataset=datasets.Dataset.from_list(rows), hold_out=False)
    assert (records(data)["val"], data.classes, data.category_ids) == (SET["train"], ["3", "7"], [3, 7])


@pytest.mark.parametrize("key", ["category", "categories", "label"])
@pytest.mark.parametrize("list_of_dicts", [False, True])
def test_objects_come_in_several_shapes(key, list_of_dicts):
    assert_clean(from_python(as_datasets(key=key, list_of_dicts=list_of_dicts)))


def test_columns_that_cannot_be_told_are_asked_for():
    splits = as_datasets(key="species").rename_columns({"objects": "pets"})
    with pytest.raises(UserError, match=r"--class-column. The columns are: image, pets, pets.bbox, pets.species"):
        from_python(splits)
    assert_clean(from_python(splits, class_column="pets.species"))
    assert_clean(from_python(splits, image_column="image", box_column="bbox", class_column="species"))


@pytest.mark.parametrize(
    ("box", "told"),
    [
        (lambda x, y, w, h: (x, y, w, h), "(xywh), in pixels"),
        (lambda x, y, w, h: (x, y, x + w, y + h), "(xyxy), in pixels"),
        (lambda x, y, w, h: (x / 80, y / 40, w / 80, h / 40), "(xywh), in fractions"),
        (lambda x, y, w, h: (x / 80, y / 40, (x + w) / 80, (y + h) / 40), "(xyxy), in fractions"),
    ],
)
def test_the_layout_is_inferred_where_the_bounds_leave_one(box, told):
    data = from_python(as_datasets(box))
    assert_clean(data)
    assert told in data.notes[0]


def test_a_layout_that_the_bounds_leave_open_is_settled_by_area_or_asked_for():
    def first_image(area):  # its one box, 8 8 32 16, fits both ways
        return as_datasets(area=area)["validation"].select([0])

    assert records(from_python(first_image(area=True)))["val"]["d.jpg"] == [(0, 8, 8, 32, 16)]
    with pytest.raises(UserError, match=r"(?s)as xywh and as xyxy.*--box-layout"):
        from_python(first_image(area=False))
    assert records(from_python(first_image(area=False), box_layout="xyxy"))["val"]["d.jpg"] == [(0, 8, 8, 24, 8)]


def test_bad_rows_are_named(tmp_path):
    metadata = write_imagefolder(tmp_path) / "train/metadata.jsonl"
    uneven = '{"file_name": "a.jpg", "objects": {"bbox": [[1, 2, 3, 4]], "categories": []}}'
    write(metadata, f"{metadata.read_text()}\n{uneven}\n{{broken\n")
    message = refusal(tmp_path)
    assert "metadata.jsonl:5: `bbox` and `categories` are not lists of one length" in message
    assert "metadata.jsonl:6" in message


def test_a_damaged_embedded_image_is_named_by_its_row(tmp_path):
    splits = as_datasets()
    rows = splits["train"].cast_column("image", datasets.Image(decode=False)).to_list()
    rows[1]["image"]["bytes"] = b"lost"
    splits["train"] = datasets.Dataset.from_list(rows, splits["train"].features)
    data = load(write_parquet(tmp_path, splits))
    assert counts(data) == {"unreadable_image": 1}
    assert "train-00000-of-00001.parquet:2 (b.jpg)" in data.notes[-1]


def test_a_pointer_in_place_of_a_parquet_file_is_named(tmp_path):
    write(tmp_path / "train.parquet", "version 1\noid sha256:0\nsize 9\n")
    assert "Git LFS pointer" in refusal(tmp_path)
