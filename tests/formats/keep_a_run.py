"""`python -m tests.formats.keep_a_run` makes the run that is kept for the present format version, and its data.

Once a version is released, its run must not be made again: it stands for the runs that users have.
"""

import shutil
import signal
import tempfile
from pathlib import Path

import cv2
import torch

from tests.harness import tiny
from tests.harness.jobs import CLI, ROOT, Fault, Job
from yolo_accel.formats import FORMAT_VERSION
from yolo_accel.models.graph import Architecture, Detector, Layer
from yolo_accel.models.weights import Description, Weights

OPTIONS = [
    *("--imgsz", 64, "--epochs", 30, "--batch-size", 6, "--lr", 0.02, "--pretrained-lr", 1, "--freeze", 0),
    *("--scale", 0.1, "--mosaic", 0.3, "--precision", "fp32", "--threads", 1, "--save-every-steps", 0),
]
STOP = Fault("die(signal.SIGTERM); time.sleep(1)", step=105)  # in the middle of epoch 27


def write_data(folder):
    for path in tiny.write_data(folder, train=24, val=6).rglob("*.png"):
        cv2.imwrite(str(path), cv2.imread(str(path)) // 255 * 255)  # without the noise, which does not compress
    return folder


def write_weights(path):
    """Smaller than the other tests' model, since a run holds it six times."""
    torch.manual_seed(0)
    layers = [Layer("Conv", {"channels": channels, "kernel": 3, "stride": 2}) for channels in (8, 12, 12)]
    model = Detector(Architecture("tiny", layers, Layer("AnchorFree", {"box_groups": 16}, [2])), tiny.CLASSES)
    path.write_bytes(Weights(Description(model.architecture, tiny.CLASSES, 64), model.state_dict()).to_bytes())
    return path


def keep_a_run(scratch, kept):
    data, weights, run = write_data(scratch / "data"), write_weights(scratch / "start.safetensors"), scratch / "run"
    command = [*CLI, "train", "--data", data, "--weights", weights, "--out", run, *OPTIONS]
    Job(command, scratch, [STOP], env={"YOLO_ACCEL_CACHE": str(scratch / "cache")}).finish(128 + signal.SIGTERM)

    shutil.rmtree(run / "checkpoints/step-00000000")
    config = run / "config.yaml"
    config.write_text(config.read_text().replace(str(scratch), "/elsewhere"))
    shutil.rmtree(kept, ignore_errors=True)
    shutil.copytree(data, kept / "data")
    shutil.copytree(run, kept / "run", ignore=shutil.ignore_patterns("logs", "report.html"))  # these two name paths
    for path in filter(Path.is_file, kept.rglob("*")):
        assert not any(bytes(place) in path.read_bytes() for place in (scratch, ROOT)), f"{path} holds a local path"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        keep_a_run(Path(scratch).resolve(), Path(__file__).parent / f"version-{FORMAT_VERSION}")
