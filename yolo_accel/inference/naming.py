"""What `predict` calls the files that it writes."""

import itertools
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from yolo_accel.inference.sources import File

INDEX, DRAWN, LABELS = "predictions.json", "drawn", "labels"


def output_names(files: Sequence[File]) -> dict[Path, str]:
    """Each file's path below the folder that all sources share, without its suffix where that leaves it unique.

    Unique even on a disk that ignores case, and unlike the name of any folder, since a video's labels make one.
    """
    root = os.path.commonpath({os.path.abspath(file.root) for file in files})  # noqa: PTH100
    paths = [Path(os.path.relpath(file.path, root)) for file in files]
    folders = {folded(folder.as_posix()) for path in paths for folder in path.parents}
    taken, names = {"classes"}, {}
    for file, path in zip(files, paths, strict=True):
        whole = path.as_posix()
        choices = itertools.chain(
            [whole.removesuffix(path.suffix), whole], (f"{whole}-{n}" for n in itertools.count(2))
        )
        free = (name for name in choices if folded(name) not in taken)
        names[file.path] = next(name for name in free if not (file.is_video and folded(name) in folders))
        taken.add(folded(names[file.path]))
    return names


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
