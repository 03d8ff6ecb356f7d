"""Parses a data.yaml or a darknet .data file. Every value stays text, so that a class called `no` or `01` does."""

from typing import Any

import yaml

from yolo_accel.data import limits
from yolo_accel.data.disk import Disk, FileFault

_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_MOST_VALUES = 4 * limits.CLASSES


def read_yaml(disk: Disk, path: str) -> dict[str, Any]:
    text = disk.text(path, limits.DESCRIPTION_BYTES)
    try:
        _check_size(text, path)
        description = yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        hint = " Write Windows paths with forward slashes." if "\\" in text else ""
        raise FileFault(f"{path}:{mark.line + 1}" if mark else path, f"not valid YAML: {problem}.{hint}") from None
    if not isinstance(description, dict):
        raise FileFault(path, "not a list of `key: value` lines")
    return {key.lower(): value for key, value in description.items() if value not in ("", "null", "~", "None", [])}


def read_darknet(disk: Disk, path: str) -> dict[str, Any]:
    lines = [line.partition("=") for line in disk.lines(path, limits.DESCRIPTION_BYTES) if line[0] not in "#;"]
    description = {key.strip().lower(): value.strip().strip('"') for key, _, value in lines if value.strip()}
    description.pop("eval", None)  # names a metric, not a split
    if "classes" in description:
        description["nc"] = description.pop("classes")
    return description


def _check_size(text: str, path: str) -> None:
    """Count the values that aliases expand to, without expanding them."""
    total = 0
    sizes: dict[str | None, int] = {}
    unclosed: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            sizes[anchor] = total - before
        if len(unclosed) > limits.NESTING:
            raise FileFault(path, f"nested deeper than the limit of {limits.NESTING}")
        if total > _MOST_VALUES:
            raise FileFault(path, f"over the limit of {_MOST_VALUES:,} values, counting what aliases stand for")
