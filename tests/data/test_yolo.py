"""YOLO and darknet data, in the forms that people have it."""

import pickle
import shutil

import pytest

from tests.data.sets import (
    SET,
    YAML,
    assert_clean,
    counts,
    edit,
    load,
    picture,
    records,
    refusal,
    write,
    write_darknet,
    write_yolo,
    yolo_rows,
)

NAMES = "names: [cat, dog]\n"


@pytest.fixture
def root(tmp_path):
    return write_yolo(tmp_path / "pets")


def with_rows(root, rows):
    """Replace the labels of train's a.jpg."""
    write(root / "train/labels/a.txt", rows)
    return root


def objects_of(data):
    return records(data)["train"]["a.jpg"]


@pytest.mark.parametrize(
    "paths",
    [
        "train: ../train/images\nval: ../val/images",
        "train: pets/train/images\nval: pets/val/images",
        "train: /content/drive/MyDrive/set/train/images\nval: /content/drive/MyDrive/set/val/images/",
        "train: C:\\Users\\me\\set\\train\\images\nval: .\\val\\images",
        "path: ../datasets/pets\ntrain: train/images\nval: val/images\ntest:",
        "path: /somewhere/else\ntrain: train\nval: val",
        "train: [train/images]\nval:\n  - val/images",
        "train: train.txt\nval: val/images",
    ],
)
def test_splits_are_found_relative_to_the_file_and_the_choice_is_told(root, paths):
    write(root / "data.yaml", f"{paths}\n{NAMES}")
    write(root / "train.txt", './train/images/a.jpg\nD:\\old\\train\\images\\b.jpg\n"train/images/C.JPG"\n')
    for given in (root, root / "data.yaml"):
        data = load(given)
        assert_clean(data)
        assert data.notes[0].startswith(f"train: {root}/train")


def test_a_list_of_folders_is_one_split(root):
    write_yolo(root, {"more": {"z.jpg": [(1, 0, 0, 8, 8)]}}, description=YAML.replace("train/images", "[train, more]"))
    assert list(records(load(root))["train"]) == [
        *(f"train/images/{name}" for name in SET["train"]),
        "more/images/z.jpg",
    ]


def test_a_folder_beside_the_file_wins_over_another_download_above_it(root):
    write_yolo(root.parent, {"train": {"other.jpg": [(0, 1, 1, 5, 5)]}}, description=None)
    edit(root / "data.yaml", "train/images", "../train/images")
    assert_clean(load(root))


def test_a_missing_split_lists_every_place_tried_and_never_becomes_all_the_images(tmp_path):
    description = f"train: images/train\nval: old/val/images\n{NAMES}"
    write_yolo(tmp_path, {"train": SET["train"]}, "images/{}", "labels/{}", description)
    message = refusal(tmp_path)
    assert "`val` in" in message
    for place in (tmp_path / "old/val/images", tmp_path / "val/images", tmp_path.parent / "val/images"):
        assert f"{place}\n" in message


@pytest.mark.parametrize("path", ["/", "../.."])
def test_a_split_is_never_a_folder_far_above_the_file(root, path):
    edit(root / "data.yaml", "train/images", path)
    assert "cannot be found" in refusal(root)


def test_a_download_script_is_never_run(root):
    shutil.rmtree(root / "train")
    write(root / "data.yaml", f"{YAML}download: touch {root}/ran\n")
    assert "cannot be found" in refusal(root)
    assert not (root / "ran").exists()


@pytest.mark.parametrize("word", ["val", "valid", "validation"])
def test_validation_has_several_names(root, word):
    (root / "val").rename(root / "validate")
    edit(root / "data.yaml", "val: ", f"{word}: ")
    assert_clean(load(root))
    (root / "data.yaml").unlink()
    (root / "validate").rename(root / word)
    assert records(load(root)) == SET


def test_without_validation_the_same_images_are_held_out_wherever_the_data_is(tmp_path):
    files = {f"{at}.jpg": [(at % 2, 4, 4, 20, 20)] for at in range(20)}
    first, second = (
        load(write_yolo(tmp_path / name, {"train": files}, description=f"train: train\n{NAMES}")) for name in "ab"
    )
    assert records(first) == records(second)
    assert records(first)["train"] | records(first)["val"] == files
    assert "There is no validation split, so 4 of 20 images are held out." in first.notes
    assert records(load(tmp_path / "a", hold_out=False))["val"] == files


