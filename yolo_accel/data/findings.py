"""What a scan can find, and the tally of what it found."""

from collections.abc import Callable, Sequence
from typing import Literal

import msgspec
import numpy as np

from yolo_accel.data import limits
from yolo_accel.errors import UserError

EXAMPLES = 3
Severity = Literal["refusal", "repair", "warning"]

# kind: (what it is, the remedy)
_REFUSALS = {
    "unreadable_labels": ("files that cannot be read", "Mend or remove each file."),
    "oversized_file": ("files over a size limit", "Split or shrink each one."),
    "not_utf8": ("files that are not UTF-8 text", "Save each file as UTF-8."),
    "bad_row": (
        "rows that are not a box or a polygon",
        "Write a class and four numbers, or a class and 3 or more points.",
    ),
    "sixth_column": (
        "rows with a sixth column",
        "It may be a confidence, a track or an angle, and may come second or last. Remove it.",
    ),
    "both_commas": ("rows that seem to use commas both as decimal marks and as separators", "Use points and spaces."),
    "bad_object": ("objects that are incomplete or malformed", "Mend or remove each one."),
    "bad_number": ("boxes with a number that is missing or not finite", "Mend or remove each one."),
    "fractional_class": (
        "class ids that are not whole numbers",
        "A class id counts from 0, in the order of the names.",
    ),
    "unknown_class": ("class ids that have no name", "Add the class to the names, or mend the row."),
    "one_based": (
        "class ids past the last name; the ids look 1-based",
        "Ids count from 0. Subtract 1 from each, or put a spare name first.",
    ),
    "pixels": (
        "boxes that should be fractions of the image; these look like pixels",
        "Divide by the image's width and height, or say so with --box-units pixels.",
    ),
    "fractions": (
        "boxes that should be pixels; these look like fractions of the image",
        "Multiply by the image's width and height, or say so with --box-units fractions.",
    ),
    "layout": (
        "boxes whose layout is in doubt",
        "State it with --box-layout: xywh (left, top, size), xyxy (two corners) or cxcywh (centre, size).",
    ),
    "too_many_boxes": (f"images over the limit of {limits.BOXES_IN_AN_IMAGE:,} boxes", "Cut each into tiles."),
    "oversized_image": ("images over a size limit", "Shrink each, or cut it into tiles."),
    "repeated_id": ("ids that stand for two things", "Give each image and each category an id of its own."),
    "not_found": (
        "splits or files that cannot be found",
        "Mend the path, which may be relative to its file. With no `val` key, some images are held out.",
    ),
    "bad_names": ("faults in the class names", "Give one name for each id from 0, and a count that agrees."),
    "no_images": ("splits with no readable image", "Check the split's path, and that its images were unpacked."),
    "no_objects": (
        "splits with nothing labelled",
        "Labels go beside the images, or in `labels` next to `images`, with the images' names. A .csv is not read.",
    ),
    "all_crowds": (
        "splits where every object is a crowd, so that nothing can be learnt or scored",
        "Some exporters set `iscrowd` on every mask. Set it to 0 for single objects.",
    ),
}
_REPAIRS = {
    "unreadable_image": "unreadable images, left out",
    "missing_image": "images that are listed but missing, left out",
    "unlisted_image": "images that the metadata does not list, left out",
    "repeated_image": "images listed twice, kept once",
    "orphan_label": "labels without an image, left out",
    "commas": "rows with commas or semicolons between the numbers, read",
    "decimal_commas": "rows with decimal commas, read",
    "clipped": "boxes that leave the image, clipped",
    "empty_box": "boxes with no size inside the image, dropped",
    "repeated_box": "repeated boxes, dropped",
    "bad_mask": "masks that are malformed or of another size, dropped (their boxes are kept)",
    "parent_category": "parent categories with no objects, dropped",
    "merged_name": "categories that share a name, merged",
    "repeated_name": "class names used twice, told apart by their ids",
}
_WARNINGS = {
    "no_label_file": "images with no label file, taken as background",
    "empty_label_file": "images labelled as having no objects, taken as background",
    "shared_stem": "images that share a stem, and so a label file",
    "declared_size": "images whose declared size is not their upright size, which is used",
    "similar_names": "class names that differ only in case, spacing or punctuation, kept apart",
    "leakage": "images that are in two splits (leakage)",
    "absent_from_val": "classes with no objects in validation",
    "absent_from_train": "classes with no objects in training",
}


class Finding(msgspec.Struct):
    kind: str
    severity: Severity
    message: str
    remedy: str = ""
    count: int = 0
    examples: list[str] = []

    def summary(self) -> str:
        return f"{self.message[0].upper()}{self.message[1:]}: {self.count:,}"

    def in_brief(self) -> str:
        return f"{self.summary()} ({self.examples[0]}{', ...' * (self.count > 1)})"

    def __str__(self) -> str:
        lines = [self.summary(), *self.examples, *["..."] * (self.count > len(self.examples)), self.remedy]
        return "\n  ".join(filter(None, lines))


class Findings:
    def __init__(self) -> None:
        self._by_kind: dict[str, Finding] = {}

    def add(self, kind: str, example: str) -> None:
        self.add_all(kind, [example], str)

    def add_all(self, kind: str, items: Sequence | np.ndarray, describe: Callable[..., str]) -> None:
        """Count every item, and describe only the first few."""
        if len(items):
            finding = self._by_kind.get(kind) or self._by_kind.setdefault(kind, _new(kind))
            finding.count += len(items)
            examples = map(describe, items[: EXAMPLES - len(finding.examples)])
            finding.examples += [text.encode(errors="backslashreplace").decode() for text in examples]

    def refused(self) -> bool:
        return any(kind in _REFUSALS for kind in self._by_kind)

    def listed(self) -> list[Finding]:
        return [self._by_kind[kind] for kind in (*_REFUSALS, *_REPAIRS, *_WARNINGS) if kind in self._by_kind]


def _new(kind: str) -> Finding:
    if kind in _REFUSALS:
        return Finding(kind, "refusal", *_REFUSALS[kind])
    return Finding(kind, "repair", _REPAIRS[kind]) if kind in _REPAIRS else Finding(kind, "warning", _WARNINGS[kind])


def raise_refusals(source: str, findings: list[Finding]) -> None:
    if refusals := [str(finding) for finding in findings if finding.severity == "refusal"]:
        rest = [finding.in_brief() for finding in findings if finding.severity != "refusal"]
        also = ["Also found, though no obstacle:", *rest] if rest else []
        raise UserError("\n".join([f"The data in {source} cannot be used as it is.", *refusals]), "\n  ".join(also))
