"""That a segmenter is as fast after a resume as before, and what its worst validation costs in memory.

    python benchmarks/segmentation_costs.py DATA_FOLDER [--only resume|memory]

`resume` kills a run with SIGKILL half way. The first epoch of each half, which fills caches, is left out. `memory`
validates an untrained model at 1280 px, where every image has the full 300 masks.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from statistics import median

import psutil

CLI = [sys.executable, "-m", "yolo_accel"]
EPOCHS = 8
VALIDATE = """
import resource, sys, time, torch
from dataclasses import replace
from yolo_accel.config import Config
from yolo_accel.data.load import load_data
from yolo_accel.evaluation.evaluate import evaluate
from yolo_accel.evaluation.network import TorchNetwork
from yolo_accel.models.catalogue import find_architecture
from yolo_accel.models.graph import Detector
from yolo_accel.training.hardware import tune

data, device = load_data(Config(data=sys.argv[1])), torch.device("cpu")
data = replace(data, splits={"val": data.splits["val"].take(int(sys.argv[3]))})
tune(Config(threads=torch.get_num_threads()), device)  # as in a run, where freed memory is kept
model, began = Detector(find_architecture(sys.argv[2]), data.classes), time.monotonic()
network = TorchNetwork(model, device)
masks, images = len(evaluate(network, data, "val", 1280, print).detections.masks), len(data.splits["val"])
peak, seconds = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, (time.monotonic() - began) / images
print(f"{sys.argv[2]}, {images} images: {masks / images:.0f} masks and {seconds:.2f} s an image, peak {peak:.2f} GB")
"""


def epochs_of(run: Path) -> list[dict]:
    metrics = run / "metrics.jsonl"
    return [json.loads(line) for line in metrics.read_text().splitlines()] if metrics.exists() else []


def resume(data: Path, run: Path, imgsz: int) -> None:
    options = ["--data", data, "--model", "yolov5nu-seg", "--weights", "none", "--imgsz", imgsz, "--out", run]
    # Nothing is learned, so that both halves have the same masks to draw.
    options += ["--epochs", EPOCHS, "--close-mosaic", 0, "--lr", 0, "--save-every-steps", 30]
    job = psutil.Popen([*CLI, "train", *map(str, options)], stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    while len(epochs_of(run)) < EPOCHS // 2:
        if job.poll() is not None:
            sys.exit(f"The run ended early, with status {job.returncode}.")
        time.sleep(0.1)
    for process in [job, *job.children(recursive=True)]:
        with suppress(psutil.Error):
            process.kill()
    job.wait()
    subprocess.run([*CLI, "resume", run], check=True, capture_output=True)

    epochs, images = epochs_of(run), len(list((data / "train/images").iterdir()))
    for name, half in (("before", epochs[: EPOCHS // 2]), ("after", epochs[EPOCHS // 2 :])):
        speed = median(epoch["images_per_s"] for epoch in half[1:])
        rest = median(b["elapsed_s"] - a["elapsed_s"] - images / b["images_per_s"] for a, b in pairwise(half))
        print(f"{name} the resume: {speed:.1f} images/s in training, {rest:.2f} s an epoch to validate and save")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder with a data.yaml, train/images and polygons")
    parser.add_argument("--only", choices=["resume", "memory"])
    parser.add_argument("--imgsz", type=int, default=128, help="of the resumed run")
    args = parser.parse_args()
    if args.only != "memory":
        with tempfile.TemporaryDirectory() as folder:
            resume(args.data, Path(folder, "run"), args.imgsz)
    if args.only != "resume":
        for model, images in (("yolov5nu-seg", "24"), ("gelan-c-seg", "3")):
            subprocess.run([sys.executable, "-c", VALIDATE, args.data, model, images], check=True)


if __name__ == "__main__":
    main()
