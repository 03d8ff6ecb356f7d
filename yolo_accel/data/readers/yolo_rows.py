"""The rows of YOLO label files, parsed in Arrow many files at a time."""

from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from yolo_accel.data import limits
from yolo_accel.data.disk import FileFault
from yolo_accel.data.draft import LABELS, Entry, Reading, labels_from_columns
from yolo_accel.data.schema import offsets

_FILES_AT_ONCE = 2048
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf)$"
_BOTH_COMMAS = r"^\d+(,[01],\d+){4,}$"
_DECIMAL_COMMAS = r"^[-+\d]+(,\d+)?([eE][-+]?\d+)?([\s;]+[-+\d]+(,\d+)?([eE][-+]?\d+)?){4,}[\s;]*$"


def read_labels(reading: Reading, entries: list[Entry], keypoints: bool = False) -> pa.Table:
    """With `keypoints`, what follows a box is not a polygon and is passed over."""

    def text_of(entry: Entry) -> str | FileFault:
        try:
            text = reading.disk.text(entry.labels, limits.LABEL_BYTES) if entry.labels else ""
        except FileFault as fault:
            return fault
        text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip()
        if (rows := text.count("\n")) > 2 * limits.BOXES_IN_AN_IMAGE:  # too plainly over to be worth parsing
            return FileFault(str(entry.labels), f"{rows + 1:,} rows", "too_many_boxes")
        return text

    tables = [LABELS.empty_table()]
    for start in range(0, len(entries), _FILES_AT_ONCE):
        texts = reading.disk.each(text_of, entries[start : start + _FILES_AT_ONCE], start, len(entries))
        for at, text in enumerate(texts):
            if isinstance(text, FileFault):
                reading.findings.add(text.kind, text.cause)
                texts[at] = ""
        tables.append(_parse(reading, cast(list[str], texts), entries, start, keypoints))
    return pa.concat_tables(tables)


def _parse(reading: Reading, texts: list[str], entries: list[Entry], first: int, keypoints: bool) -> pa.Table:
    files = pc.split_pattern(pa.array(texts, pa.large_string()), "\n")
    image = pc.list_parent_indices(files).to_numpy()
    line = np.arange(len(image)) - files.offsets.to_numpy()[image] + 1
    rows = pc.utf8_trim(files.flatten(), ' \t\xa0\ufeff\x1a,;"')
    filled = _numpy(pc.and_not(pc.not_equal(rows, ""), pc.starts_with(rows, "#")))
    rows, image, line = rows.filter(filled), image[filled] + first, line[filled]

    def report(kind: str, chosen: np.ndarray) -> None:
        reading.findings.add_all(
            kind, np.flatnonzero(chosen), lambda at: f"{entries[image[at]].labels}:{line[at]}: {rows[at].as_py():.80}"
        )

    spaced = rows
    if (commas := _numpy(pc.or_(pc.match_substring(rows, ","), pc.match_substring(rows, ";")))).any():
        decimal = _numpy(pc.and_(pc.match_substring(rows, ","), pc.match_substring_regex(rows, _DECIMAL_COMMAS)))
        spaced = pc.replace_substring_regex(
            pc.if_else(decimal, pc.replace_substring(rows, ",", "."), rows), '[,;"]', " "
        )
        report("decimal_commas", decimal)
        report("both_commas", both := _numpy(pc.match_substring_regex(rows, _BOTH_COMMAS)))
        report("commas", commas & ~decimal & ~both)
    fields = pc.utf8_split_whitespace(spaced)
    counts, starts, words = fields.value_lengths().to_numpy(), fields.offsets.to_numpy()[:-1], fields.flatten()
    try:
        numbers = words.cast(pa.float64())
    except pa.ArrowInvalid:
        numbers = pc.if_else(pc.match_substring_regex(words, _NUMBER), words, None).cast(pa.float64())
    numeric = np.ones(len(rows), bool)
    numeric[pc.list_parent_indices(fields).filter(numbers.is_null()).to_numpy()] = False

    box = numeric & ((counts >= 5) if keypoints else (counts == 5))
    polygon = numeric & ~box & (counts >= 7) & (counts % 2 == 1)
    report("sixth_column", sixth := numeric & ~box & (counts == 6))
    report("bad_row", ~(box | polygon | sixth))

    good, values = box | polygon, _numpy(numbers)
    in_polygon = np.repeat(polygon, counts)
    in_polygon[starts[polygon]] = False
    parts = pa.ListArray.from_arrays(offsets(counts[polygon] - 1), values[in_polygon])
    box_values = values[starts[box, None] + np.arange(1, 5)].ravel()
    return labels_from_columns(
        image=image[good],
        place=line[good],
        category=values[starts[good]],
        box=pa.ListArray.from_arrays(offsets(4 * box[good]), box_values, mask=pa.array(polygon[good])),
        polygons=pa.ListArray.from_arrays(offsets(polygon[good]), parts),
    )


def _numpy(array: pa.Array) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False)