def test_roboflow_declares_splits_that_it_does_not_ship(root):
    shutil.rmtree(root / "val")
    write(root / "data.yaml", f"{YAML}test: ../test/images\nroboflow:\n  version: 1\n")
    data = load(root)
    assert {name: len(split) for name, split in data.splits.items()} == {"train": 2, "val": 1}
    assert "val: val/images is not there" in data.notes


def test_names_and_paths_need_not_be_ascii(tmp_path):
    splits = {"train": {"größe 猫.jpg": [(1, 4, 2, 20, 10)]}, "val": {"é.jpg": [(0, 4, 2, 20, 10)]}}
    data = load(write_yolo(tmp_path / "données", splits, description=YAML.replace("cat, dog", "猫, Bär")))
    assert (data.classes, records(data)) == (["猫", "Bär"], splits)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("names:\n  1: dog\n  0: cat", ["cat", "dog"]),
        ("names: {'1': dog, '0': cat}", ["cat", "dog"]),
        ("names: meta/pets.names", ["cat", "dog"]),
        ("names: [no, 01, null, 1.0]", ["no", "01", "null", "1.0"]),
        (
            "names: {" + ", ".join(f"'{at}': n{at}" for at in sorted(range(11), key=str)) + "}",
            [f"n{i}" for i in range(11)],
        ),
        ("nc: 3", ["0", "1", "2"]),
        ("names: [cat, cat]", ["cat (0)", "cat (1)"]),
    ],
)
def test_names_are_text_in_the_order_of_their_ids(root, names, expected):
    write(root / "meta/pets.names", "cat\ndog\n\n")
    edit(root / "data.yaml", f"nc: 2\n{NAMES}", names)
    assert load(root).classes == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("nc: 2", "nc: 3", "is 3, but there are 2 names"), ("[cat, dog]", "{1: cat, 2: dog}", "are not 0 to 1")],
)
def test_names_that_disagree_with_their_ids_are_refused(root, old, new, message):
    edit(root / "data.yaml", old, new)
    assert message in refusal(root)


@pytest.mark.parametrize("id", ["1.0", "1e+00", "1.000000000000000000e+00", "+1"])
def test_a_whole_class_id_may_be_written_as_a_float(root, id):
    assert objects_of(load(with_rows(root, f"{id} 0.5 0.5 0.5 0.5"))) == [(1, 20, 10, 40, 20)]


@pytest.mark.parametrize("id", ["1.5", "nan", "inf"])
def test_other_class_ids_are_refused(root, id):
    message = refusal(with_rows(root, f"\n{id} 0.5 0.5 0.5 0.5"))
    assert "not whole numbers" in message
    assert f"a.txt:2: {id}" in message


def test_ids_from_one_are_named_as_such_and_never_shifted(tmp_path):
    shifted = {s: {name: [(c + 1, *box) for c, *box in found] for name, found in SET[s].items()} for s in SET}
    message = refusal(write_yolo(tmp_path, shifted))
    assert "1-based" in message
    assert "a.txt:2: 2" in message


@pytest.mark.parametrize("id", [2, 7, -1])
def test_a_stray_id_is_refused_with_its_line(root, id):
    message = refusal(with_rows(root, f"0 0.5 0.5 0.2 0.2\r\n\r\n{id} 0.5 0.5 0.5 0.5"))
    assert f"a.txt:3: {id}" in message
    assert "1-based" not in message


def test_boxes_and_polygons_are_told_apart_row_by_row(root):
    data = load(with_rows(root, "0 0.5 0.5 0.5 0.5\n1 0.1 0.1 0.5 0.2 0.3 0.6\n0 0.25 0.25 0.5 0.5"))
    assert objects_of(data) == [(0, 20, 10, 40, 20), (1, 8, 4, 32, 20), (0, 0, 0, 40, 20)]
    masks = data.splits["train"][0]["objects"]["masks"]
    assert [mask["polygons"] for mask in masks] == [[], [[8, 4, 40, 8, 24, 24]], []]


def test_keypoints_are_not_taken_for_a_polygon(root):
    write(root / "data.yaml", f"{YAML}kpt_shape: [2, 3]\n")
    assert objects_of(load(with_rows(root, "0 0.5 0.5 0.5 0.5 0.4 0.4 2 0.6 0.6 2"))) == [(0, 20, 10, 40, 20)]


