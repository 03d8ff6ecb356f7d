import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import supervision
import torch
from PIL import Image
from pycocotools import mask as coco_mask
from torchvision.ops import masks_to_boxes
from torchvision.utils import draw_bounding_boxes, draw_segmentation_masks

from tests.inference.scenes import SIZE, moving_box, overlap, save, save_turned, save_video, scene, shows_the_scene
from yolo_accel.errors import UserError
from yolo_accel.evaluation.masks import Mask
from yolo_accel.inference.drawing import draw_objects
from yolo_accel.inference.outlines import outline
from yolo_accel.inference.predictor import load


@pytest.fixture(scope="module")
def model(segmenter):
    return load(segmenter, device="cpu", precision="fp32")


def test_a_path_an_image_an_array_and_a_tensor_give_one_result(model, tmp_path):
    path, pixels = save(tmp_path / "a.png"), scene()
    tensor = torch.from_numpy(pixels).permute(2, 0, 1)
    forms = [str(path), Image.open(path), Image.open(path).convert("RGBA"), pixels, pixels / 255]
    forms += [pixels.astype(np.uint16) * 257, np.asfortranarray(pixels), tensor, torch.stack([tensor / 255] * 2)]
    (expected,), results = model(path), model.predict(forms)
    assert (expected.path, expected.width, expected.height) == (path, *SIZE)
    assert shows_the_scene(expected.class_ids, expected.boxes)
    assert len(results) == len(forms) + 1
    for result in results:
        assert result.boxes == pytest.approx(expected.boxes, abs=1e-3)
        assert result.names == expected.names
        assert np.abs(result.drawn_pixels().astype(int) - expected.draw()).mean() < 0.1
    assert np.array_equal(pixels, scene())


def test_a_pil_image_is_read_as_its_file_is(model, tmp_path):
    grey = scene().max(2)
    files = [save_turned(tmp_path / "turned.jpg"), save(tmp_path / "grey.png", grey)]
    files.append(save(tmp_path / "deep.png", grey.astype(np.uint16) * 257))
    for opened, read in zip(model(map(Image.open, files), conf=0.01), model(files, conf=0.01), strict=True):
        assert (opened.width, opened.height) == SIZE
        assert opened.scores[0] == pytest.approx(read.scores[0], abs=0.02)


@pytest.mark.parametrize("conf", [0.25, 1])
def test_results_are_taken_by_torchvision_and_supervision(model, conf):
    (result,) = model(scene(), conf=conf)
    assert bool(len(result)) == (conf < 1)
    target, image = result.to_torchvision(), torch.from_numpy(scene()).permute(2, 0, 1)
    assert [target[key].dtype for key in ("boxes", "labels", "masks")] == [torch.float32, torch.int64, torch.bool]
    detections = result.to_supervision()
    assert (list(detections["class_name"]), detections.mask.shape) == (result.names, (len(result), *SIZE[::-1]))
    assert (supervision.MaskAnnotator().annotate(scene(), detections) != scene()).any() == bool(len(result))
    if len(result):
        assert (draw_segmentation_masks(draw_bounding_boxes(image, target["boxes"]), target["masks"]) != image).any()
        assert shows_the_scene(target["labels"], masks_to_boxes(target["masks"]).numpy())
        assert shows_the_scene(detections.class_id, detections.xyxy)
        encoded = coco_mask.encode(np.asfortranarray(result.masks[0], np.uint8))["counts"].decode()
        assert result.to_dict()["detections"][0]["mask"]["counts"] == encoded


def test_a_stream_reads_only_a_little_ahead(segmenter):
    counter, threads = itertools.count(), torch.get_num_threads()
    endless = (scene([moving_box(frame % 40)]) for frame in counter)
    for frame, result in zip(range(30), load(segmenter, batch_size=2).stream(endless), strict=False):
        assert overlap(result.boxes[0], moving_box(frame)) > 0.6
    assert next(counter) < 30 + 2 * 10
    assert ThreadPoolExecutor().submit(torch.get_num_threads).result() == torch.get_num_threads() == threads


def test_results_hold_no_pixels_of_files_and_can_still_draw_them(model, tmp_path):
    video = save_video(tmp_path / "clip.mp4", 6)
    results = model([video, save(tmp_path / "a.png")])
    assert [result.frame for result in results] == [*range(6), None]
    assert len(pickle.dumps(results)) < scene().nbytes
    streamed = list(model.stream(video))
    assert results[4].draw() == streamed[4].draw() != streamed[3].draw()


def test_an_unreadable_file_is_an_error_if_named_and_a_warning_if_found(model, tmp_path):
    save(tmp_path / "good.png"), (tmp_path / "bad.png").write_bytes(b"")
    with pytest.warns(UserWarning, match="bad.png: an empty file"):
        assert [result.path.name for result in model(tmp_path)] == ["good.png"]
    with pytest.raises(UserError, match=r"bad\.png: an empty file"):
        model([tmp_path / "good.png", tmp_path / "bad.png"])


@pytest.mark.parametrize(
    ("source", "words"),
    [(scene() * 1.0, "from 0 to 1"), (np.zeros((9, 9, 7)), "no image"), (np.zeros((0, 9)), "no image"), (None, "None")],
)
def test_what_is_no_image_is_refused(model, source, words):
    with pytest.raises(UserError, match=words):
        model(source)


def test_an_outline_keeps_parts_and_holes():
    pixels = np.zeros((60, 80), bool)
    pixels[5:45, 5:45], pixels[15:30, 15:30], pixels[30:60, 55:80] = True, False, True
    points = outline(Mask([7, 9, 80, 60], np.where(pixels.T, 1, -1).astype("f"), np.eye(2, 3)))
    filled = coco_mask.decode(coco_mask.frPyObjects([points.ravel().tolist()], 69, 87))[9:, 7:, 0]
    assert (filled != pixels).sum() < 10


def test_names_in_other_scripts_are_written_and_not_drawn_as_blanks():
    def drawn(name):
        box, blank = np.array([[5, 40, 90, 90]]), np.zeros((100, 200, 3), np.uint8)
        return draw_objects(blank, box, np.ones(1), np.zeros(1, int), [name], None).tobytes()

    assert len({drawn(name) for name in ["кот", "кит", "γάτα", "class 0", "two\nlines", "long" * 99]}) == 6
    assert drawn("\U000f0123") == drawn("class 0")
