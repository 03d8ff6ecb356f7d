"""Trains with yolo-accel and with Ultralytics on the same files, from the same weights, and measures whole commands."""

import argparse
import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import harmonic_mean, mean

import numpy as np
import psutil
import torch
import yaml
from peer import offline_environment
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from yolo_accel.config import validated
from yolo_accel.data.load import load_data
from yolo_accel.models.catalogue import read_weights

OURS = [sys.executable, "-m", "yolo_accel"]
POLL_S, POLLS_PER_WEIGHING = 0.25, 8  # weighing a process takes milliseconds of the cores under test


@dataclass(frozen=True)
class Result:
    seconds: float  # of the whole command
    peak_mb: float  # the proportional set size of its process tree
    epochs: list[dict]  # metrics.jsonl, and `at_s`: when each line appeared
    ap: dict[str, float]  # of the best weights, by pycocotools: `bbox`, and `segm` for a segmenter

    def images_per_s(self, first_epoch: int = 0) -> float:
        return harmonic_mean(epoch["images_per_s"] for epoch in self.epochs[first_epoch:])

    def validation_s(self) -> float:
        return mean(epoch["seconds"]["validation"] for epoch in self.epochs if "ap" in epoch)


def parser(description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    made.add_argument("data", nargs="+", type=Path, help="folders, each with a name of its own")
    made.add_argument("--out", type=Path, required=True, help="a command that it holds is not run again")
    made.add_argument("--peer-python", default=sys.executable)
    made.add_argument("--imgsz", type=int, default=320)
    return made


class Contest:
    def __init__(
        self, args: argparse.Namespace, data: Path, model: str, weights: Path | None, task: str = "detect"
    ) -> None:
        self.folder, self.imgsz, self.task = args.out.resolve() / data.name, args.imgsz, task
        self.model, self.weights = model, weights and weights.resolve()
        self.data = self.folder / "data/data.yaml"
        self.peer = [args.peer_python, Path(__file__).with_name("peer_commands.py").resolve()]
        self.environment = os.environ | offline_environment(self.folder)
        if not self.data.exists():
            write_as_yolo(data, self.data, task)
        if (source := yaml.safe_load(self.data.read_text())["source"]) != [str(data.resolve()), task]:
            sys.exit(f"{self.folder} holds a contest on {source}. Give another --out.")

    def ours(self, name: str, *options: object) -> Result:
        run = self.folder / name
        train = [*OURS, "train", "--data", self.data, "--model", self.model, "--weights", self.weights or "none"]
        train += ["--task", self.task, "--imgsz", self.imgsz, "--out", run, *options]
        return self._result(run, [], train, [*OURS, "val", run, "--save-json", run / "found.json"], first_class=0)

    def peers(self, name: str, model: str | None = None, **options: object) -> Result:
        run, body, start = self.folder / name, self.folder / "body.pt", self.folder / "start.pt"
        if self.weights:
            tensors = read_weights(self.weights).tensors.items()
            torch.save({key.replace("layers", "model", 1): x for key, x in tensors if key.startswith("layers.")}, body)

        def command(verb: str, **arguments: object) -> list[object]:
            return [*self.peer, verb, json.dumps(arguments, default=str)]

        shared = {"data": self.data, "imgsz": self.imgsz}
        return self._result(
            run,
            command("start", model=model or self.model, task=self.task, body=self.weights and body, out=start),
            command("train", weights=start, task=self.task, out=run, **shared, **options),
            command("detect", run=run, out=run / "found.json", **shared),
            first_class=1,
        )

    def _result(self, run: Path, prepare: list, train: list, detect: list, first_class: int) -> Result:
        kept, asked = run / "result.json", run / "commands.txt"
        if kept.exists() and asked.read_text() == str([prepare, train]):
            return Result(**json.loads(kept.read_text()))
        # Each side scans the data anew.
        for leftover in (run, self.folder / "cache"):
            shutil.rmtree(leftover, ignore_errors=True)
        for cache in self.data.parent.rglob("*.cache"):
            cache.unlink()
        if prepare:
            self._measured(prepare, run)
        seconds, peak_mb, moments = self._measured(train, run)
        epochs = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
        self._measured(detect, run)
        found = json.loads((run / "found.json").read_text())
        result = Result(
            seconds,
            peak_mb,
            [epoch | {"at_s": moment} for epoch, moment in zip(epochs, moments, strict=True)],
            {
                kind: scored(self.data, found, first_class, kind)
                for kind in ("bbox", "segm")[: 1 + (self.task != "detect")]
            },
        )
        asked.write_text(str([prepare, train]))
        kept.write_text(json.dumps(asdict(result)))
        print(f"{self.folder.name} {run.name}: AP {result.ap['bbox']:.3f} in {seconds:.0f} s", file=sys.stderr)
        return result

    def _measured(self, command: Sequence[object], run: Path) -> tuple[float, float, list[float]]:
        """Seconds, peak MB, and the moment at which each epoch was logged."""
        log, metrics, peak, moments, polls = self.folder / f"{run.name}.log", run / "metrics.jsonl", 0, [], 0
        with log.open("a") as file:
            began, environment = (
                time.perf_counter(),
                self.environment | {"YOLO_ACCEL_CACHE": str(self.folder / "cache")},
            )
            process = psutil.Popen(list(map(str, command)), stdout=file, stderr=file, env=environment, cwd=self.folder)
            while process.returncode is None:
                with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                    process.wait(POLL_S)
                seconds, polls = time.perf_counter() - began, polls + 1
                moments += [seconds] * (metrics.read_text().count("\n") - len(moments) if metrics.exists() else 0)
                if polls % POLLS_PER_WEIGHING == 0:
                    with contextlib.suppress(psutil.Error):
                        tree = [process, *process.children(recursive=True)]
                        peak = max(peak, sum(one.memory_full_info().pss for one in tree))
        if process.returncode:
            sys.exit(f"{log.read_text()[-3000:]}\nThe command failed: see {log}.")
        return seconds, peak / 1e6, moments


def write_as_yolo(source: Path, description: Path, task: str) -> None:
    """The one format that both sides read. It is a copy, too, since the peer writes into its data."""
    data, truth = load_data(validated({"data": str(source)})), {"images": [], "annotations": []}
    for split in ("train", "val"):
        images, labels = (description.parent / split / kind for kind in ("images", "labels"))
        images.mkdir(parents=True, exist_ok=True), labels.mkdir(exist_ok=True)
        for number, row in enumerate(data.splits[split]):
            name, size, objects, lines = f"image-{number}", (row["width"], row["height"]), row["objects"], []
            shutil.copyfile(row["image"]["path"], images / f"{name}{Path(row['image']['path']).suffix}")
            for index, (category, box) in enumerate(zip(objects["category"], objects["bbox"], strict=True)):
                outline = objects["masks"][index]["polygons"][:1] if task == "segment" else []
                points = outline[0] if outline else [box[0] + box[2] / 2, box[1] + box[3] / 2, *box[2:]]
                lines.append(" ".join(map(str, [category, *(np.reshape(points, (-1, 2)) / size).ravel().round(6)])))
                if split == "val":  # pycocotools takes an id of 0 for "unmatched"
                    shape = {"bbox": box, "area": box[2] * box[3], "segmentation": outline, "iscrowd": 0}
                    ids = {"id": len(truth["annotations"]) + 1, "image_id": name, "category_id": category}
                    truth["annotations"].append(ids | shape)
            (labels / f"{name}.txt").write_text("\n".join(lines))
            if split == "val":
                truth["images"].append({"id": name, "width": size[0], "height": size[1]})
    truth |= {"info": {}, "categories": [{"id": number} for number in range(len(data.classes))]}
    description.with_name("truth.coco").write_text(json.dumps(truth))
    folders = {"path": str(description.parent), "train": "train/images", "val": "val/images"}
    description.write_text(yaml.safe_dump(folders | {"names": data.classes, "source": [str(source.resolve()), task]}))


def scored(description: Path, found: list[dict], first_class: int, kind: str) -> float:
    if not found:
        return 0.0
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(description.with_name("truth.coco"))
        results = truth.loadRes([one | {"category_id": one["category_id"] - first_class} for one in found])
        evaluation = COCOeval(truth, results, kind)
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return evaluation.stats[0]
