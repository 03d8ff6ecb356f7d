"""Times each family's training step, and each importer.

    python benchmarks/models.py [--models NAME ...] [--weights FILE ...] [--imgsz 320] [--batch-size 8]

A step is forward, loss, backward and a fused AdamW update, in fp32 and channels_last, on random images with 80
classes and 12 objects an image. An import runs from the file to a model that is ready to predict.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch

from yolo_accel.config import Config
from yolo_accel.losses.choose import loss_for
from yolo_accel.models.catalogue import find_architecture, read_weights
from yolo_accel.models.graph import Detector, parameter_count
from yolo_accel.objects import Objects
from yolo_accel.terminal import table

FAMILIES = ["yolov3", "yolov3-tiny", "yolov3-spp", "yolov5n", "yolov5s", "yolov5nu", "yolov9t", "gelan-c"]
CLASSES, OBJECTS_PER_IMAGE = 80, 12
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        work()
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])  # the first warms up


def time_step(name: str, imgsz: int, batch_size: int, repeats: int) -> tuple[str, ...]:
    torch.manual_seed(0)
    model = Detector(find_architecture(name), list(map(str, range(CLASSES))))
    model.to(DEVICE, memory_format=torch.channels_last)
    loss, optimizer = loss_for(model, Config()), torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    images = torch.rand(batch_size, 3, imgsz, imgsz).to(DEVICE, memory_format=torch.channels_last)
    rows = torch.arange(batch_size * OBJECTS_PER_IMAGE, device=DEVICE)
    corners = torch.rand(len(rows), 2, 2, device=DEVICE).sort(1).values * imgsz
    objects = Objects(rows % batch_size, rows % CLASSES, corners.flatten(1))

    def step() -> None:
        terms, normaliser = loss(model(images), objects)
        (terms.sum() / normaliser.clamp(min=1)).backward()
        optimizer.step()
        optimizer.zero_grad()

    seconds = median_seconds(step, repeats)
    output = model(images)
    logits = [part for part in torch.utils._pytree.tree_leaves(output) if part.requires_grad]
    in_loss = median_seconds(lambda: torch.autograd.grad(loss(output, objects)[0].sum(), logits), repeats)
    return (
        name,
        f"{parameter_count(model):,}",
        f"{1e3 * seconds:.0f}",
        f"{1e3 * in_loss:.0f}",
        f"{batch_size / seconds:.1f}",
    )


def time_import(path: Path, repeats: int) -> tuple[str, ...]:
    seconds = median_seconds(lambda: read_weights(path).model(), repeats)
    return path.name, f"{path.stat().st_size / 1e6:.1f}", str(len(read_weights(path).tensors)), f"{1e3 * seconds:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="*", default=FAMILIES)
    parser.add_argument("--weights", nargs="*", type=Path, default=[])
    parser.add_argument("--imgsz", type=int, default=320)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(f"{DEVICE}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    steps = [time_step(name, options.imgsz, options.batch_size, options.repeats) for name in options.models]
    print(table(("model", "parameters", "step ms", "of which loss", "images/s"), steps))
    print(
        table(("file", "MB", "tensors", "import ms"), [time_import(path, options.repeats) for path in options.weights])
    )


if __name__ == "__main__":
    main()
