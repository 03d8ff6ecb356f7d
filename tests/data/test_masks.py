"""Masks are read from every form, and follow their pixels through every augmentation."""

import json
from itertools import islice

import cv2
import datasets
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco_mask

from tests.harness import tiny
from yolo_accel.config import Config
from yolo_accel.data.augment import masks as augment_masks
from yolo_accel.data.batches import Batches
from yolo_accel.data.load import load_data
from yolo_accel.data.loader import Loader
from yolo_accel.data.masks import STAMP_SIDE, require_masks
from yolo_accel.data.order import Order
from yolo_accel.data.samples import Samples
from yolo_accel.data.schedule import Schedule
from yolo_accel.errors import UserError
from yolo_accel.objects import grid_over

IMAGES, SIDE = 44, 128  # the first epoch reaches past step 10, so no image is twice in a sample of that step
SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)])
SHAPES = {
    "ring": [np.concatenate([SQUARE, 0.3 + 0.4 * SQUARE[::-1]])],
    "two parts": [SQUARE * (0.35, 1), SQUARE * (0.35, 0.5) + (0.65, 0)],
    "corner": [np.array([(0, 0), (1, 0), (1, 0.4), (0.4, 0.4), (0.4, 1), (0, 1)])],
}
MOVES = {"mosaic": 0.7, "flipud": 0.5, "degrees": 180, "shear": 10, "perspective": 0.0005, "scale": 0.3}


