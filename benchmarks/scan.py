"""Time and memory of a first scan and of a second start, beside Ultralytics' scan of the same files.

    python benchmarks/scan.py FOLDER [--images 12000 120000] [--side 64] [--peer PYTHON] [--repeats 3]

The sets are generated under FOLDER on the first run. PYTHON is an interpreter that has `ultralytics`.
Each measurement is a fresh process, with the files in the page cache. Imports are left out on both sides.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import psutil

CLASSES = 20
MEAN_BOXES = 7  # as in COCO


def generate(root: Path, images: int, side: int) -> None:
    random = np.random.default_rng(0)
    coarse = random.integers(0, 256, (32, side * 3 // 64, side // 16, 3), np.uint8)
    photos = [
        cv2.imencode(".jpg", cv2.resize(tile, (side, side * 3 // 4)), [cv2.IMWRITE_JPEG_QUALITY, 75]) for tile in coarse
    ]
    for index in range(images):
        split = root / ("val" if index % 20 == 0 else "train")
        (split / "images").mkdir(parents=True, exist_ok=True)
        (split / "labels").mkdir(exist_ok=True)
        jpeg = photos[index % len(photos)][1].tobytes()
        comment = b"\xff\xfe\x00\x0a" + b"%08d" % index  # makes each file differ from the rest
        (split / "images" / f"{index:08}.jpg").write_bytes(jpeg[:20] + comment + jpeg[20:])
        boxes = random.uniform([0.2, 0.2, 0.02, 0.02], [0.8, 0.8, 0.4, 0.4], (random.integers(1, 2 * MEAN_BOXES), 4))
        rows = [f"{random.integers(CLASSES)} {x:.6f} {y:.6f} {w:.6f} {h:.6f}\n" for x, y, w, h in boxes.tolist()]
        (split / "labels" / f"{index:08}.txt").write_text("".join(rows))
    names = [f"class{index}" for index in range(CLASSES)]
    (root / "data.yaml").write_text(json.dumps({"train": "train/images", "val": "val/images", "names": names}))


def private_mb() -> float:
    """Memory that is this process's alone: mapped files, which all ranks share, are left out."""
    memory = psutil.Process().memory_info()
    return (memory.rss - memory.shared) / 2**20


def peak_mb() -> float:
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def measure_ours(root: Path) -> dict[str, float]:
    from yolo_accel.data.load import load_data
    from yolo_accel.data.options import DataOptions
    from yolo_accel.data.samples import Samples

    peak, private, start = peak_mb(), private_mb(), time.perf_counter()
    data = load_data(DataOptions(data=str(root)))
    samples = Samples(data.splits["train"], 640)
    result = {"seconds": time.perf_counter() - start, "peak_mb": peak_mb() - peak, "kept_mb": private_mb() - private}
    private = private_mb()
    with ThreadPoolExecutor(4) as workers:  # each reads a quarter of the labels, as the loader's threads do
        quarters = [range(first, len(samples), 4) for first in range(4)]
        list(workers.map(lambda rows: sum(len(samples.targets(row)[1]) for row in rows), quarters))
    return result | {"workers_mb": private_mb() - private, "images": sum(map(len, data.splits.values()))}


def measure_peer(root: Path) -> dict[str, float]:
    from ultralytics.data.dataset import YOLODataset

    description = {"names": {index: str(index) for index in range(CLASSES)}, "nc": CLASSES, "channels": 3}
    peak, private, start = peak_mb(), private_mb(), time.perf_counter()
    splits = [YOLODataset(str(root / name / "images"), data=description, augment=False) for name in ("train", "val")]
    result = {"seconds": time.perf_counter() - start, "peak_mb": peak_mb() - peak, "kept_mb": private_mb() - private}
    return result | {"images": sum(map(len, splits))}


def first_and_second(python: str, who: str, root: Path) -> list[dict[str, float]]:
    for cache in root.glob("*/labels.cache"):
        cache.unlink()
    with tempfile.TemporaryDirectory() as scratch:
        folders = {"YOLO_ACCEL_CACHE": scratch, "YOLO_CONFIG_DIR": scratch}
        env = os.environ | folders | {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false"}
        command = [python, __file__, str(root), "--measure", who]
        runs = [subprocess.run(command, env=env, capture_output=True, text=True, check=True) for _ in range(2)]
    return [json.loads(run.stdout.splitlines()[-1]) for run in runs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, nargs="+", default=[12_000, 120_000])
    parser.add_argument("--side", type=int, default=64, help="the images' width")
    parser.add_argument("--peer", help="a Python that has ultralytics")
    parser.add_argument("--repeats", type=int, default=3, help="0 only generates the sets")
    parser.add_argument("--measure", choices=["ours", "peer"], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps((measure_ours if arguments.measure == "ours" else measure_peer)(arguments.folder)))
        return
    pythons = {"ours": sys.executable} | ({"peer": arguments.peer} if arguments.peer else {})
    for images in arguments.images:
        root = arguments.folder.resolve() / f"{images}x{arguments.side}"
        if not (root / "data.yaml").exists():
            generate(root, images, arguments.side)
        if not arguments.repeats:
            continue
        for path in root.glob("*/*/*"):
            path.read_bytes()
        rounds = [{who: first_and_second(pythons[who], who, root) for who in pythons} for _ in range(arguments.repeats)]
        for who in pythons:
            for at, start in enumerate(("first scan", "second start")):
                runs = [found[who][at] for found in rounds]
                assert all(run.pop("images") == images for run in runs)
                medians = "  ".join(f"{key} {statistics.median(run[key] for run in runs):.2f}" for key in runs[0])
                print(f"{images:>7} images  {who}  {start:<12}  {medians}", flush=True)


if __name__ == "__main__":
    main()
