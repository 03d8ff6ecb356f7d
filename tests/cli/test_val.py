import json
import re
import shutil
import subprocess

import cv2
import pytest

from tests.evaluation.test_scoring import by_pycocotools
from tests.harness import tiny
from tests.harness.jobs import CLI, metrics_of


def val(*arguments):
    return subprocess.run([*CLI, "val", *map(str, arguments), "--devices", "cpu"], capture_output=True, text=True)


def test_a_run_scores_what_training_said_of_its_best_epoch(undisturbed):
    best = max(metrics_of(undisturbed(1)), key=lambda line: line["ap"])
    header, *rows = val(undisturbed(1)).stdout.splitlines()
    assert header.split() == ["class", "objects", "AP", "AP50"]
    assert [row.split()[0] for row in rows] == ["red", "green", "all,"]
    assert rows[-1].split()[-2:] == [f"{best['ap']:.3f}", f"{best['ap50']:.3f}"]


@pytest.fixture
def held_out(train, tmp_path):
    """Trains on `data`, which has one split, and gives the number of images that were held out."""
    data = tiny.write_data(tmp_path / "data", train=20, val=0)
    for kind in ("images", "labels"):
        (data / kind / "val").rmdir()
    (data / "data.yaml").write_text(f"train: images/train\nnames: {tiny.CLASSES}\n")
    return int(re.search(r"(\d+) of 20 images are held out", train("--data", data, "--epochs", 1).finish().output)[1])


def images_scored(model, data):
    return json.loads(val(model, "--data", data, "--json").stdout)["images"]


def test_weights_are_not_scored_on_their_training_images_wherever_both_have_moved(held_out, run, tmp_path):
    moved, weights = shutil.move(tmp_path / "data", tmp_path / "moved"), run / "weights/last.safetensors"
    copy = shutil.copy(weights, tmp_path / "copy.safetensors")
    assert images_scored(weights, moved) == images_scored(copy, moved) == held_out < 20


@pytest.mark.slow
def test_an_export_is_not_scored_on_its_training_images(held_out, command, run, tmp_path):
    command("export", run, "--out", tmp_path / "model.onnx")
    assert images_scored(tmp_path / "model.onnx", tmp_path / "data") == held_out < 20


@pytest.mark.slow
def test_weights_from_other_data_are_scored_on_the_whole_of_one_split(held_out, undisturbed, tmp_path):
    copy = shutil.copy(undisturbed(1) / "weights/last.safetensors", tmp_path / "copy.safetensors")
    assert images_scored(copy, tmp_path / "data") == 20


def test_saved_results_have_the_datas_own_ids_and_pixels(undisturbed, tiny_data, tmp_path):
    """The same images at three times the size, with other ids and the classes in another order."""
    truth = {"images": [], "annotations": [], "categories": [{"id": 4, "name": "green"}, {"id": 90, "name": "red"}]}
    for number, path in enumerate(sorted((tiny_data / "images/val").iterdir()), 1000):
        image = cv2.resize(cv2.imread(str(path)), None, fx=3, fy=3)
        cv2.imwrite(str(tmp_path / path.name), image)
        height, width = image.shape[:2]
        truth["images"].append({"id": number, "file_name": path.name, "width": width, "height": height})
        for row in (tiny_data / "labels/val" / f"{path.stem}.txt").read_text().splitlines():
            category, x, y, w, h = map(float, row.split())
            box = [(x - w / 2) * width, (y - h / 2) * height, w * width, h * height]
            ids = {"id": len(truth["annotations"]) + 1, "image_id": number, "category_id": 4 if category else 90}
            truth["annotations"].append(ids | {"bbox": box, "area": box[2] * box[3], "iscrowd": 0})
    labels, saved = tmp_path / "labels.json", tmp_path / "out/results.json"
    labels.write_text(json.dumps(truth))

    scores = json.loads(val(undisturbed(1), "--data", labels, "--json", "--save-json", saved).stdout)
    assert scores["images"] == 21
    assert scores["ap50"] == pytest.approx(
        max(metrics_of(undisturbed(1)), key=lambda line: line["ap"])["ap50"], abs=0.1
    )
    assert scores["ap50"] > 0.2
    assert scores["ap"] == pytest.approx(by_pycocotools(truth, json.loads(saved.read_text())).stats[0], abs=1e-6)

    refused = val(undisturbed(1), "--data", labels, "--save-json", labels)
    assert (refused.returncode, json.loads(labels.read_text())["images"]) == (2, truth["images"])
