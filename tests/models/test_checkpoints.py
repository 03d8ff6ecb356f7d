"""The .pt files of YOLOv5 and YOLOv9."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.models.files import (
    CLASSES,
    detector,
    predictions,
    small_description,
    trained_looking,
    write_checkpoint,
    write_yaml,
    yolov5_description,
)
from yolo_accel.errors import UserError
from yolo_accel.models.catalogue import NAMED, read_weights
from yolo_accel.models.graph import Detector


class Calls:
    """Whoever unpickles this calls the function."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_a_checkpoint_brings_its_refitted_anchors_names_and_size(tmp_path):
    anchors = [[[side * factor, side] for factor in (1, 2, 3)] for side in (8, 32, 64)]
    model = trained_looking(Detector(NAMED["yolov5n"].with_head_options(anchors=anchors), CLASSES))
    extras = {"best_fitness": np.array([0.3]), "opt": {"imgsz": 416, "project": Path("runs")}}
    weights = read_weights(write_checkpoint(tmp_path / "best.pt", model, yolov5_description(), **extras))
    description = weights.description
    assert (description.architecture.name, description.classes, description.imgsz) == ("yolov5n", CLASSES, 416)
    assert [origin.licence for origin in description.origins] == ["agpl-3.0"]
    assert all(map(torch.equal, predictions(weights.model()), predictions(model)))


def test_the_averaged_weights_are_preferred(tmp_path):
    averaged, raw = detector("yolov5n"), torch.nn.Linear(2, 2)
    path = write_checkpoint(tmp_path / "last.pt", averaged, yolov5_description(), under="ema", model=raw)
    assert all(map(torch.equal, predictions(read_weights(path).model()), predictions(averaged)))


def test_a_dual_heads_main_half_is_imported(tmp_path):
    rows = [[-1, 1, "Conv", [16, 3, 2]], [-1, 1, "AConv", [16]], [-1, 1, "RepNCSPELAN4", [16, 16, 8, 2]]]
    description = small_description(rows, [1, 2], ("DualDDetect", ["nc"]), activation="nn.ReLU()")
    model = detector(write_yaml(tmp_path / "mine.yaml", description))
    del description["activation"]  # older releases did not record it
    path = write_checkpoint(tmp_path / "mine.pt", model, description, {"boxes": "cv4", "classes": "cv5"})
    assert all(map(torch.equal, predictions(read_weights(path).model()), predictions(model)))


@pytest.mark.parametrize("beside_a_model", [False, True])
def test_a_pickle_that_would_write_a_file_writes_nothing(tmp_path, beside_a_model):
    proof, path, model = str(tmp_path / "ran"), tmp_path / "bad.pt", detector("yolov5n")
    for payload in (
        Calls(open, proof, "w"),
        Calls(exec, f"open({proof!r}, 'w')"),
        Calls(os.system, f"touch {proof}"),
        Calls(subprocess.call, ["touch", proof]),
        Calls(torch.save, 1, proof),
    ):
        torch.save({"model": payload}, path)
        torch.load(path, weights_only=False)
        Path(proof).unlink()  # so the payload does work
        if beside_a_model:
            write_checkpoint(path, model, yolov5_description(), extra=payload)
        try:
            assert read_weights(path).description.classes == CLASSES
        except UserError as error:
            assert str(path) in error.cause
        assert not Path(proof).exists()


def test_files_that_are_cut_short_or_hold_something_else_are_refused(tmp_path):
    path = write_checkpoint(tmp_path / "best.pt", detector("yolov5n"), yolov5_description())
    whole = path.read_bytes()
    for content in (b"", b"<html>Not found</html>", whole[: len(whole) // 2], whole[:-30]):
        path.write_bytes(content)
        with pytest.raises(UserError, match="cut short"):
            read_weights(path)
    for other in (torch.nn.Linear(2, 2).state_dict(), torch.ones(3), {"model": torch.nn.Linear(2, 2)}, None):
        torch.save(other, path)
        with pytest.raises(UserError, match="not a checkpoint of YOLOv5"):
            read_weights(path)


def test_a_checkpoint_whose_modules_are_not_its_yamls_is_refused(tmp_path):
    path = write_checkpoint(tmp_path / "best.pt", detector("yolov5n"), yolov5_description("C3TR"))
    with pytest.raises(UserError, match="do not fit"):
        read_weights(path)


def test_missing_weights_of_others_are_not_downloaded(tmp_path):
    with pytest.raises(UserError, match=r"(?s)ultralytics/yolov5/releases \(AGPL\).*--model yolov5s --weights none"):
        read_weights(tmp_path / "yolov5s.pt")