def test_a_corner_outside_the_image_is_clipped(root):
    data = load(with_rows(root, "0 0.9 0.5 0.25 0.5\n1 0.5 0.5 1.000001 1"))
    assert objects_of(data) == [(0, 62, 10, 18, 20), (1, 0, 0, 80, 40)]
    assert counts(data) == {"clipped": 1}


def test_pixels_are_refused_until_an_option_states_them(root):
    for split, files in SET.items():
        for name, objects in files.items():
            rows = "".join(f"{c} {x + w / 2} {y + h / 2} {w} {h}\n" for c, x, y, w, h in objects)
            write(root / split / "labels" / name.replace("jpg", "txt"), rows)
    message = refusal(root)
    assert "these look like pixels" in message
    assert "a.txt:1" in message
    assert_clean(load(root, box_units="pixels"))


@pytest.mark.parametrize(("layout", "words"), [("xywh", "left, top and size"), ("xyxy", "two corners")])
def test_another_layout_is_diagnosed_and_read_once_stated(root, layout, words):
    for split, files in SET.items():
        for name, objects in files.items():
            boxes = [(c, x, y, w + x * (layout == "xyxy"), h + y * (layout == "xyxy")) for c, x, y, w, h in objects]
            rows = "".join(f"{c} {x / 80} {y / 40} {w / 80} {h / 40}\n" for c, x, y, w, h in boxes)
            write(root / split / "labels" / name.replace("jpg", "txt"), rows)
    message = refusal(root)
    assert f"all do as {words}" in message
    assert "--box-layout" in message
    assert_clean(load(root, box_layout=layout))


@pytest.mark.parametrize(
    ("row", "kind"),
    [
        ("1,0.5,0.5,0.5,0.5", "commas"),
        ("1, 0.5, 0.5, 0.5, 0.5,", "commas"),
        ("1 0.5,0.5,0.5,0.5", "commas"),
        ("1;0.5;0.5;0.5;0.5", "commas"),
        ("1 0,5 0,5 0,5 0,5", "decimal_commas"),
        ("1;0,5;0,5;5,0E-01;0,5", "decimal_commas"),
    ],
)
def test_commas_are_read_where_they_can_mean_one_thing(root, row, kind):
    data = load(with_rows(root, row))
    assert (objects_of(data), counts(data)) == ([(1, 20, 10, 40, 20)], {kind: 1})


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1 0.5 0.5 0.5 0.5 0.93", "sixth column"),
        ("cat 0.5 0.5 0.5 0.5", "not a box or a polygon"),
        ("1 0.5 0.5 0.5", "not a box or a polygon"),
        ("1 0.5 nan 0.5 0.5", "not finite"),
        ("1,0,5,0,5,0,5,0,5", "commas both"),
        ("1,0,1,0,1,0,2,0,2", "commas both"),
    ],
)
def test_other_rows_are_refused_by_name(root, row, message):
    found = refusal(with_rows(root, row))
    assert message in found
    assert "a.txt:1" in found


def test_lists_of_names_beside_each_splits_labels_must_agree(root):
    (root / "data.yaml").unlink()
    write(root / "train/labels/classes.txt", "cat\n")
    write(root / "val/labels/classes.txt", "cat\ndog\n")
    assert_clean(load(root))
    write(root / "train/labels/classes.txt", "dog\ncat\n")
    assert "give the same ids different names" in refusal(root)


def test_litter_is_not_data_and_a_cache_is_never_unpickled(root):
    class Trap:
        def __reduce__(self):
            return (root / "unpickled").touch, ()

    write(root / "train/labels.cache", pickle.dumps(Trap()))
    write(root / "train/labels/classes.txt", "cat\ndog\n")
    for name in (".DS_Store", "._a.jpg", "__MACOSX/x.jpg", ".ipynb_checkpoints/a-checkpoint.jpg", "Thumbs.db"):
        write(root / "train/images" / name, b"\0litter")
    assert_clean(load(root))
    (root / "data.yaml").unlink()
    assert_clean(load(root))
    assert not (root / "unpickled").exists()


