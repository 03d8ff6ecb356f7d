"""What a run remembers of its data."""

import pyarrow as pa
import xxhash

from yolo_accel.data.schema import flat


def fingerprint(classes: list[str], tables: dict[str, pa.Table]) -> str:
    digest = xxhash.xxh3_128(repr(classes).encode())
    for table in tables.values():
        for column in (table["checksum"].to_numpy(), flat(table, "bbox"), flat(table, "category")):
            digest.update(column.tobytes())
    return digest.hexdigest()
