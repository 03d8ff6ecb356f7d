"""Pascal VOC: an XML file for each image."""

# ruff: noqa: PTH120

import os
from collections import Counter, defaultdict
from typing import Any, NamedTuple
from xml.etree import ElementTree

from yolo_accel.data import limits
from yolo_accel.data.disk import FileFault
from yolo_accel.data.draft import Draft, Entry, Reading, Split, labels_from_rows
from yolo_accel.data.readers import paths

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class _Annotation(NamedTuple):
    file_name: str
    size: tuple[float, float]
    objects: list[tuple[str, list[float], bool]]  # name, corners, difficult


def read(reading: Reading, root: str, xml_files: list[str]) -> Draft:
    def parsed(path: str) -> _Annotation | FileFault | None:
        try:
            return _parse(reading.disk.text(path, limits.LABEL_BYTES), path)
        except FileFault as fault:
            return fault

    images = paths.images_below(reading, root)
    by_stem = defaultdict(list)
    for image in images:
        by_stem[paths.stem(image)].append(image)
    annotations: dict[str, tuple[str, _Annotation]] = {}  # by image
    names: set[str] = set()
    for path, annotation in zip(xml_files, reading.disk.each(parsed, xml_files), strict=True):
        if isinstance(annotation, FileFault):
            reading.findings.add(annotation.kind, annotation.cause)
        elif annotation:
            names.update(name for name, _, _ in annotation.objects)
            # The XML's own name comes first: the name inside goes stale when files are renamed.
            alike = by_stem.get(paths.stem(path)) or by_stem.get(paths.stem(annotation.file_name), [])
            own = [image for image in _nearest(path, alike) if image not in annotations or _same_stem(image, path)]
            annotations |= dict.fromkeys(own, (path, annotation))
            if not own:
                reading.findings.add("orphan_label", path)
            elif len(own) > 1:
                reading.findings.add("shared_stem", ", ".join(own))

    # Other folders hold masks and illustrations, which are no background images.
    folders = {os.path.dirname(image) for image in annotations}
    images = [image for image in images if os.path.dirname(image) in folders]
    found = _image_sets(reading, root, images) or paths.by_folder(root, images)
    classes = sorted(names)
    chosen = paths.choose_splits(reading, found)
    splits = {split: _split(members, annotations, classes) for split, members in chosen.items()}
    return Draft("VOC", classes, splits, "xyxy", "pixels", place=", object ")


def _same_stem(image: str, xml: str) -> bool:
    return paths.stem(image) == paths.stem(xml)


def _nearest(xml: str, images: list[str]) -> list[str]:
    """Of images with one stem, those in the folder whose path is most like the XML file's."""
    if len(images) < 2:
        return images

    def likeness(image: str) -> tuple[int, bool]:
        parts = image.split("/")[:-1]
        return (Counter(parts) & Counter(xml.split("/"))).total(), "image" in parts[-1].lower()

    folder = os.path.dirname(max(images, key=likeness))
    return [image for image in images if os.path.dirname(image) == folder]


def _image_sets(reading: Reading, root: str, images: list[str]) -> dict[str, list[str]]:
    """The splits that ImageSets/Main lists. VOC2007 and VOC2012 may lie side by side, each with its own."""
    found: dict[str, list[str]] = defaultdict(list)
    for folder, files in reading.disk.walk(root):
        base, marker, below = folder.rpartition("/ImageSets")
        if not marker or below not in ("", "/Main"):
            continue
        by_stem = {paths.stem(image): image for image in images if image.startswith(f"{base}/")}
        asked = (reading.options.train_split, reading.options.val_split)
        for name in map(paths.stem, (file for file in files if file.endswith(".txt"))):
            if paths.SPLIT_WORD.fullmatch(name) or name in asked or name == "default":
                members = found[name]  # an empty list is an empty split, not an absent one
                for line in reading.disk.lines(f"{folder}/{name}.txt", limits.INDEX_BYTES):
                    if image := by_stem.get(line) or by_stem.get(paths.stem(line.replace("\\", "/"))):
                        members.append(image)
                    else:
                        reading.findings.add("missing_image", f"{folder}/{name}.txt: {line}")
    return found


def _split(images: list[str], annotations: dict[str, tuple[str, _Annotation]], classes: list[str]) -> Split:
    index_of = {name: index for index, name in enumerate(classes)}
    entries = []
    rows: list[dict[str, Any]] = []
    for at, image in enumerate(images):
        path, annotation = annotations.get(image, (None, _Annotation("", (0, 0), [])))
        entries.append(Entry(image, path, declared_size=annotation.size))
        rows += [
            {"image": at, "place": place, "category": index_of[name], "box": box, "difficult": difficult}
            for place, (name, box, difficult) in enumerate(annotation.objects, 1)
        ]
    return Split(entries, labels_from_rows(rows))


def _parse(text: str, path: str) -> _Annotation | None:
    """None for XML of another kind."""
    if "<!ENTITY" in text:
        raise FileFault(path, "it declares XML entities, and the limit is none")
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise FileFault(path, f"not valid XML: {error}") from None
    if root.tag.lower() != "annotation":
        return None
    objects = []
    for place, element in enumerate(root.findall("object"), 1):  # children only: an object's parts are not objects
        if not (name := element.findtext("name", "").strip()):
            raise FileFault(f"{path}, object {place}", "no <name>", "bad_object")
        difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
        objects.append((name, _numbers(element.find("bndbox"), _CORNERS), difficult))
    width, height = _numbers(root.find("size"), ("width", "height"))
    return _Annotation(root.findtext("filename", "").strip().replace("\\", "/"), (width, height), objects)


def _numbers(parent: ElementTree.Element | None, tags: tuple[str, ...]) -> list[float]:
    """NaN for what is missing or malformed, which the shared checks then name."""
    try:
        return [float(parent.findtext(tag, "") if parent is not None else "") for tag in tags]
    except ValueError:
        return [float("nan")] * len(tags)