@pytest.mark.parametrize(
    ("images", "labels"),
    [("images/{}", "labels/{}"), ("images/{}/images", "images/{}/labels"), ("{}", "{}"), ("{}/photos", "{}/labels")],
)
def test_labels_are_found_wherever_tools_put_them(tmp_path, images, labels):
    splits = {"train": {"a.b.c.JPG": SET["train"]["a.jpg"]}, "val": {"images.jpg.jpeg": SET["val"]["e.jpg"]}}
    description = f"train: {images.format('train')}\nval: {images.format('val')}\n{NAMES}"
    data = load(write_yolo(tmp_path / "images/set", splits, images, labels, description))
    assert (records(data), counts(data)) == (splits, {})


def test_labels_without_an_image_and_images_with_one_stem_are_reported(root):
    write(root / "train/labels/lost.txt", "0 0.5 0.5 0.5 0.5")
    write(root / "train/images/a.png", picture("a.png", format="PNG"))
    data = load(root)
    assert counts(data) == {"orphan_label": 1, "shared_stem": 1}
    assert "labels/lost.txt" in "".join(data.notes)
    assert data.image_ids("train") == ["a.jpg", "a.png", "b.jpg", "c.jpg"]


def test_missing_and_empty_label_files_are_backgrounds_counted_apart(root):
    (root / "train/labels/b.txt").unlink()
    write(root / "train/labels/c.txt", "\n")
    data = load(root)
    assert records(data)["train"] == SET["train"] | {"b.jpg": [], "c.jpg": []}
    assert counts(data) == {"no_label_file": 1, "empty_label_file": 1}
    shutil.rmtree(root / "train/labels")
    assert "nothing labelled" in refusal(root)


def test_repeated_rows_and_empty_boxes_are_dropped(root):
    rows = yolo_rows(SET["train"]["a.jpg"])
    assert_clean(load(with_rows(root, f"{rows}0 0.5 0.5 0 0.2\n{rows}")), repeated_box=2, empty_box=1)


def test_two_polygons_with_one_box_are_two_objects(root):
    assert len(objects_of(load(with_rows(root, "0 0 0 1 0 1 1\n0 0 0 0 1 1 1")))) == 2


def test_every_kind_of_fault_is_told_at_once(root):
    write(root / "train/labels/a.txt", "9 0.5 0.5 0.2 0.2\n0 40 20 8 8\n0.5 0.5 0.5 0.2 0.2\nwhat")
    write(root / "train/labels/b.txt", "0 0.5 0.5 0.2 0.2".encode("utf-16"))
    write(root / "val/images/d.jpg", b"")
    shutil.copy(root / "train/images/c.jpg", root / "val/images/e.jpg")
    edit(root / "data.yaml", "nc: 2", "nc: 5")
    message = refusal(root)
    for fault in ("no name", "like pixels", "not whole", "not a box", "not UTF-8", "is 5", "empty file", "leakage"):
        assert fault in message


def test_single_cls_makes_one_class(root):
    data = load(root, single_cls=True)
    assert (data.classes, objects_of(data)) == (["object"], [(0, *box) for _, *box in SET["train"]["a.jpg"]])


def test_darknet_is_read_from_its_file_or_from_a_folder_above(tmp_path):
    write_darknet(tmp_path)
    write(tmp_path / "cfg/voc.data", "classes = 20\ntrain = /home/someone/voc/2007_train.txt\nnames = voc.names")
    for given in (tmp_path / "data/obj.data", tmp_path / "data", tmp_path):
        assert_clean(load(given))


def test_darknet_may_name_folders_with_a_subfolder_for_each_class(tmp_path):
    splits = {"train": {"cat/1.jpg": [(0, 4, 2, 20, 10)], "dog/1.jpg": [(1, 4, 2, 20, 10)]}, "test": SET["val"]}
    write_yolo(tmp_path, splits, "set/{}", "set/{}", description=None)
    write(tmp_path / "set/pets.names", "cat\ndog")
    write(tmp_path / "set/pets.data", "classes=2\r\ntrain=set/train\r\nvalid=set/test\r\nnames=set/pets.names\r\n")
    assert records(load(tmp_path / "set")) == {"train": splits["train"], "val": SET["val"]}


def test_a_folder_of_several_sets_asks_for_one(tmp_path):
    message = refusal(write_yolo(write_yolo(tmp_path / "one").parent / "two").parent)
    assert f"{tmp_path}/one/data.yaml\n  {tmp_path}/two/data.yaml" in message
