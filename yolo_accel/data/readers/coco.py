"""COCO: one JSON file for each split."""

import re
from collections import Counter
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import msgspec
import pyarrow as pa

from yolo_accel.data import limits
from yolo_accel.data.disk import FileFault
from yolo_accel.data.draft import LABELS, Draft, Entry, Reading, Split, labels_from_rows
from yolo_accel.data.readers import paths
from yolo_accel.data.readers.annotations import Annotation, Id

_OTHER_TASKS = ("captions", "person_keypoints", "panoptic", "stuff", "image_info")
_OBJECTS_AT_ONCE = 10_000  # as Python objects, all of COCO's polygons would take gigabytes


class _Image(msgspec.Struct):
    id: Id
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(msgspec.Struct, frozen=True):
    id: Id
    name: str | int
    supercategory: str | int | None = None


class _Document(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[msgspec.Raw] = []


class _File(NamedTuple):
    entries: list[Entry]
    labels: pa.Table  # its `category` counts through `categories`
    categories: list[_Category]
    uses: Counter[int]


def among(reading: Reading, json_files: list[str]) -> list[str]:
    """The files that hold COCO's boxes."""

    def is_coco(path: str) -> bool:
        try:
            content = reading.disk.read(path, limits.LABEL_BYTES).replace(b"\0", b"")
        except FileFault as fault:
            return fault.kind == "oversized_file"  # too large to be anything else
        return b'"images"' in content and b'"annotations"' in content

    for_boxes = [path for path in json_files if not Path(path).name.startswith(_OTHER_TASKS)] or json_files
    # A file that is named like one of them is taken too, so that a damaged split is refused and not overlooked.
    patterns = [paths.SPLIT_WORD.sub("*", path) for path in for_boxes]
    wanted = set(compress(patterns, reading.disk.each(is_coco, for_boxes)))
    return [path for path, pattern in zip(for_boxes, patterns, strict=True) if pattern in wanted]


def read_file(reading: Reading, path: str) -> Draft:
    """A training file brings along the validation file that is named like it."""
    folder = Path(path).parent
    inner = "annot" in folder.name.lower() or (paths.split_of(folder.name) and not paths.split_of(Path(path).name))
    root = (folder.parent if inner else folder).as_posix()
    files = [path]
    if paths.split_of(below := path[len(root) :]) == "train":
        siblings = (root + paths.SPLIT_WORD.sub(word, below) for word in paths.SPELLINGS["val"])
        files += [sibling for sibling in siblings if reading.disk.kind(sibling)][:1]
    return read(reading, root, files)


def read(reading: Reading, root: str, json_files: list[str]) -> Draft:
    files = {}
    found = {path[len(root) + 1 : -len(".json")]: path for path in json_files}
    for split, path in paths.choose_splits(reading, found).items():
        reading.notes.append(f"{split}: {path}")
        try:
            files[split] = _read_file(reading, root, path, split)
        except FileFault as fault:
            reading.findings.add(fault.kind, fault.cause)
    parents = _unused_parents(list(files.values()))
    reading.findings.add_all("parent_category", sorted({str(parent.name) for parent in parents}), str)

    classes: dict[str, int] = {}
    splits = {}
    for split, file in files.items():
        own_ids: dict[int, Id] = {}
        for category in sorted(set(file.categories) - parents, key=lambda category: _in_order(category.id)):
            classes.setdefault(str(category.name), len(classes))
        indices = [classes.get(str(category.name), -1) for category in file.categories]
        for at in sorted(range(len(indices)), key=file.uses.__getitem__, reverse=True):
            if (
                file.categories[at] not in parents
                and own_ids.setdefault(indices[at], id := file.categories[at].id) != id
            ):
                reading.findings.add("merged_name", f"{split}: {file.categories[at].name}")
        by_name = pa.array(indices, pa.float64()).take(file.labels["category"].cast(pa.int64()))
        splits[split] = Split(file.entries, file.labels.set_column(2, "category", by_name), own_ids)
    return Draft("COCO", list(classes), splits, "xywh", "pixels", place=", annotation ")


def _in_order(id: Id) -> tuple[int, str]:
    """Numbers sort as numbers, also where they are written as text."""
    return len(str(id)), str(id)


def _unused_parents(files: list[_File]) -> set[_Category]:
    """Roboflow's category 0. COCO's `person` is its own supercategory, and so is no parent."""
    used = {file.categories[at] for file in files for at in file.uses}
    declared = {category for file in files for category in file.categories}
    above = {category.supercategory for category in declared}
    return {category for category in declared - used if category.name in above - {category.supercategory}}


def _read_file(reading: Reading, root: str, path: str, split: str) -> _File:
    document = _decoded(reading.disk.text(path, limits.INDEX_BYTES), path)
    names = [image.file_name for image in document.images]
    finder = paths.ImageFinder(reading, _image_folders(reading, root, path, split, names[:20]))
    entries: list[Entry] = []
    image_at: dict[str, int | None] = {}
    for image, found in zip(document.images, finder.find_all(names, path, required=split != "test"), strict=True):
        if str(image.id) in image_at:
            reading.findings.add("repeated_id", f"{path}: image id {image.id}")
        image_at[str(image.id)] = len(entries) if found else None
        if found:
            entries.append(Entry(found, path, image.file_name, image.id, (image.width or 0, image.height or 0)))
    categories = list(dict.fromkeys(document.categories))
    category_at: dict[str, int] = {}
    for at, category in enumerate(categories):
        if category_at.setdefault(str(category.id), at) != at:
            reading.findings.add("repeated_id", f"{path}: category id {category.id}")

    decoder = msgspec.json.Decoder(Annotation, strict=False)
    tables, boxes = [LABELS.empty_table()], [0] * len(entries)
    for start in range(0, len(document.annotations), _OBJECTS_AT_ONCE):
        rows = []
        for place, raw in enumerate(document.annotations[start : start + _OBJECTS_AT_ONCE], start + 1):
            try:
                found_object = decoder.decode(raw)
            except (msgspec.DecodeError, RecursionError) as error:
                reading.findings.add("bad_object", f"{path}, annotation {place}: {error}")
                continue
            image_id, category_id = str(found_object.image_id), str(found_object.category_id)
            if category_id not in category_at:
                reading.findings.add("unknown_class", f"{path}, annotation {place}: {category_id}")
            elif image_id not in image_at:
                reading.findings.add("orphan_label", f"{path}, annotation {place}: image id {image_id}")
            elif (index := image_at[image_id]) is not None:
                rows.append(found_object.row(index, place, category_at[category_id]))
                boxes[index] += 1
                if boxes[index] > limits.BOXES_IN_AN_IMAGE:  # at once, for there may be millions more
                    raise FileFault(path, f"image id {image_id}", "too_many_boxes")
        tables.append(labels_from_rows(rows))
        reading.disk.progress(start + len(rows), len(document.annotations))
    labels = pa.concat_tables(tables)
    return _File(entries, labels, categories, Counter(labels["category"].to_numpy().astype(int).tolist()))


def _decoded(text: str, path: str) -> _Document:
    try:
        return msgspec.json.decode(text, type=_Document, strict=False)
    except RecursionError:
        raise FileFault(path, "nested deeper than the parser's limit") from None
    except msgspec.ValidationError as error:
        raise FileFault(path, f"not COCO's images, categories and annotations: {error}") from None
    except msgspec.DecodeError as error:
        if byte := re.search(r"\(byte (\d+)\)", str(error)):
            content, at = text.encode(), int(byte[1])
            line, near = content.count(b"\n", 0, at) + 1, content[max(0, at - 20) : at + 20].decode(errors="ignore")
            raise FileFault(f"{path}:{line}", f"{error}, near `{' '.join(near.split())}`") from None
        raise FileFault(path, f"not valid JSON: {error}") from None


def _image_folders(reading: Reading, root: str, path: str, split: str, names: list[str]) -> list[str]:
    """The split's own folders come first, since splits often reuse file names."""
    folder, tag = Path(path).parent.as_posix(), paths.stem(path).rpartition("_")[2]
    above = [root, f"{root}/images", folder, f"{folder}/images", Path(folder).parent.as_posix()]
    own = [f"{parent}/{name}" for parent in above for name in (tag, *paths.SPELLINGS[split])]
    places = [f"{base}{below}" for base in (*own, folder, root, above[-1]) for below in ("/images", "/data", "")]
    usual = [place for place in dict.fromkeys(places) if reading.disk.kind(place)]
    if any(map(paths.ImageFinder(reading, usual).find, names)):
        return usual
    wanted = {name.replace("\\", "/").rpartition("/")[2] for name in names}
    holders = [holder for holder, files in reading.disk.walk(root) if not wanted.isdisjoint(files)]
    return [holder for holder in holders if paths.split_of(holder[len(root) :]) == split] + holders + usual
