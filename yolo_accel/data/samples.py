"""A split as training and validation see it: shrunk pixels and normalised boxes, by index."""

import numpy as np
from datasets import Dataset

from yolo_accel.data.image_cache import MemoryCache, free_memory, image_cache
from yolo_accel.data.images import UnreadableImage, decode, read_bytes
from yolo_accel.data.masks import STAMP_SIDE, stamp
from yolo_accel.data.schema import flat, object_counts, object_field, offsets, whole

STAMP_MEMORY_SHARE = 0.1  # of what is free


class Samples:
    """Safe to share among threads. Labels stay in the split's memory-mapped table, which all ranks share."""

    def __init__(self, split: Dataset, size: int, cache: str = "auto", share: float = 1.0) -> None:
        table = split.with_format("arrow")[:]
        self.size = size
        self._paths, self._names = whole(table["image"]).field("path"), table["file_name"]
        self._sizes = np.stack([table["width"].to_numpy(), table["height"].to_numpy()], axis=1)
        self._starts = offsets(object_counts(table))
        self._boxes, self._classes, self._crowds = (flat(table, field) for field in ("bbox", "category", "iscrowd"))
        self._cache = image_cache(cache, size, self._sizes, table["checksum"].to_numpy(), share)
        self._masks, self._stamps = (
            object_field(table, "masks"),
            MemoryCache(free_memory() * STAMP_MEMORY_SHARE * share),
        )

    def __len__(self) -> int:
        return len(self._sizes)

    def name(self, index: int) -> str:
        return self._paths[index].as_py() or self._names[index].as_py()

    def original_size(self, index: int) -> tuple[int, int]:
        width, height = self._sizes[index].tolist()
        return width, height

    def pixels(self, index: int) -> np.ndarray:
        """uint8 RGB [height, width, 3], with a long side of `size`. It may be the cache's own: do not write to it."""
        pixels = self._cache.get(index)
        if pixels is None:
            if not (path := self._paths[index].as_py()):
                raise UnreadableImage(self.name(index), "gone or damaged since the run began")
            content = read_bytes(path)
            pixels = decode(content, path, self.size)
            self._cache.put(index, pixels, content)
        return pixels

    def targets(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Corners as fractions of the image, float32 [n, 4], and int64 classes. Crowds are no target."""
        rows = np.arange(*self._starts[index : index + 2])
        rows = rows[~self._crowds[rows]]
        boxes = self._boxes[rows]
        boxes[:, 2:] += boxes[:, :2]
        return (boxes / np.tile(self._sizes[index], 2)).astype(np.float32), self._classes[rows]

    def stamps(self, index: int) -> np.ndarray:
        """The masks of the `targets`, each within its own box: uint8 [n, STAMP_SIDE, STAMP_SIDE]."""
        stamps = self._stamps.get(index)
        if stamps is None:
            rows = slice(*self._starts[index : index + 2])
            objects = zip(self._masks[index].as_py(), self._boxes[rows], self._crowds[rows], strict=True)
            drawn = [stamp(mask, box, *self.original_size(index)) for mask, box, crowd in objects if not crowd]
            stamps = np.array(drawn, np.uint8).reshape(-1, STAMP_SIDE, STAMP_SIDE)
            self._stamps.put(index, stamps, b"")
        return stamps
