import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from tests.data.sets import HEIGHT, SET, WIDTH, assert_clean, counts, load, records, refusal, write, write_coco
from yolo_accel.data.samples import Samples


@pytest.mark.parametrize(
    ("images", "document"),
    [
        ("{}2017", "annotations/instances_{}2017.json"),
        ("images/{}2017", "annotations/instances_{}2017.json"),
        ("{}", "{}/_annotations.coco.json"),
        ("{}/images", "{}/labels.json"),
        ("images", "{}.json"),
        ("media/photos_{}", "annotations/{}.json"),
    ],
)
def test_images_are_found_from_the_folder_or_the_training_file(tmp_path, images, document):
    write_coco(tmp_path, images=images, document=document)
    for task in ("captions", "person_keypoints"):
        write(tmp_path / f"annotations/{task}_train2017.json", '{"images": [], "annotations": []}')
    assert_clean(load(tmp_path))
    assert_clean(load(tmp_path / document.format("train")))


def test_a_lone_validation_file_is_scored_whole(tmp_path):
    data = load(write_coco(tmp_path) / "annotations/instances_val2017.json", hold_out=False)
    assert (records(data)["val"], data.category_ids) == (SET["val"], [1, 2])


def test_classes_are_matched_by_name_and_each_split_keeps_its_own_ids(tmp_path):
    def renumber(split, document):
        classes = {"train": {1: 3, 2: 90}, "val": {1: "7", 2: "5"}}[split]
        images = {"train": lambda id: f"id-{id}", "val": lambda id: 2**40 + id}[split]
        document["categories"].reverse()
        for category in document["categories"]:
            category["id"] = classes[category["id"]]
        for image in document["images"]:
            image["id"] = images(image["id"])
        for at, found in enumerate(document["annotations"]):
            found.update(id=at, image_id=images(found["image_id"]), category_id=classes[found["category_id"]])
            found["iscrowd"] = False if split == "train" else 0.0
            del found["area" if at % 2 else "iscrowd"]

    data = load(write_coco(tmp_path, renumber))
    assert_clean(data)
    assert (data.category_ids_of("train"), data.category_ids) == ([3, 90], ["7", "5"])
    assert (data.image_ids("train"), data.image_ids("val")) == (["id-1", "id-2", "id-3"], [2**40 + 1, 2**40 + 2])
    assert data.splits["train"][0]["objects"]["area"] == [200, 384]


@pytest.mark.parametrize("parent", ["pets", "cat"])
def test_an_unused_parent_category_is_dropped(tmp_path, parent):
    def add_parent(split, document):
        children = [category | {"supercategory": parent} for category in document["categories"]]
        document["categories"] = [{"id": 0, "name": parent, "supercategory": "none"}, *children]

    data = load(write_coco(tmp_path, add_parent))
    assert_clean(data, parent_category=1)
    assert data.category_ids == [1, 2]


def test_other_categories_are_kept_used_or_not(tmp_path):
    def add(split, document):
        document["categories"][1]["supercategory"] = "cat"  # a parent, but one with objects
        document["categories"] += [{"id": 0, "name": "bird"}, {"id": 3, "name": "person", "supercategory": "person"}]

    data = load(write_coco(tmp_path, add))
    assert data.classes == ["bird", "cat", "dog", "person"]
    assert counts(data) == {"absent_from_train": 2, "absent_from_val": 2}