def drawn(parts, width, height):
    return coco_mask.merge(coco_mask.frPyObjects([part.ravel().tolist() for part in parts], height, width))


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """Two objects an image, which overlap. One is in the red channel and one in the blue; green names the image."""
    folder, random = tmp_path_factory.mktemp("shapes"), np.random.default_rng(0)
    images, objects = [], []
    for index in range(IMAGES):
        width, height = [(SIDE, 96), (90, SIDE)][index % 2]
        pixels = np.zeros((height, width, 3), np.uint8)
        pixels[..., 1] = 124 + 3 * index
        for channel in (0, 2):
            size = random.integers(45, 70, 2)
            corner = random.integers(0, (width, height) - size)
            parts = [corner + size * part for part in list(SHAPES.values())[(index + channel) % 3]]
            rle = drawn(parts, width, height)
            pixels[..., channel] = 255 * coco_mask.decode(rle)
            forms = [part.ravel().tolist() for part in parts], rle | {"counts": rle["counts"].decode()}
            shape = {"bbox": [*corner.tolist(), *size.tolist()], "segmentation": forms[index // 2 % 2]}
            objects.append({"image_id": index, "category_id": 2 * index + channel // 2} | shape)
        cv2.imwrite(str(folder / f"{index}.png"), pixels[..., ::-1])
        images.append({"id": index, "file_name": f"{index}.png"})
    categories = [{"id": number, "name": f"class {number}"} for number in range(2 * IMAGES)]
    (folder / "all.json").write_text(json.dumps({"images": images, "annotations": objects, "categories": categories}))
    return Samples(load_data(Config(data=str(folder / "all.json")), hold_out=False).splits["train"], SIDE)


def steps(samples, first, rank=0, ranks=1, workers=0, **options):
    options = {"scale": 0.5} | options
    config = Config(task="segment", imgsz=SIDE, epochs=2, close_mosaic=1, hsv_h=0, hsv_s=0, hsv_v=0, **options)
    schedule = Schedule(config, Order(IMAGES, 4, config.seed), stride=32)
    return map(list, Batches(schedule, Loader(samples, workers), torch.device("cpu"), rank, ranks).starting_at(first))


def showing(image, category):
    """The pixels that show the object."""
    return (image[2 * (category % 2)] > 0.5) & ((image[1] * 255 - 124 - 3 * (category // 2)).abs() < 0.5)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(seed=st.integers(0, 2**32), copy_paste=st.sampled_from([0, 1]))
def test_a_mask_and_its_box_are_what_shows_of_the_object(samples, seed, copy_paste):
    ((images, objects),) = next(steps(samples, 10, seed=seed, copy_paste=copy_paste, **MOVES))
    rows = [column[objects.boxes_xyxy[:, 2] > 0] for column in objects]
    assert len(rows[0])
    for number, category, box, window, mask in zip(*rows, strict=True):
        shown = showing(images[number], category)
        x, y = (points[0].long().clamp(max=SIDE - 1) for points in grid_over(window[None], len(mask)))
        # Away from the outline, where interpolation decides, they agree exactly.
        inside = -F.max_pool2d(-shown[None].float(), 3, 1, 1)[0] > 0
        near = F.max_pool2d((images[number, 2 * (category % 2)] > 0.4)[None].float(), 3, 1, 1)[0] > 0
        assert (mask[inside[y, x]] > 0.5).float().mean().nan_to_num(1) > 0.98
        assert (mask[~near[y, x]] < 0.5).all()
        assert (window[:2] <= box[:2]).all() and (window[2:] >= box[2:]).all()
        left, top, right, bottom = box.round().int().tolist()
        within = near[top:bottom, left:right]
        assert all(edge.any() for edge in (within[:2], within[-2:], within[:, :2], within[:, -2:]))


def test_a_box_is_tight_under_rotation_and_after_pasting(samples):
    errors, pasted = [], 0
    for seed in range(6):
        options = {"seed": seed, "mosaic": 0, "degrees": 180, "translate": 0.3}
        ((plain, _),) = next(steps(samples, 10, **options))
        ((images, objects),) = next(steps(samples, 10, copy_paste=1, **options))
        own = Order(IMAGES, 4, seed).indices(10)
        rows = zip(*(column[objects.boxes_xyxy[:, 2] > 0] for column in objects), strict=True)
        for number, category, box, window, mask in rows:
            shown = showing(images[number], category)
            if category // 2 != own[number]:
                pasted += 1
                assert not showing(plain[number], category).any()
            left, top, width, height = cv2.boundingRect(shown.byte().numpy())
            errors.append((box - torch.tensor([left, top, left + width, top + height])).abs().max())
            area = mask.mean() * (window[2:] - window[:2]).prod()
            assert float(area) == pytest.approx(int(shown.sum()), rel=0.15, abs=40)
    assert pasted >= 15
    assert np.quantile(errors, 0.9) < 2.5


@pytest.mark.parametrize(("ranks", "workers", "micro_batch"), [(2, 1, None), (3, 0, 1), (5, 0, None)])
def test_ranks_workers_chunks_and_the_first_step_change_nothing(samples, monkeypatch, ranks, workers, micro_batch):
    def rows(objects, chosen=True):
        kept = (objects.boxes_xyxy[:, 2] > 0) & chosen
        return torch.cat([objects.boxes_xyxy, objects.windows_xyxy, objects.masks.flatten(1)], 1)[kept].tolist()

    options = {"mixup": 0.4, "copy_paste": 0.6, "degrees": 10}
    whole = list(islice(steps(samples, 6, **options), 2, 6))
    monkeypatch.setattr(augment_masks, "POINTS_AT_ONCE", 2**14)
    for rank in range(ranks):
        shares = islice(steps(samples, 8, rank, ranks, workers, micro_batch=micro_batch, **options), 4)
        for ((images, objects),), parts in zip(whole, shares, strict=True):
            assert torch.equal(torch.cat([part.images for part in parts]), images[rank::ranks])
            own = rows(objects, objects.image % ranks == rank)
            assert sorted(row for part in parts for row in rows(part.objects)) == sorted(own)


@pytest.mark.parametrize("form", ["polygons", "rle", "picture"])
@pytest.mark.parametrize("column", ["masks", "segmentation"])
def test_masks_are_read_from_hugging_face_columns(form, column):
    parts = [(20, 10) + STAMP_SIDE * part for part in SHAPES["ring"]]
    rle = drawn(parts, 140, 120)
    pixels = coco_mask.decode(rle)
    mask = {
        "polygons": [part.ravel().tolist() for part in parts],
        "rle": rle | {"counts": rle["counts"].decode()},
        "picture": datasets.Image().encode_example(Image.fromarray(pixels)),
    }[form]
    objects = {"bbox": [[20, 10, STAMP_SIDE, STAMP_SIDE]], "category": [0], column: [mask]}
    dataset = datasets.Dataset.from_dict({"image": [Image.new("RGB", (140, 120))], "objects": [objects]})
    data = load_data(Config(box_layout="xywh"), dataset=dataset, hold_out=False)
    require_masks(data.splits)
    (stamp,) = Samples(data.splits["train"], 64).stamps(0)
    assert ((stamp > 127) != pixels[10 : 10 + STAMP_SIDE, 20 : 20 + STAMP_SIDE]).mean() < 0.01


def test_data_with_only_boxes_is_refused(tiny_data):
    with pytest.raises(UserError, match="objects have only boxes"):
        require_masks(load_data(Config(data=str(tiny_data))).splits)


def test_data_in_which_some_objects_lack_masks_is_refused_with_their_count_and_examples(tmp_path):
    tiny.write_data(tmp_path, polygons=True)
    (tmp_path / "labels/train/05.txt").write_text("0 0.5 0.5 0.2 0.2\n1 0.3 0.3 0.2 0.2")
    (tmp_path / "labels/val/11.txt").write_text("0 0.5 0.5 0.2 0.2")
    with pytest.raises(UserError, match=r"3 of \d+ have none, such as in 05.png \(train\), 11.png \(val\)"):
        require_masks(load_data(Config(data=str(tmp_path))).splits)
