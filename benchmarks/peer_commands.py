"""The peer's side of a contest, run by a Python that has Ultralytics: `peer_commands.py COMMAND ARGUMENTS_AS_JSON`."""

import json
import os
import shutil
import sys
import time
from pathlib import Path

import torch
from ultralytics import YOLO, settings
from ultralytics.nn.tasks import DetectionModel, SegmentationModel, yaml_model_load


def start(model: str, task: str, body: str | None, out: str) -> None:
    """Save the model with a new head, on the same body as ours."""
    settings.update(mlflow=False, tensorboard=False, wandb=False)  # it would spend time on any that is installed
    description = yaml_model_load(f"{model.removesuffix('u')}.yaml")  # its yolov5 files describe the `u` models
    if task == "segment":
        description["head"][-1][2:] = ["Segment", ["nc", 32, 256]]
    network = (SegmentationModel if task == "segment" else DetectionModel)(description)
    if body:
        assert not network.load_state_dict(torch.load(body), strict=False).unexpected_keys
    torch.save({"model": network, "train_args": {"task": task}}, out)


def train(weights: str, task: str, out: str, **options: object) -> None:
    """Writes a metrics.jsonl like ours."""
    marks, validations = {}, []

    def mark(name: str) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        marks[name] = time.perf_counter()

    def log(trainer) -> None:
        if trainer.epoch == marks.get("logged"):  # it reports its closing validation as one more epoch
            return
        marks["logged"] = trainer.epoch
        epoch = {"images_per_s": len(trainer.train_loader.dataset) / (marks["ended"] - marks["began"])}
        if validations:
            epoch |= {"ap": trainer.metrics["metrics/mAP50-95(B)"], "seconds": {"validation": validations.pop()}}
        if trainer.epoch < trainer.epochs:
            with Path(out, "metrics.jsonl").open("a") as file:
                print(json.dumps(epoch), file=file)

    def use_all_cores(_: object) -> None:
        """It holds torch to one thread on the CPU, and does so again for its closing validation."""
        torch.set_num_threads(cores)

    yolo, cores = YOLO(weights, task=task), len(os.sched_getaffinity(0))
    callbacks = {
        "on_train_epoch_start": lambda _: mark("began"),
        "on_train_epoch_end": lambda _: mark("ended"),
        "on_val_start": lambda _: mark("validating"),
        "on_val_end": lambda _: validations.append(time.perf_counter() - marks["validating"]),
        "on_fit_epoch_end": log,
    }
    for event, callback in callbacks.items():
        yolo.add_callback(event, callback)
    for event in ("on_train_start", "on_val_start"):
        yolo.add_callback(event, use_all_cores)
    # Left to itself, it counts the machine's cores, and not those that it may use.
    yolo.train(workers=min(8, cores), plots=False, project=out, name=".", exist_ok=True, **options)


def detect(run: str, data: str, imgsz: int, out: str) -> None:
    """Through `val`, since `predict` keeps only one class a box, which costs it AP."""
    scores = YOLO(f"{run}/weights/best.pt").val(data=data, imgsz=imgsz, save_json=True, plots=False, project=run)
    shutil.copyfile(scores.save_dir / "predictions.json", out)


if __name__ == "__main__":
    {"start": start, "train": train, "detect": detect}[sys.argv[1]](**json.loads(sys.argv[2]))
