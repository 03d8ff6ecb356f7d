"""YOLO and darknet: a text file of labels for each image, with or without a file that describes the set."""

# ruff: noqa: PTH120

import os
from collections import Counter
from typing import Any

from yolo_accel.data import limits
from yolo_accel.data.disk import FileFault
from yolo_accel.data.draft import Draft, Entry, Reading, Split
from yolo_accel.data.readers import paths
from yolo_accel.data.readers.description import read_darknet, read_yaml
from yolo_accel.data.readers.yolo_rows import read_labels
from yolo_accel.errors import UserError

_NAME_FILES = ("classes.txt", "_darknet.labels", ".names")
_NOT_LABELS = ("classes.", "readme", "license", "requirements.")
_IMAGE_FOLDERS = ("images", "jpegimages", "image", "imgs", "img")
_LABEL_FOLDERS = ("labels", "Labels", "label", "annotations")


def read_described(reading: Reading, path: str) -> Draft:
    description, bases = _described(reading, path)
    asked = (reading.options.train_split, reading.options.val_split)
    stated = {key: value for key, value in description.items() if paths.SPLIT_WORD.fullmatch(key) or key in asked}
    if not stated:
        raise UserError(f"{path} names no split.", "Give it `train` and `val` keys that lead to the images.")
    images = {}
    for split, value in paths.choose_splits(reading, stated).items():
        places = value if isinstance(value, list) else [value]
        if not all(isinstance(place, str) for place in places):
            raise UserError(f"`{split}` in {path} is not a path or a list of paths.")
        # Roboflow declares all three splits whichever it ships, and no training needs `test`.
        required = split == "train" or (split == "val" and "roboflow" not in description)
        located = [paths.locate(reading, place, bases, f"`{split}` in {path}", required) for place in places]
        reading.notes += [
            f"{split}: {at or f'{place} is not there'}" for place, at in zip(places, located, strict=True)
        ]
        if required or any(located):
            images[split] = [image for at in located if at for image in _images_at(reading, at, bases, required)]
    names = _names(reading, description, bases, path)
    format = "darknet" if path.lower().endswith(".data") else "YOLO"
    draft = _draft(reading, format, images, names, bases[0], keypoints="kpt_shape" in description)
    if "nc" in description:
        draft.classes = _counted(reading, draft.classes, str(description["nc"]).removesuffix(".0"), path)
    return draft


def leads_somewhere(reading: Reading, path: str) -> bool:
    """A trainer's checkout describes many sets that it does not hold."""
    try:
        description, bases = _described(reading, path)
    except FileFault:
        return True
    train = description.get("train")
    return not isinstance(train, str) or bool(paths.locate(reading, train, bases, path, required=False))


def _described(reading: Reading, path: str) -> tuple[dict[str, Any], list[str]]:
    """The file's keys, and the folders that its paths may start from."""
    description = (read_darknet if path.lower().endswith(".data") else read_yaml)(reading.disk, path)
    folder = os.path.dirname(path)
    bases = [folder, os.path.dirname(folder)]
    if isinstance(root := description.get("path"), str):
        bases = [*filter(reading.disk.kind, paths.readings_of(root, bases)), *bases]
    return description, bases


def read_folder(reading: Reading, root: str) -> Draft:
    """No description: folders or lists name the splits."""
    lists = [name for name in reading.disk.listing(root).files if _is_split_list(name)]
    found = {paths.stem(name): _listed(reading, f"{root}/{name}", [root, os.path.dirname(root)]) for name in lists}
    images = paths.choose_splits(reading, found or paths.by_folder(root, paths.images_below(reading, root)))
    return _draft(reading, "YOLO", images, None, root, keypoints=False)


def _is_split_list(name: str) -> bool:
    return name.endswith(".txt") and bool(paths.SPLIT_WORD.fullmatch(paths.stem(name)))


def _draft(
    reading: Reading, format: str, images: dict[str, list[str]], names: list[str] | None, root: str, keypoints: bool
) -> Draft:
    finder = _LabelFinder(reading)
    entries = {split: [Entry(path, finder.find(path)) for path in found] for split, found in images.items()}
    splits = {split: Split(found, read_labels(reading, found, keypoints)) for split, found in entries.items()}
    finder.report()
    if names is None:
        names = _names_in(reading, [root], [*finder.stems], [*map(os.path.dirname, finder.stems)])
    return Draft(format, names, splits, "cxcywh", "fractions")


def _names_in(reading: Reading, *choices: list[str]) -> list[str] | None:
    """From the first choice of folders that has files of names. Labelling tools add to theirs, so some may be short."""
    for folders in choices:
        lists = {}
        for folder in dict.fromkeys(folders):
            files = (f"{folder}/{name}" for name in reading.disk.listing(folder).files)
            if file := next((file for file in files if file.lower().endswith(_NAME_FILES)), None):
                lists[file] = _lines(reading, file, limits.DESCRIPTION_BYTES) or []
        if lists:
            longest = max(lists, key=lambda file: len(lists[file]))
            for file, names in lists.items():
                if names != lists[longest][: len(names)]:
                    raise UserError(
                        f"{file} and {longest} give the same ids different names.",
                        "Renumber the labels to one list of classes, or give one data set's folder.",
                    )
            reading.notes.append(f"Class names: {longest}")
            return lists[longest] or None
    return None


