"""Finds what a description's paths mean on this machine, and which split a name stands for."""

# ruff: noqa: PTH111, PTH118, PTH120

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping

from yolo_accel.data import limits
from yolo_accel.data.draft import Reading
from yolo_accel.data.images import SUFFIXES
from yolo_accel.errors import UserError

SPELLINGS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validate", "validation"),
    "test": ("test", "testing"),
}
SPLIT_WORD = re.compile(
    r"(?<![a-z])(train(?:ing|val)?|val(?:id|idate|idation)?|eval|test(?:ing)?)(?:set)?(?![a-z])", re.I
)


def split_of(path: str) -> str | None:
    """`train`, `val` or `test`, by the innermost part of the path that names just one."""
    for part in reversed(path.split("/")):
        found = {{"tr": "train", "te": "test"}.get(word[:2].lower(), "val") for word in SPLIT_WORD.findall(part)}
        if len(found) == 1:
            return found.pop()
    return None


def choose_splits[Source](reading: Reading, found: Mapping[str, Source]) -> dict[str, Source]:
    """Give each role one of the data's own splits: the one that the user named, or else the one named like it."""
    asked = {"train": reading.options.train_split, "val": reading.options.val_split, "test": None}
    chosen = {}
    for role, name in asked.items():
        if name is not None and name not in found:
            raise UserError(f"The data has no split `{name}`.", f"Its splits are: {', '.join(found)}.")
        alike = [own for own in found if split_of(own) == role and own not in asked.values()]
        if name or alike:
            chosen[role] = name or min(alike, key=lambda own: (len(own), own))
    if not found:
        return {}
    if not chosen and len(found) == 1:
        chosen["train"] = next(iter(found))
    if not chosen or ("train" not in chosen and any(not split_of(own) for own in found.keys() - chosen.values())):
        raise UserError(f"Cannot tell which split is for training: {', '.join(found)}.", "Name it with --train-split.")
    if unused := [own for own in found if own not in chosen.values()]:
        reading.notes.append(f"Splits not used: {', '.join(unused)}. --train-split and --val-split choose others.")
    return {role: found[name] for role, name in chosen.items()}


def by_folder(root: str, paths: Iterable[str]) -> dict[str, list[str]]:
    """Group files by the split that their folders name."""
    groups: dict[str, list[str]] = {}
    splits: dict[str, str] = {}
    for path in paths:
        folder = path.rpartition("/")[0]
        if folder not in splits:
            splits[folder] = split_of(folder[len(root) :]) or "other"
        groups.setdefault(splits[folder], []).append(path)
    return groups


def readings_of(written: str, bases: Iterable[str]) -> list[str]:
    """Where a path may lead, likeliest first: as written, then with ever more of someone else's folders cut off."""
    written = os.path.expanduser(written.strip().replace("\\", "/"))
    parts = [part for part in written.split("/") if part not in ("", ".", "..")]
    # The part that names the split is never cut, or a missing `valid/images` would become all of `images`.
    last_cut = max((at for at, part in enumerate(parts) if split_of(part)), default=len(parts) - 1)
    tails = ["/".join(parts[cut:]) for cut in range(max(0, last_cut - limits.NESTING), last_cut + 1)]
    first, *others = bases
    # Roboflow writes `../train` for a folder beside the file, and the folder above may hold another download.
    beside = [f"{first}/{'/'.join(parts)}"] if written.startswith("../") and parts else []
    places = [*beside, *(os.path.join(base, tail) for tail in (written, *tails) for base in (first, *others))]
    return list(dict.fromkeys(os.path.normpath(place).replace(os.sep, "/") for place in places))


def locate(reading: Reading, written: str, bases: list[str], what: str, required: bool = True) -> str | None:
    places = readings_of(written, bases)
    if split_of(written) == "val":  # a folder is often renamed, and the file left as it was
        respelt = (readings_of(SPLIT_WORD.sub(_as_val(word), written), bases)[0] for word in SPELLINGS["val"])
        places = list(dict.fromkeys([*places, *respelt]))
    # A stray `/` or `../..` must not set off a walk through the whole machine.
    places = [place for place in places if not bases[-1].startswith(place.rstrip("/") + "/")]
    found = next(filter(reading.disk.kind, places), None)
    if found is None and required:
        reading.findings.add("not_found", "\n    ".join([f"{what} is `{written}`. Tried:", *places]))
    return found


def _as_val(word: str) -> Callable[[re.Match[str]], str]:
    return lambda found: word if split_of(found[0]) == "val" else found[0]


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def stem(path: str) -> str:
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def images_below(reading: Reading, root: str) -> list[str]:
    return [f"{folder}/{name}" for folder, files in reading.disk.walk(root) for name in files if is_image(name)]


class ImageFinder:
    """Finds the images that one file names, working out each folder only once."""

    def __init__(self, reading: Reading, bases: list[str]) -> None:
        self._disk, self._findings, self._bases = reading.disk, reading.findings, bases
        self._folders: dict[str, list[str]] = {}
        self._names: dict[str, dict[str, str]] = {}

    def find_all(self, names: list[str], origin: str, required: bool = True) -> list[str | None]:
        """A few missing images are left out. If all are missing, the places are wrong, and the first's are listed."""
        found = [self.find(name) for name in names]
        if names and required and not any(found):
            tried = [f"no image in {origin} is there. For `{names[0]}`, tried:", *self._folders_for(names[0])]
            self._findings.add("not_found", "\n    ".join(tried))
        else:
            missing = [name for name, path in zip(names, found, strict=True) if not path]
            self._findings.add_all("missing_image", missing, lambda name: f"{origin}: {name}")
        return found

    def _folders_for(self, written: str) -> list[str]:
        folder = written.replace("\\", "/").rpartition("/")[0]
        if folder not in self._folders:
            places = readings_of(f"{folder}/_" if folder else "_", self._bases)
            self._folders[folder] = [os.path.dirname(place) for place in places]
        return self._folders[folder]

    def find(self, written: str) -> str | None:
        name = written.replace("\\", "/").rpartition("/")[2]
        for folder in self._folders_for(written):
            if folder not in self._names:
                files = self._disk.listing(folder).files
                self._names[folder] = {_folded(file): file for file in files} | {file: file for file in files}
            if found := self._names[folder].get(name) or self._names[folder].get(_folded(name)):
                return f"{folder}/{found}"
        return None


def _folded(name: str) -> str:
    """The same for names that Windows or macOS would take for one file."""
    return unicodedata.normalize("NFC", name).lower()
