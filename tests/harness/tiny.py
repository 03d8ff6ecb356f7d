"""A data set and a model so small that a whole run costs less than importing torch."""

import cv2
import numpy as np
import torch

from yolo_accel.models.graph import Architecture, Detector, Layer
from yolo_accel.models.weights import Description, Weights

CLASSES = ["red", "green"]
STEPS_PER_EPOCH, EPOCHS = 4, 5  # 18 images in batches of 5, so each epoch ends on a short one
MOSAIC_CLOSES_AT = 12


def write_data(folder, train=18, val=21, labelled=lambda index: index % 6 != 5, seed=0, polygons=False):
    random = np.random.default_rng(seed)
    for split, count in (("train", train), ("val", val)):
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for index in range(count):
            size = np.array([(96, 72), (60, 96), (96, 96)][index % 3])
            image, rows = random.integers(0, 60, (size[1], size[0], 3), np.uint8), []
            for _ in range(random.integers(1, 3) if labelled(index) else 0):
                extent, category = random.integers(24, 40, 2), random.integers(2)
                corner = random.integers(0, size - extent)
                image[corner[1] : corner[1] + extent[1], corner[0] : corner[0] + extent[0], 2 - category] = 255
                outline = (corner + extent * np.array([(0, 0), (1, 0), (1, 1), (0, 1)])) / size
                numbers = outline.ravel() if polygons else [*(corner + extent / 2) / size, *extent / size]
                rows.append(" ".join(map(str, [category, *numbers])))
            cv2.imwrite(str(folder / "images" / split / f"{index:02}.png"), image)
            (folder / "labels" / split / f"{index:02}.txt").write_text("\n".join(rows))
    (folder / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: {CLASSES}\n")
    return folder


def tiny_model():
    torch.manual_seed(0)
    layers = [Layer("Conv", {"channels": channels, "kernel": 3, "stride": 2}) for channels in (8, 12, 12, 16)]
    return Detector(Architecture("tiny", layers, Layer("AnchorFree", {}, [2, 3])), CLASSES)


def write_weights(path):
    model = tiny_model()
    path.write_bytes(Weights(Description(model.architecture, CLASSES, 64), model.state_dict()).to_bytes())
    return path


def options(data, weights):
    """Mosaic, mixup, warm-up and the average are all at work, so that a resume has something to get wrong."""
    return [
        *("--data", data, "--weights", weights, "--imgsz", 64, "--epochs", EPOCHS, "--batch-size", 5, "--lr", 0.02),
        *("--close-mosaic", 2, "--mixup", 0.3, "--warmup-epochs", 2, "--ema-span", 0.3, "--workers", 1),
        *("--pretrained-lr", 1, "--scale", 0.5, "--threads", 1, "--save-every-steps", 1, "--freeze", 0),
    ]