def test_masks_are_kept_whole_and_crowds_are_no_target(tmp_path):
    pixels = np.zeros((HEIGHT, WIDTH), np.uint8, order="F")
    pixels[:, 2:5] = 1
    compressed = coco_mask.encode(pixels)["counts"].decode()
    parts = [[4, 2, 10, 2, 10, 12], [14, 2, 24, 2, 24, 12, 14, 12]]

    def add_masks(split, document):
        if split == "train":
            first, second, third, fourth = document["annotations"]
            first["segmentation"] = parts
            second.update(iscrowd=1, segmentation={"size": [HEIGHT, WIDTH], "counts": [80, 120, 3000]})
            third["segmentation"] = {"size": [HEIGHT, WIDTH], "counts": compressed}
            fourth.update(bbox=[], segmentation=[60, 4, 70, 4, 70, 34])

    data = load(write_coco(tmp_path, add_masks))
    assert_clean(data)
    a, b, _ = (row["objects"] for row in data.splits["train"])
    assert a["masks"] == [{"polygons": parts, "rle": None}, {"polygons": [], "rle": compressed}]
    assert (a["iscrowd"], b["masks"][0]["rle"]) == ([False, True], compressed)
    boxes, classes = Samples(data.splits["train"], 32).targets(0)
    assert (boxes.tolist(), classes.tolist()) == ([pytest.approx([0.05, 0.05, 0.3, 0.3])], [0])


@pytest.mark.parametrize(
    "segmentation",
    [
        [[1, 2, 3, 4]],
        "mask.png",
        {"size": [9, 9], "counts": "0"},
        {"size": [40, 80], "counts": [5]},
        {"size": [40, 80], "counts": "abc"},
    ],
)
def test_a_bad_mask_does_not_cost_its_box(tmp_path, segmentation):
    data = load(write_coco(tmp_path, lambda _, document: document["annotations"][0].update(segmentation=segmentation)))
    assert_clean(data, bad_mask=2)
    assert data.splits["train"][0]["objects"]["masks"][0] == {"polygons": [], "rle": None}


def _every_object(change):
    return lambda split, document: [found.update(change(found)) for found in document["annotations"]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (_every_object(lambda found: {"iscrowd": 1}), "every object is a crowd"),
        (_every_object(lambda found: {"bbox": [number / 80 for number in found["bbox"]]}), "look like fractions"),
        (lambda _, document: document["annotations"][1].update(category_id=9), "annotation 2: 9"),
        (lambda _, document: document["annotations"][1].update(bbox="wide"), "annotation 2: Expected `array"),
        (lambda _, document: document["annotations"][1].update(area=float("nan")), "NaN"),
        (lambda _, document: document["images"][1].update(id=1), "image id 1"),
        (lambda _, document: document.pop("categories"), "`categories`"),
        (lambda _, document: [image.update(file_name="x.jpg") for image in document["images"]], "/train2017\n"),
    ],
)
def test_faults_are_refused_with_their_place(tmp_path, change, message):
    assert message in refusal(write_coco(tmp_path, change))


def test_missing_images_and_a_wrong_declared_size_are_reported(tmp_path):
    def spoil(split, document):
        if split == "train":
            document["images"][0].update(width=HEIGHT, height=WIDTH)
            document["images"].append({"id": 8, "file_name": "gone.jpg"})
            document["annotations"] += [document["annotations"][0] | {"image_id": id} for id in (8, 9)]

    assert_clean(load(write_coco(tmp_path, spoil)), missing_image=1, orphan_label=1, declared_size=1)


def test_real_coco_labels_come_through(tmp_path, assets):
    from PIL import Image

    document = json.loads((assets / "reference/coco_eval/instances_val2014_100.json").read_bytes())
    write(tmp_path / "val.json", json.dumps(document))
    for image in document["images"]:
        Image.new("L", (image["width"], image["height"])).save(tmp_path / image["file_name"])
    data = load(tmp_path / "val.json", hold_out=False)
    read = {
        (row["image_id"], data.category_ids[category], *box, area, crowd)
        for row in data.splits["val"]
        for category, box, area, crowd in zip(
            *map(row["objects"].get, ("category", "bbox", "area", "iscrowd")), strict=True
        )
    }
    stated = {(a["image_id"], a["category_id"], *a["bbox"], a["area"], a["iscrowd"]) for a in document["annotations"]}
    assert (len(data.classes), read) == (80, stated)
