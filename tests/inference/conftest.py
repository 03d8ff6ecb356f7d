import pytest
from filelock import FileLock
from msgspec.structs import replace

from tests.harness import tiny
from tests.harness.jobs import CLI, Job
from yolo_accel.models.catalogue import read_weights
from yolo_accel.models.graph import Detector, Layer
from yolo_accel.models.weights import Description, Weights

EPOCHS = {"segmenter": 10, "anchored": 30}
RECIPE = ["--imgsz", 64, "--batch-size", 8, "--lr", 0.02, "--mosaic", 0, "--scale", 0.1]


@pytest.fixture(scope="session")
def outlines(tmp_path_factory):
    return tiny.write_data(tmp_path_factory.mktemp("outlines"), train=160, val=36, polygons=True)


@pytest.fixture(scope="session")
def trained(outlines, shared_folder):
    """The run of a tiny model that has really learned: `segmenter`, or `anchored`."""

    def trained(kind):
        run = shared_folder / f"learned_{kind}"
        with FileLock(f"{run}.lock"):
            if not run.exists():
                architecture = tiny.tiny_model().architecture
                anchored = replace(architecture, head=Layer("Anchor", {"anchors": [[[20, 20]], [[26, 26]]]}, [2, 3]))
                model = Detector(anchored if kind == "anchored" else architecture.for_task("segment"), tiny.CLASSES)
                start = run.with_suffix(".safetensors")
                start.write_bytes(
                    Weights(Description(model.architecture, tiny.CLASSES, 64), model.state_dict()).to_bytes()
                )
                options = ["--data", outlines, "--weights", start, "--out", run, "--val-every", 0, "--threads", 1]
                Job([*CLI, "train", *options, *RECIPE, "--epochs", EPOCHS[kind]], shared_folder).finish()
        return run

    return trained


@pytest.fixture(scope="session")
def segmenter(trained):
    return trained("segmenter")


@pytest.fixture(scope="session")
def detector(segmenter, tmp_path_factory):
    """The segmenter's weights without its masks, and with awkward names for red and green."""
    weights, path = read_weights(segmenter), tmp_path_factory.mktemp("detector") / "detector.safetensors"
    description = Description(weights.description.architecture.for_task("detect"), ["red, ripe", "зелёный 緑"], 64)
    kept = {name: x for name, x in weights.tensors.items() if not name.startswith(("head.proto", "head.coeff"))}
    path.write_bytes(Weights(description, kept).to_bytes())
    return path
