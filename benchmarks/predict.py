"""`predict` on a folder, and validation, beside Ultralytics: the same weights, images and image size.

    python benchmarks/predict.py WEIGHTS FOLDER... --peer-python PYTHON_WITH_ULTRALYTICS [--imgsz 640] [--data YAML]

WEIGHTS is a trained yolov5nu detector, the network that both sides have. Each side's whole command is timed, from
start-up to the last drawn JPEG and label file; ours also writes JSON. The peer holds torch to one thread on two cores,
so it is timed both as it comes and with every core. With --data, a validation is timed as training runs it: the
second in one process, on every core.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from peer import offline_environment

from yolo_accel.models.catalogue import read_weights

PEER_MODEL = """
import sys, torch
from ultralytics.nn.tasks import DetectionModel

tensors, names = torch.load(sys.argv[1])
model = DetectionModel("yolov5n.yaml", nc=len(names), verbose=False)
assert model.load_state_dict(tensors, strict=False) == (["model.24.dfl.conv.weight"], [])
model.names = dict(enumerate(names))
torch.save({"model": model, "train_args": {"task": "detect"}}, sys.argv[1])
"""
PEER_PREDICT = """
import os, sys
from ultralytics import YOLO
import torch

weights, folder, out, imgsz, threads = sys.argv[1:]
yolo = YOLO(weights)
if threads == "all":
    yolo.add_callback("on_predict_start", lambda _: torch.set_num_threads(len(os.sched_getaffinity(0))))
settings = dict(imgsz=int(imgsz), save=True, save_txt=True, project=out, name="out", verbose=False, stream=True)
for _ in yolo.predict(folder, **settings):
    pass
"""
PEER_VALIDATE = """
import os, sys, time
from ultralytics import YOLO
import torch

weights, data, imgsz = sys.argv[1:]
yolo, clock = YOLO(weights), []
yolo.add_callback("on_val_start", lambda _: torch.set_num_threads(len(os.sched_getaffinity(0))))
for event in ("on_val_start", "on_val_end"):
    yolo.add_callback(event, lambda _: clock.append(time.perf_counter()))
# Two epochs of a few images that teach it nothing, for the sake of the validation after the second.
settings = dict(epochs=2, fraction=0.02, optimizer="SGD", lr0=0.0, warmup_epochs=0, plots=False, project=os.getcwd())
scores = yolo.train(data=data, imgsz=int(imgsz), **settings)
print(f"{clock[3] - clock[2]:.2f} s, AP {scores.box.map:.3f} by its own scorer")
"""
OUR_VALIDATE = """
import sys, time
from yolo_accel.config import Config
from yolo_accel.data.load import load_data
from yolo_accel.data.loader import Loader
from yolo_accel.data.samples import Samples
from yolo_accel.distributed.device import choose_device
from yolo_accel.distributed.machine import count_cores
from yolo_accel.evaluation.detect import Detections, Found
from yolo_accel.evaluation.network import TorchNetwork
from yolo_accel.evaluation.scoring import Scorer
from yolo_accel.models.catalogue import read_weights
from yolo_accel.training.hardware import tune

weights, data, imgsz = sys.argv[1:]
model, split, device = read_weights(weights).model(), load_data(Config(data=data)).splits["val"], choose_device()
tune(Config(threads=count_cores()), device)
detections = Detections(Loader(Samples(split, int(imgsz)), 2), model.stride, device)
scorer = Scorer(split, model.classes)
for _ in range(2):
    began = time.perf_counter()
    scores = scorer(Found.joined(detections.of(TorchNetwork(model, device))))
print(f"{time.perf_counter() - began:.2f} s, AP {scores.summary['ap']:.3f}")
"""
PEER_NAMES = {"layers.": "model.", "head.boxes.": "model.24.cv2.", "head.classes.": "model.24.cv3."}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("weights", type=lambda path: Path(path).resolve())
    parser.add_argument("folders", nargs="*", type=lambda path: Path(path).resolve())
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--imgsz", type=int, default=640)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--data", type=Path, help="A data.yaml with the model's classes, in a folder of YOLO labels.")
    args, our_options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        out, theirs, env = scratch / "out", scratch / "peer.pt", os.environ | offline_environment(scratch)

        def run(*command: object) -> str:
            done = subprocess.run(list(map(str, command)), env=env, cwd=scratch, capture_output=True, text=True)
            assert not done.returncode, done.stderr
            return done.stdout

        weights = read_weights(args.weights)
        tensors = {
            new + key.removeprefix(old): tensor
            for key, tensor in weights.tensors.items()
            for old, new in PEER_NAMES.items()
            if key.startswith(old)
        }
        torch.save((tensors, weights.description.classes), theirs)
        run(args.peer_python, "-c", PEER_MODEL, theirs)

        for folder in args.folders:
            ours = [sys.executable, "-m", "yolo_accel", "predict", args.weights, folder, "--labels", "--out", out]
            peer = [args.peer_python, "-c", PEER_PREDICT, theirs, folder, scratch, args.imgsz]
            commands = {
                "ours": [*ours, "--imgsz", args.imgsz, *our_options],
                "peer": [*peer, "default"],
                "peer, every core": [*peer, "all"],
            }
            times: dict[str, list[float]] = {side: [] for side in commands}
            work = {}
            for side in [*commands] * args.repeats:
                began = time.perf_counter()
                run(*commands[side])
                times[side].append(time.perf_counter() - began)
                rows = [file.read_text().count("\n") for file in out.rglob("*.txt") if file.name != "classes.txt"]
                work[side] = f"{len(list(out.rglob('*.jpg')))} pictures, {sum(rows)} objects"
                shutil.rmtree(out)
            print(folder)
            for side, seconds in times.items():
                ratio = statistics.median(seconds) / statistics.median(times["ours"])
                print(f"  {side}: {statistics.median(seconds):.1f} s ({ratio:.2f} x ours), {work[side]}", flush=True)

        if args.data:  # a copy, since the peer writes into it
            data = shutil.copytree(args.data.parent, scratch / "data", copy_function=shutil.copyfile) / args.data.name
            print("our validation:", run(sys.executable, "-c", OUR_VALIDATE, args.weights, data, args.imgsz).strip())
            print("the peer's:", run(args.peer_python, "-c", PEER_VALIDATE, theirs, data, args.imgsz).splitlines()[-1])


if __name__ == "__main__":
    main()
