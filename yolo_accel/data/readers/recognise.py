"""Tells a data set's format from its files, and calls its reader."""

import re
from pathlib import Path

from yolo_accel.data import limits
from yolo_accel.data.disk import FileFault
from yolo_accel.data.draft import Draft, Reading
from yolo_accel.data.readers import coco, columns, demo, hub, paths, voc, yolo
from yolo_accel.errors import UserError

FORMS = "a folder, a data.yaml, a COCO json, a darknet .data, a Parquet file, a Hub id, or `demo`"
_DESCRIPTIONS = (".yaml", ".yml", ".data")
_USUAL_NAMES = ("data.yaml", "data.yml", "obj.data")
_TABLES = (".parquet", ".jsonl")
_SPLIT_KEY = re.compile(rb"""\b(train|val|valid|validation)["']?\s*[:=]""")
_CLASS_KEY = re.compile(rb"""\b(names|nc)["']?\s*[:=]""")


def is_hub_id(data: str) -> bool:
    """`owner/name`, unless it looks more like a mistyped path."""
    owner = data.partition("/")[0]
    file_like = data.lower().endswith((*_DESCRIPTIONS, *_TABLES, ".json", ".zip"))
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", data)) and not file_like and not Path(owner).exists()


def read(reading: Reading, source: str) -> Draft:
    if source == "demo":
        return demo.read(reading)
    if reading.disk.kind(source) == "folder":
        return _read_folder(reading, source)
    if source.lower().endswith(_DESCRIPTIONS):
        return yolo.read_described(reading, source)
    if source.lower().endswith(".json"):
        return coco.read_file(reading, source)
    if source.lower().endswith(_TABLES):
        return _read_tables(reading, Path(source).parent.as_posix(), [source])
    raise UserError(f"Cannot tell what kind of data {source} is.", f"Give {FORMS}. Unpack an archive first.")


def _read_folder(reading: Reading, root: str) -> Draft:
    walked = list(reading.disk.walk(root))

    def ending(*endings: str) -> list[str]:
        return [f"{folder}/{name}" for folder, files in walked for name in files if name.lower().endswith(endings)]

    for folder, files in walked:
        if "dataset_dict.json" in files or {"state.json", "dataset_info.json"} <= set(files):
            return columns.read(reading, "datasets", hub.of_saved(reading, folder))
    if description := _description(reading, root, ending(*_DESCRIPTIONS)):
        return yolo.read_described(reading, description)
    if tables := ending(".parquet", "metadata.jsonl"):
        return _read_tables(reading, root, tables)
    if json_files := coco.among(reading, ending(".json")):
        return coco.read(reading, root, json_files)
    stems = {paths.stem(name) for _, files in walked for name in files if paths.is_image(name)}
    if not stems:
        raise UserError(f"There are no images in {root}.", f"Give {FORMS}. Unpack an archive first.")
    xml_files, texts = ending(".xml"), [path for path in ending(".txt") if paths.stem(path) in stems]
    if xml_files and (not texts or sum(paths.stem(path) in stems for path in xml_files) >= len(texts)):
        return voc.read(reading, root, xml_files)
    return yolo.read_folder(reading, root)


def _read_tables(reading: Reading, root: str, files: list[str]) -> Draft:
    format = "Parquet" if files[0].lower().endswith(".parquet") else "imagefolder"
    return columns.read(reading, format, hub.of_files(reading, root, files))


def _description(reading: Reading, root: str, files: list[str]) -> str | None:
    """The file that describes the set, among a project's recipes and settings."""

    def describes(path: str) -> bool:
        try:
            content = reading.disk.read(path, limits.DESCRIPTION_BYTES).replace(b"\0", b"")  # UTF-16 is named later
        except FileFault:
            content = b""
        return Path(path).name in _USUAL_NAMES or bool(_SPLIT_KEY.search(content) and _CLASS_KEY.search(content))

    def rank(path: str) -> tuple[int, bool]:
        return path.count("/"), Path(path).name != "data.yaml"

    found = list(filter(describes, files))
    best = min(map(rank, found), default=None)
    found = [path for path in found if rank(path) == best]
    found = [path for path in found if yolo.leads_somewhere(reading, path)] or found
    if len(found) > 1:
        raise UserError(f"{root} holds several data sets.", "\n  ".join(["Give one of these files:", *found[:10]]))
    return found[0] if found else None