def _images_at(reading: Reading, place: str, bases: list[str], required: bool) -> list[str]:
    if reading.disk.kind(place) == "folder":
        return paths.images_below(reading, place)
    return [place] if paths.is_image(place) else _listed(reading, place, bases, required)


def _listed(reading: Reading, path: str, bases: list[str], required: bool = True) -> list[str]:
    finder = paths.ImageFinder(reading, [os.path.dirname(path), *bases])
    lines = [line.strip('"') for line in _lines(reading, path, limits.INDEX_BYTES) or [] if line[0] != "#"]
    return [found for found in finder.find_all(lines, path, required) if found]


def _names(reading: Reading, description: dict[str, Any], bases: list[str], origin: str) -> list[str] | None:
    names = description.get("names")
    if isinstance(names, str):
        file = paths.locate(reading, names, bases, f"`names` in {origin}")
        names = _lines(reading, file, limits.DESCRIPTION_BYTES) if file else None
    elif isinstance(names, dict):
        by_id = {int(key): name for key, name in names.items() if key.isdecimal() and len(key) < 10}
        if sorted(by_id) != list(range(len(names))):
            reading.findings.add("bad_names", f"{origin}: the keys of `names` are not 0 to {len(names) - 1}")
            return None
        names = [by_id[key] for key in sorted(by_id)]
    if names is not None and not all(isinstance(name, str) for name in names):
        reading.findings.add("bad_names", f"{origin}: a name is a list or a mapping; put it in quotes")
        return None
    return names


def _counted(reading: Reading, names: list[str] | None, count: str, origin: str) -> list[str] | None:
    """Hold the names to the stated count, which alone gives classes that are called by their ids."""
    if names is None:
        return list(map(str, range(int(count)))) if count.isdecimal() and float(count) <= limits.CLASSES else None
    if count != str(len(names)):
        reading.findings.add("bad_names", f"{origin}: `nc` or `classes` is {count}, but there are {len(names)} names")
    return names


def _lines(reading: Reading, path: str, limit: int) -> list[str] | None:
    try:
        return reading.disk.lines(path, limit)
    except FileFault as fault:
        reading.findings.add(fault.kind, fault.cause)
        return None


class _LabelFinder:
    """Pairs images with label files, and remembers enough to say which were left over."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._places: dict[str, list[str]] = {}  # for each folder of images, the folders that may hold its labels
        self.stems: dict[str, dict[str, str]] = {}  # for each of those, its label files by stem

    def find(self, image: str) -> str | None:
        folder, stem = image.rpartition("/")[0], paths.stem(image)
        if folder not in self._places:
            self._places[folder] = [place for place in _label_folders(folder) if self._has_labels(place)]
        for place in self._places[folder]:
            if name := self.stems[place].get(stem):
                return f"{place}/{name}"
        return None

    def _has_labels(self, folder: str) -> bool:
        files = self._reading.disk.listing(folder).files
        if folder not in self.stems and (texts := {name[:-4]: name for name in files if name[-4:].lower() == ".txt"}):
            self.stems[folder] = texts
        return folder in self.stems

    def report(self) -> None:
        orphans = {folder: set(stems) for folder, stems in self.stems.items()}
        for folder, places in self._places.items():
            stems = Counter(map(paths.stem, filter(paths.is_image, self._reading.disk.listing(folder).files)))
            shared = [f"{folder}/{stem}.*" for stem, count in stems.items() if count > 1]
            self._reading.findings.add_all("shared_stem", shared, str)
            for place in places:
                orphans[place] -= stems.keys()
        for folder, left in orphans.items():
            names = [self.stems[folder][stem] for stem in sorted(left)]
            labels = [name for name in names if not (_is_split_list(name) or name.lower().startswith(_NOT_LABELS))]
            self._reading.findings.add_all("orphan_label", labels, f"{folder}/".__add__)


def _label_folders(folder: str) -> list[str]:
    """The path with an `images` swapped for `labels`, innermost first; then the folder itself, and `labels` nearby."""
    parts, parent = folder.split("/"), os.path.dirname(folder)
    swapped = [
        "/".join([*parts[:at], labels, *parts[at + 1 :]])
        for at in reversed(range(len(parts)))
        if parts[at].lower() in _IMAGE_FOLDERS
        for labels in _LABEL_FOLDERS
    ]
    nearby = [f"{folder}/labels", f"{parent}/labels/{parts[-1]}", f"{parent}/labels"]
    return list(dict.fromkeys([*swapped, folder, *nearby]))
