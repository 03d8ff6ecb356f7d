"""Times every feature, through each way of calling it, on a small set and on one ten times as large.

    python -m benchmarks.width DATA [--weights FILE] [--rows check cli ...] [--out FOLDER]

The sets repeat DATA's images, at 640 px unless a row says otherwise, each copy with bytes of its own. Every command is
a fresh process, timed whole, and a run's first start scans the data anew. The model is small and so are its images, so
that all else shows.
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from tests.harness.jobs import ACCELERATE, CLI, MODULE, Fault, Job
from yolo_accel.data.images import decode, read_bytes
from yolo_accel.data.load import load_data
from yolo_accel.data.options import DataOptions
from yolo_accel.data.samples import Samples

IMAGES = {"train": 200, "val": 50}  # in the small set
TIMES = (1, 10)
CROWD, MANY_CLASSES = 300, 500
Figures = Iterator[tuple[str, float]]

# It runs inside rank 0, and notes when each phase begins.
TIMELINE = """
phases, enter = (folder / "phases").open("w", buffering=1), watch.enter
def noting(phase, step=None):
    print(json.dumps([time.time(), phase]), file=phases)
    enter(phase, step)
watch.enter = noting
"""


class Timed:
    """A command, run to its end."""

    def __init__(self, command: list, folder: Path) -> None:
        env = {"YOLO_ACCEL_CACHE": str(folder / "cache"), "CUDA_VISIBLE_DEVICES": None, "HF_HUB_OFFLINE": None}
        began = time.time()
        job = Job(command, folder, [Fault(TIMELINE, phase="start-up")], env, cwd=Path.cwd())
        job.process.wait()  # with a timeout it would poll, and be late
        self.seconds = job.finish().ended - began
        noted = [json.loads(line) for path in job.folder.glob("phases") for line in path.read_text().splitlines()]
        self._phases = [(at - began, phase) for at, phase in noted] + [(self.seconds, "exit")]

    def spent_in(self, *phases: str) -> float:
        return sum(end - at for (at, phase), (end, _) in pairwise(self._phases) if phase in phases)

    def end_of(self, phase: str) -> float:
        """Of the last time that the run was in it."""
        return max(end for (_, entered), (end, _) in pairwise(self._phases) if entered == phase)


class Bench:
    """The rows, for one size of input. Each gives seconds by name."""

    def __init__(self, arguments: argparse.Namespace, folder: Path, times: int) -> None:
        self.source, self.times, self.folder = arguments.data, times, folder / f"times-{times}"
        self.options = {"model": arguments.model, "weights": arguments.weights, "imgsz": arguments.imgsz, "epochs": 1}
        self.folder.mkdir(parents=True, exist_ok=True)

    def check(self) -> Figures:
        data = self._data()
        self._fresh("cache")
        yield "`check`", self._cli("check", data).seconds
        yield "`check`, a second time", self._cli("check", data).seconds

    def convert(self) -> Figures:
        self._fresh("cache")
        yield "`convert`", self._cli("convert", self._data(), self._fresh("parquet")).seconds

    def cli(self) -> Figures:
        yield "`train`: to the first step's end", self._start("cli", self._by_cli, time_limit=1).end_of("first step")
        resumed = self._cli("resume", self.folder / "cli")
        yield "`resume`: to the first step's end", resumed.end_of("first step")
        yield from _parts("One process", resumed)

    def launch(self) -> Figures:
        yield from self._start_and_resume("`accelerate launch`", "launch", self._by_launcher)

    def python(self) -> Figures:
        yield from self._start_and_resume("`fit()`", "python", self._by_fit)

    def ranks(self) -> Figures:
        started = self._start("ranks", self._by_cli, processes=2, time_limit=1)
        yield "Two ranks: to the first step's end", started.end_of("first step")
        resumed = self._cli("resume", self.folder / "ranks")
        yield "Two ranks, resumed", resumed.end_of("first step")
        yield from _parts("Two ranks", resumed)

    def crowded(self) -> Figures:
        yield from _parts(f"{CROWD} objects an image", self._start("crowded", self._by_cli, data=self._data(CROWD)))

    def classes(self) -> Figures:
        data = self._data(classes=MANY_CLASSES)
        yield from _parts(f"{MANY_CLASSES} classes", self._start("classes", self._by_cli, data=data))

    def photos(self) -> Figures:
        data = self._data(is_shrunk=False)
        self._fresh("cache")
        yield "Photos at their own size: `check`", self._cli("check", data).seconds
        yield from _parts("Photos at their own size", self._start("photos", self._by_cli, data=data))

    def val(self) -> Figures:
        yield "`val`", self._cli("val", self._trained()).seconds

    def predict(self) -> Figures:
        run, images = self._trained(), self._data() / "val/images"
        yield "`predict`, with drawn copies", self._cli("predict", run, images, "--out", self._fresh("drawn")).seconds
        yield "`load().predict()`", self._python(f"load({str(run)!r}).predict({str(images)!r})").seconds

    def export(self) -> Figures:
        if self.times == TIMES[0]:  # it reads no data
            yield "`export`", self._cli("export", self._trained(), "--out", self._fresh("onnx") / "model.onnx").seconds

    def report(self) -> Figures:
        yield "`report`", self._cli("report", self._trained()).seconds

    def _start_and_resume(self, title: str, name: str, way) -> Figures:
        yield f"{title}: to the first step's end", self._start(name, way, time_limit=1).end_of("first step")
        yield f"{title}, resumed", way(out=self.folder / name, resume=True, time_limit=1).end_of("first step")

    def _start(self, name: str, way, **options: object) -> Timed:
        self._fresh("cache")
        return way(**{"data": self._data(), "out": self._fresh(name)} | self.options | options)

    def _trained(self) -> Path:
        if not (self.folder / "cli/weights/best.safetensors").exists():
            self._start("cli", self._by_cli)
        return self.folder / "cli"

    def _by_cli(self, **options: object) -> Timed:
        return self._cli("train", *_flags(options))

    def _by_launcher(self, **options: object) -> Timed:
        return Timed([*ACCELERATE, "--num_processes", 1, *MODULE, *_flags(options)], self.folder)

    def _by_fit(self, **options: object) -> Timed:
        keywords = {key: str(value) if isinstance(value, Path) else value for key, value in options.items()}
        return self._python(f"fit(**{keywords!r})")

    def _cli(self, *arguments: object) -> Timed:
        return Timed([*CLI, *arguments], self.folder)

    def _python(self, call: str) -> Timed:
        return Timed([sys.executable, "-c", f"import yolo_accel; yolo_accel.{call}"], self.folder)

    def _fresh(self, name: str) -> Path:
        shutil.rmtree(self.folder / name, ignore_errors=True)
        return self.folder / name

    def _data(self, crowd: int = 0, classes: int = 0, is_shrunk: bool = True) -> Path:
        root = self.folder / f"data-{crowd}-{classes}-{is_shrunk}"
        if not (root / "data.yaml").exists():
            write_set(self.source, root, self.times, crowd, classes, is_shrunk)
        return root


ROWS = [name for name in vars(Bench) if not name.startswith("_")]


def _parts(title: str, run: Timed) -> Figures:
    yield f"{title}: an epoch's steps", run.spent_in("data", "first step", "step")
    yield f"{title}: validation", run.spent_in("validation", "scoring")
    yield f"{title}: last save, report and exit", run.seconds - run.end_of("scoring")


def _flags(options: dict[str, object]) -> list[str]:
    return [f"--{key.replace('_', '-')}" + f"={value}" * (value is not True) for key, value in options.items()]


def write_set(source: str, root: Path, times: int, crowd: int, classes: int, is_shrunk: bool) -> None:
    """As YOLO files. `crowd` random boxes take the place of an image's own, and `classes` are drawn at random."""
    data, random = load_data(DataOptions(data=source)), np.random.default_rng(0)
    names = [f"class {index}" for index in range(classes)] or data.classes
    for split, count in IMAGES.items():
        samples, images, labels = Samples(data.splits[split], 640), root / split / "images", root / split / "labels"
        images.mkdir(parents=True, exist_ok=True), labels.mkdir(exist_ok=True)
        originals = range(min(count, len(samples)))
        pictures = (samples.pixels(at) if is_shrunk else decode(read_bytes(samples.name(at)), "") for at in originals)
        jpegs = [cv2.imencode(".jpg", picture[..., ::-1])[1].tobytes() for picture in pictures]
        for number in range(count * times):
            jpeg, (corners, categories) = jpegs[number % len(jpegs)], samples.targets(number % len(jpegs))
            boxes = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
            if crowd:
                boxes = random.uniform([0.1, 0.1, 0.03, 0.03], [0.9, 0.9, 0.15, 0.15], (crowd, 4))
            if crowd or classes:
                categories = random.integers(len(names), size=len(boxes))
            comment = b"\xff\xfe\x00\x0a" + b"%08d" % number
            (images / f"{number}.jpg").write_bytes(jpeg[:2] + comment + jpeg[2:])
            np.savetxt(labels / f"{number}.txt", np.column_stack([categories, boxes]), "%g")
    (root / "data.yaml").write_text(json.dumps({"train": "train/images", "val": "val/images", "names": names}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--model", default="yolov5nu")
    parser.add_argument("--weights", default="none")
    parser.add_argument("--imgsz", type=int, default=128)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--out", type=Path, help="keeps the sets and the runs, for another pass on the same DATA")
    arguments, show = parser.parse_args(), partial(print, flush=True)
    sizes = [" + ".join(f"{count * times:,}" for count in IMAGES.values()) + " images" for times in TIMES]
    show(f"| Seconds | {' | '.join(sizes)} |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        benches = [Bench(arguments, Path(arguments.out or scratch).resolve(), times) for times in TIMES]
        for row in arguments.rows:
            columns = [dict(getattr(bench, row)()) for bench in benches]
            for name in columns[0]:
                show(f"| {name} | {' | '.join(f'{each[name]:.1f}' if each else '' for each in columns)} |")


if __name__ == "__main__":
    main()
