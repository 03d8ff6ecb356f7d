import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_mask

from tests.harness.jobs import CLI, wait_for
from tests.inference.scenes import RED_BOX, SIZE, moving_box, overlap, save, save_turned, save_video, scene
from tests.inference.scenes import shows_the_scene as shows
from yolo_accel.distributed.device import supports


def index_of(out):
    return json.loads(Path(out, "predictions.json").read_text(encoding="utf-8"))


def shows_the_scene(record, scale=1):
    return shows(*([one[key] for one in record["detections"]] for key in ("class_id", "box")), scale)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_folder_gives_pictures_and_json_and_imports_nothing_needless(detector, tmp_path):
    save(tmp_path / "in/a.png"), save(tmp_path / "in/deeper/still/b.jpg", quality=95)
    command = [sys.executable, "-X", "importtime", *CLI[1:], "predict", detector, "in", "--devices", "cpu"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    out = tmp_path / done.stdout.strip()
    assert out == tmp_path / "runs/predict1"
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "torch" in imported
    assert not imported & {"torchvision", "timm", "datasets", "accelerate", "onnxruntime"}

    index = index_of(out)
    assert (index["classes"], index["unreadable"], index["complete"]) == (["red, ripe", "зелёный 緑"], [], True)
    assert [record["drawn"] for record in index["images"]] == ["drawn/a.jpg", "drawn/deeper/still/b.jpg"]
    for record in index["images"]:
        assert shows_the_scene(record)
        change = np.abs(np.asarray(Image.open(out / record["drawn"]), int) - scene()).max(2)
        left, top, right, bottom = map(round, record["detections"][0]["box"])
        assert change[bottom - 1 : bottom + 2, left:right].max(0).mean() > 60  # the box's lower edge
        assert change[top + 20 : bottom - 10, left + 10 : right - 10].mean() < 15


def test_it_finds_just_what_val_scores(command, segmenter, outlines):
    command("val", segmenter, "--save-json", "val.json")
    command("predict", segmenter, outlines / "images/val", "--conf", 0.3, "--precision", "fp32", "--out", "out")
    scored = [one for one in json.loads(Path("val.json").read_text()) if one["score"] > 0.3]
    found = [one for record in index_of("out")["images"] for one in record["detections"]]
    assert len(found) == len(scored) > 30
    for ours, theirs in zip(found, scored, strict=True):
        left, top, width, height = theirs["bbox"]
        assert ours["box"] == pytest.approx([left, top, left + width, top + height], abs=0.01)
        assert (ours["class_id"], ours["score"]) == (theirs["category_id"], pytest.approx(theirs["score"], abs=1e-4))
        assert coco_mask.iou([ours["mask"]], [theirs["segmentation"]], [0]) > 0.99


@pytest.mark.skipif(not supports(torch.device("cpu"), "bf16"), reason="this CPU has no bf16")
@pytest.mark.parametrize("kind", ["segmenter", "anchored"])
def test_ap_holds_in_bf16(command, trained, kind):
    full, half = (
        json.loads(command("val", trained(kind), "--precision", p, "--json").stdout) for p in ("fp32", "bf16")
    )
    assert half["ap"] == pytest.approx(full["ap"], abs=0.015)
    assert half["ap50"] == pytest.approx(full["ap50"], abs=0.015)


def test_photos_as_people_save_them_give_one_result(command, detector, tmp_path):
    folder = save_turned(tmp_path / "in/turned.jpg").parent
    Image.fromarray(scene()).convert("CMYK").save(folder / "print.JPG", quality=95)
    Image.fromarray(scene()).convert("RGBA").save(folder / "alpha.png")
    cv2.imwrite(str(folder / "deep.tiff"), scene()[..., ::-1].astype(np.uint16) * 257)
    save(folder / "misnamed.jpeg", format="WEBP", lossless=True)
    save(folder / "huge.jpg", cv2.resize(scene(), None, fx=25, fy=25), quality=95)
    save(tmp_path / "grey.png", scene()[..., 0]), save(tmp_path / "sliver.png", scene()[:1])
    command("predict", detector, "in", "grey.png", "sliver.png", "--out", "out")
    *photos, grey, sliver = records = index_of("out")["images"]
    assert [shows_the_scene(record, record["width"] / SIZE[0]) for record in photos] == [True] * 6
    assert [(grey["width"], grey["height"]), sliver["height"]] == [SIZE, 1]
    assert all(Image.open(f"out/{r['drawn']}").size == (r["width"], r["height"]) for r in records)


def test_inputs_that_share_a_name_all_survive(command, detector, tmp_path):
    names = [
        "a/x.jpg",
        "a/x.png",
        "a/X.jpg",
        "a/x.png.jpg",
        "b/x.jpg",
        "b/[1] 猫 $x.png",
        os.fsdecode(b"b/caf\xe9.png"),
    ]
    for extra, name in enumerate(names):
        save(tmp_path / name, np.pad(scene(), ((0, extra), (0, 0), (0, 0))))
    command("predict", detector, "a", "b/x.jpg", "b/[1] 猫 $x.png", "b/*.png", "a/x.jpg", "--labels", "--out", "out")
    records = index_of("out")["images"]
    assert sorted(record["path"] for record in records) == sorted(names)
    for record in records:
        assert Image.open(f"out/{record['drawn']}").height == SIZE[1] + names.index(record["path"])
    assert len({record["labels"].casefold() for record in records}) == len(names)


def test_unreadable_files_are_named_and_the_rest_go_on(command, detector, tmp_path):
    whole = save(tmp_path / "in/whole.jpg").read_bytes()
    for name, content in {"cut.jpg": whole[:900], "empty.png": b"", "phone.heic": b"ftyp", "no.mp4": b"text"}.items():
        (tmp_path / "in" / name).write_bytes(content)
    for name in ("._whole.jpg", "notes.txt"):
        (tmp_path / "in" / name).write_text("not a picture")
    (tmp_path / "in/loop").symlink_to(".")
    said = command("predict", detector, "in", "--out", "out").stderr.splitlines()
    index, bad = index_of("out"), ["in/cut.jpg", "in/empty.png", "in/no.mp4", "in/phone.heic"]
    assert [record["path"] for record in index["images"]] == ["in/whole.jpg"]
    assert [entry["path"] for entry in index["unreadable"]] == bad
    assert [line.partition(":")[0] for line in said[:-1]] == [f"Cannot read {name}" for name in bad]
    assert "None of the files" in command("predict", detector, "in/cut.jpg", status=2).stderr


def test_the_input_folder_may_be_the_output_and_nothing_in_it_is_lost(command, detector, tmp_path):
    save(tmp_path / "in/a.jpg"), save(gone := tmp_path / "in/b.jpg")
    (tmp_path / "in/labels").mkdir(), (tmp_path / "in/labels/a.txt").write_text("0 0.5 0.5 0.1 0.1")
    before, predict = contents(tmp_path), ("predict", detector, "in", "--out", "in")
    assert "is not from `predict`" in command(*predict, "--labels", "--overwrite", status=2).stderr
    assert contents(tmp_path) == before
    command(*predict)
    assert before.items() < (first := contents(tmp_path)).items()

    assert "--overwrite" in command(*predict, status=2).stderr
    again = command("predict", detector, "in/drawn", "--out", "in", "--overwrite", status=2)
    assert "would remove the source" in again.stderr
    command("predict", "missing.safetensors", "in", "--out", "in", "--overwrite", status=2)
    assert contents(tmp_path) == first

    gone.unlink(), before.pop(gone)
    command("predict", detector, "in/**/*.jpg", "--out", "in", "--overwrite")
    assert [record["path"] for record in index_of("in")["images"]] == ["in/a.jpg"]
    assert [path.name for path in tmp_path.glob("in/drawn/*.jpg")] == ["a.jpg"]
    assert before.items() < contents(tmp_path).items()


@pytest.mark.parametrize("name", ["labels/a.txt", "labels/b.txt", "drawn/kept/a.jpg"])
def test_overwrite_spares_what_the_user_has_corrected_or_added(command, detector, tmp_path, name):
    save_video(tmp_path / "clip.mp4", 2)
    predict = ("predict", detector, save(tmp_path / "a.png"), "clip.mp4", "--out", "out", "--overwrite")
    command(*predict, "--labels")
    Path("out/drawn/.DS_Store").touch()
    command(*predict, "--labels")
    Path("out", name).parent.mkdir(exist_ok=True), Path("out", name).write_text("0 0.5 0.5 0.1 0.1")
    before = contents(tmp_path)
    assert f"would remove out/{name}" in command(*predict, status=2).stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("model", ["detector", "segmenter"])
def test_labels_read_back_as_the_predictions(command, request, outlines, model):
    """Taken for the truth, they give the model that made them a nearly perfect score."""
    weights = request.getfixturevalue(model)
    images = shutil.copytree(outlines / "images/val", "set/images")
    command("predict", weights, images, "--labels", "--no-draw", "--precision", "fp32", "--out", "set")
    assert not Path("set/drawn").exists()
    names = Path("set/labels/classes.txt").read_text(encoding="utf-8").splitlines()
    Path("set/data.yaml").write_text(json.dumps({"train": "images", "val": "images", "names": names}))
    scores = json.loads(command("val", weights, "--data", "set/data.yaml", "--json").stdout)
    assert scores["images"] == 36
    assert scores["mask_ap" if model == "segmenter" else "ap"] > 0.95


def test_a_video_is_drawn_frame_by_frame_at_its_own_rate(command, segmenter, tmp_path):
    save_video(tmp_path / "first.avi", 3, "MJPG")
    ending = os.fsdecode(b"\xe9.mp4")
    name = save_video(tmp_path / "clip.mp4", 21).rename(tmp_path / f"ролик: 100%d {ending}")
    command("predict", segmenter, "first.avi", name.name, "--labels", "--batch-size", 4, "--out", "out")
    records = index_of("out")["images"]
    assert [record["frame"] for record in records] == [*range(3), *range(21)]
    assert all(overlap(r["detections"][0]["box"], moving_box(r["frame"])) > 0.6 for r in records)
    assert all(Path("out", record["labels"]).read_text().startswith("0 ") for record in records)
    assert cv2.VideoCapture("out/drawn/first.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == 3

    video = cv2.VideoCapture(shutil.copy(f"out/{records[-1]['drawn']}", "drawn.mp4"))
    assert video.get(cv2.CAP_PROP_FPS) == 12
    for frame in range(21):
        left, top, *_ = moving_box(frame)
        blue, _, red = video.read()[1][top + 25 : top + 40, left + 25 : left + 40].mean((0, 1))
        assert blue > 90 and red > 120  # the red square, under a blue mask
    assert not video.read()[0]


def test_a_truncated_video_gives_the_frames_that_it_has_and_is_named(command, detector, tmp_path):
    content = save_video(tmp_path / "cut.avi", 40, "MJPG").read_bytes()
    (tmp_path / "cut.avi").write_bytes(content[: len(content) // 2])
    assert "cut.avi: truncated" in command("predict", detector, "cut.avi", "--out", "out").stderr
    index = index_of("out")
    assert 10 < len(index["images"]) == cv2.VideoCapture("out/drawn/cut.mp4").get(cv2.CAP_PROP_FRAME_COUNT) < 25
    assert [entry["path"] for entry in index["unreadable"]] == ["cut.avi"]


@pytest.mark.parametrize(
    ("classes", "kept"),
    [(["red, ripe"], {0}), (["1"], {1}), (["зелёный 緑, red, ripe"], {0, 1}), (["0", "зелёный 緑"], {0, 1})],
)
def test_classes_are_chosen_by_name_or_number(command, detector, tmp_path, classes, kept):
    command("predict", detector, save(tmp_path / "a.png"), "--out", "out", *(f"--classes={name}" for name in classes))
    assert {one["class_id"] for one in index_of("out")["images"][0]["detections"]} == kept


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["*.bmp"], "Nothing matches *.bmp"),
        (["a.png", "typo.png"], "no file or folder typo.png"),
        (["empty"], "holds no images"),
        (["a.png", "--classes", "red"], "no class `red`"),
        (["a.png", "--conf", "25"], "from 0 to 1"),
        (["a.png", "--imgsz", "70"], "--imgsz 64"),
        (["a.png", "--batch-size", "0"], "at least 1"),
        (["a.png", "--precision", "fp16"], "cannot compute in fp16"),
        (["a.png", "--devices", "cuda:0"], "Give GPU numbers"),
        (["a.png", "--out", "a.png"], "Cannot write a.png"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(command, detector, tmp_path, arguments, words):
    save(tmp_path / "a.png", scene([RED_BOX])), (tmp_path / "empty").mkdir()
    assert words in command("predict", detector, *arguments, status=2).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.png", "empty"]


def test_an_interrupted_prediction_leaves_whole_json(command, start, detector, tmp_path):
    image = save(tmp_path / "in/0.png", cv2.resize(scene(), None, fx=6, fy=6))
    for copy in range(1, 3000):
        os.link(image, image.with_stem(str(copy)))
    job = start(*CLI, "predict", detector, "in", "--batch-size", 1, "--out", "out")
    wait_for(lambda: len(list(tmp_path.glob("out/drawn/*.jpg"))) > 30 or job.process.poll() is not None)
    job.process.send_signal(signal.SIGINT)
    assert "Traceback" not in job.finish(130).output
    index = index_of(tmp_path / "out")
    assert index["complete"] is False
    assert 0 < len(index["images"]) < 3000
    command("predict", detector, image, "--out", "out", "--overwrite")
