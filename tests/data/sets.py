"""One small data set, and the means to write it in each format and to read it back."""

import io
import json
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import pytest
from datasets import ClassLabel, Dataset, DatasetDict, Features, List, Value
from datasets import Image as ImageFeature
from PIL import Image

from yolo_accel.data.load import load_data
from yolo_accel.data.options import DataOptions
from yolo_accel.errors import UserError

WIDTH, HEIGHT = 80, 40
CLASSES = ["cat", "dog"]
# split: {file: [(class, left, top, width, height)]}
SET = {
    "train": {
        "a.jpg": [(0, 4, 2, 20, 10), (1, 50, 20, 24, 16)],
        "b.jpg": [(1, 0, 0, 40, 30)],
        "c.jpg": [(0, 60, 4, 10, 30)],
    },
    "val": {"d.jpg": [(0, 8, 8, 32, 16)], "e.jpg": [(1, 44, 10, 30, 20), (0, 2, 4, 8, 8)]},
}
YAML = "train: train/images\nval: val/images\nnc: 2\nnames: [cat, dog]\n"


def picture(name, size=(WIDTH, HEIGHT), format="JPEG", **options):
    """An encoded image that differs from those of other names."""
    pixels = np.random.default_rng(list(name.encode())).integers(0, 256, (4, 4, 3), np.uint8)
    return encoded(Image.fromarray(pixels).resize(size), format, **options)


def encoded(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    write(path, text.replace(old, new))


def yolo_rows(objects):
    return "".join(
        f"{c} {(x + w / 2) / WIDTH} {(y + h / 2) / HEIGHT} {w / WIDTH} {h / HEIGHT}\n" for c, x, y, w, h in objects
    )


def write_yolo(root, splits=SET, images="{}/images", labels="{}/labels", description=YAML):
    for split, files in splits.items():
        for name, objects in files.items():
            write(root / images.format(split) / name, picture(name))
            write(root / labels.format(split) / Path(name).with_suffix(".txt"), yolo_rows(objects))
    if description:
        write(root / "data.yaml", description)
    return root


def coco_document(split):
    return {
        "images": [
            {"id": at, "file_name": name, "width": WIDTH, "height": HEIGHT} for at, name in enumerate(SET[split], 1)
        ],
        "categories": [{"id": at, "name": name} for at, name in enumerate(CLASSES, 1)],
        "annotations": [
            {"image_id": at, "category_id": c + 1, "bbox": [x, y, w, h], "area": w * h, "iscrowd": 0}
            for at, objects in enumerate(SET[split].values(), 1)
            for c, x, y, w, h in objects
        ],
    }


def write_coco(root, change=None, images="{}2017", document="annotations/instances_{}2017.json"):
    """`change(split, document)` may alter each document before it is written."""
    for split, files in SET.items():
        content = coco_document(split)
        if change:
            change(split, content)
        write(root / document.format(split), json.dumps(content, indent=1))
        for name in files:
            write(root / images.format(split) / name, picture(name))
    return root


def voc_document(name, objects, classes=CLASSES):
    elements = "".join(
        f"<object><name>{escape(classes[c])}</name><difficult>0</difficult>\n"
        f"<bndbox><xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>\n"
        for c, x, y, w, h in objects
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    return f"<annotation>\n<filename>{name}</filename>{size}\n{elements}</annotation>\n"


def write_voc(root, images="JPEGImages", annotations="Annotations", lists=True):
    for split, files in SET.items():
        for name, objects in files.items():
            write(root / images.format(split) / name, picture(name))
            write(root / annotations.format(split) / f"{Path(name).stem}.xml", voc_document(name, objects))
        if lists:
            write(root / f"ImageSets/Main/{split}.txt", "".join(f"{Path(name).stem}\n" for name in files))
    return root


def write_darknet(root):
    write_yolo(root, images="data/obj", labels="data/obj", description=None)
    for split, files in SET.items():
        write(root / f"data/{split}.txt", "".join(f"data/obj/{name}\n" for name in files))
    write(root / "data/obj.names", "cat\ndog\n")
    keys = "classes = 2\ntrain = data/train.txt\nvalid = data/val.txt\nnames = data/obj.names\neval = coco\n"
    write(root / "data/obj.data", keys)
    return root


def as_datasets(box=lambda *xywh: xywh, key="category", list_of_dicts=False, area=False):
    def split(files):
        fields = {"bbox": List(Value("float32"), length=4), key: ClassLabel(names=CLASSES)}
        fields |= {"area": Value("int64")} if area else {}
        rows = []
        for name, objects in files.items():
            each = [dict(zip(fields, [box(x, y, w, h), c, w * h], strict=False)) for c, x, y, w, h in objects]
            columns = {field: [found[field] for found in each] for field in fields}
            rows.append(
                {"image": {"bytes": picture(name), "path": name}, "objects": each if list_of_dicts else columns}
            )
        objects = List(fields) if list_of_dicts else {name: List(kind) for name, kind in fields.items()}
        return Dataset.from_list(rows, Features(image=ImageFeature(), objects=objects))

    return DatasetDict(train=split(SET["train"]), validation=split(SET["val"]))


def write_parquet(root, splits=None):
    (root / "data").mkdir(parents=True)
    for name, split in (splits or as_datasets()).items():
        split.to_parquet(root / f"data/{name}-00000-of-00001.parquet")
    return root


def write_imagefolder(root):
    for split, files in SET.items():
        rows = [
            {
                "file_name": name,
                "objects": {"bbox": [o[1:] for o in found], "categories": [CLASSES[o[0]] for o in found]},
            }
            for name, found in files.items()
        ]
        write(root / split / "metadata.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
        for name in files:
            write(root / split / name, picture(name))
    return root


WRITERS = {
    "yolo": write_yolo,
    "darknet": write_darknet,
    "coco": write_coco,
    "voc": write_voc,
    "parquet": write_parquet,
    "imagefolder": write_imagefolder,
}


def load(path, expected=None, hold_out=True, **options):
    return load_data(DataOptions(data=str(path), **options), expected=expected, hold_out=hold_out)


def refusal(path, **options):
    with pytest.raises(UserError) as raised:
        load(path, **options)
    return str(raised.value)


def records(data):
    """In the shape of SET."""

    def objects(row):
        pairs = zip(row["objects"]["category"], row["objects"]["bbox"], strict=True)
        return [(category, *(round(number, 3) for number in box)) for category, box in pairs]

    return {name: {row["file_name"]: objects(row) for row in split} for name, split in data.splits.items()}


def counts(data):
    """How many of each kind of finding."""
    return {finding.kind: finding.count for finding in data.summary.findings}


def assert_clean(data, **findings):
    assert (data.classes, records(data), counts(data)) == (CLASSES, SET, findings)
