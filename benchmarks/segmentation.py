"""Mask AP and images a second, beside Ultralytics: yolov5nu from YOLOv5n's COCO-trained body, each side's defaults.

    python benchmarks/segmentation.py DATA_FOLDER yolov5n.pt OUT --peer-python PYTHON_WITH_ULTRALYTICS

DATA_FOLDER holds a data.yaml and YOLO polygons in valid/labels. Each side validates only after the last epoch, and
pycocotools scores its saved results. Speed is over all training steps. A side that OUT already holds is not run again.
Any other option goes to our `train`.
"""

import argparse
import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import harmonic_mean

import numpy as np
import torch
from peer import offline_environment
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from yolo_accel.models.catalogue import read_weights

PEER = """
import json, os, shutil, sys, time, torch
from ultralytics import YOLO
from ultralytics.nn.tasks import SegmentationModel, yaml_model_load

data, body, out, epochs, imgsz = sys.argv[1:4] + [int(n) for n in sys.argv[4:]]
description = yaml_model_load("yolov5n.yaml")
description["head"][-1][2:] = ["Segment", ["nc", 32, 256]]
model = SegmentationModel(description)
assert not model.load_state_dict(torch.load(body), strict=False).unexpected_keys
os.makedirs(out, exist_ok=True)
torch.save({"model": model, "train_args": {"task": "segment"}}, out + "/start.pt")
clock, speeds = {}, []

def log_epoch(trainer):
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    speeds.append({"images_per_s": len(trainer.train_loader.dataset) / (time.perf_counter() - clock["began"])})
    with open(out + "/metrics.jsonl", "w") as file:
        file.writelines(json.dumps(speed) + "\\n" for speed in speeds)

yolo = YOLO(out + "/start.pt", task="segment")
# It holds torch to one thread on the CPU.
yolo.add_callback("on_train_start", lambda _: torch.set_num_threads(len(os.sched_getaffinity(0))))
yolo.add_callback("on_train_epoch_start", lambda _: clock.update(began=time.perf_counter()))
yolo.add_callback("on_train_epoch_end", log_epoch)
yolo.train(data=data, epochs=epochs, imgsz=imgsz, val=False, plots=False, project=out)
scores = YOLO(yolo.trainer.last).val(data=data, imgsz=imgsz, save_json=True, plots=False, project=out)
shutil.copyfile(scores.save_dir / "predictions.json", out + "/results.json")
"""


def labels_as_coco(split: Path) -> COCO:
    """Read here, so that neither side's reader has a say. Images go by their stems, and classes count from 1."""
    images, objects = [], []
    for path in sorted((split / "images").iterdir()):
        width, height = Image.open(path).size
        images.append({"id": path.stem, "width": width, "height": height})
        for category, *numbers in map(str.split, (split / "labels" / f"{path.stem}.txt").read_text().splitlines()):
            points = np.array(numbers, float).reshape(-1, 2) * (width, height)
            box = [*points.min(0), *np.ptp(points, axis=0)]
            shape = {"bbox": box, "area": box[2] * box[3], "segmentation": [points.ravel().tolist()], "iscrowd": 0}
            objects.append({"id": len(objects) + 1, "image_id": path.stem, "category_id": int(category) + 1} | shape)
    labels, categories = COCO(), [{"id": number} for number in sorted({one["category_id"] for one in objects})]
    labels.dataset = {"info": {}, "images": images, "annotations": objects, "categories": categories}
    labels.createIndex()
    return labels


def scored(split: Path, results: Path, first_class: int, kind: str) -> float:
    found = json.loads(results.read_text())
    found = [one | {"category_id": one["category_id"] - first_class + 1} for one in found]
    with contextlib.redirect_stdout(io.StringIO()):
        labels = labels_as_coco(split)
        evaluation = COCOeval(labels, labels.loadRes(found), kind)
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return evaluation.stats[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("data", "weights", "out"):
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--sides", nargs="+", choices=["peer", "ours"], default=["peer", "ours"])
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--imgsz", type=int, default=320)
    args, our_options = parser.parse_known_args()

    data, body, ours = args.out / "data", args.out / "body.pt", args.out / "ours"
    if not data.exists():  # the peer writes into it
        shutil.copytree(args.data, data, copy_function=shutil.copyfile)
    tensors = read_weights(args.weights).tensors
    torch.save({f"model.{key[7:]}": tensor for key, tensor in tensors.items() if key.startswith("layers.")}, body)
    cli = [sys.executable, "-m", "yolo_accel"]
    train = [*cli, "train", "--data", data, "--model", "yolov5nu", "--task", "segment", "--weights", args.weights]
    commands = {
        "peer": [[args.peer_python, "-c", PEER, data / "data.yaml", body, args.out / "peer", args.epochs, args.imgsz]],
        "ours": [
            [*train, "--epochs", args.epochs, "--imgsz", args.imgsz, "--val-every", 0, "--out", ours, *our_options],
            [*cli, "val", ours, "--save-json", ours / "results.json"],
        ],
    }
    for side in args.sides:
        results = args.out / side / "results.json"
        with (args.out / f"{side}.log").open("a") as log:
            for command in [] if results.exists() else commands[side]:
                env = os.environ | offline_environment(args.out)
                subprocess.run(list(map(str, command)), stdout=log, stderr=log, env=env, cwd=args.out, check=True)
        epochs = map(json.loads, (args.out / side / "metrics.jsonl").read_text().splitlines())
        speed = harmonic_mean(epoch["images_per_s"] for epoch in epochs)
        box, mask = (scored(data / "valid", results, int(side == "peer"), kind) for kind in ("bbox", "segm"))
        print(f"{side}: box AP {box:.3f}, mask AP {mask:.3f}, {speed:.1f} images/s", flush=True)


if __name__ == "__main__":
    main()
