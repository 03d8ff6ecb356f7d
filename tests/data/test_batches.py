"""Augmented batches: boxes follow their pixels, and only the seed and the step decide what is seen."""

import colorsys

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from yolo_accel.config import Config
from yolo_accel.data.augment.pixels import GREY, Scenes, drawn_by_opencv, drawn_by_torch
from yolo_accel.data.batches import Batches
from yolo_accel.data.load import load_data
from yolo_accel.data.loader import Loader
from yolo_accel.data.order import Order
from yolo_accel.data.samples import Samples
from yolo_accel.data.schedule import Schedule
from yolo_accel.defaults import FULL_AUGMENTATION

IMAGES, SIDE = 54, 128
# Each image is black, with one rectangle whose colour says which image it is.
COLOURS = np.array([(r, g, b) for r in (160, 200, 240) for g in (0, 40, 80) for b in (0, 40, 80, 160, 200, 240)])
STILL = {"mosaic": 0, "scale": 0, "translate": 0, "fliplr": 0, "hsv_h": 0, "hsv_s": 0, "hsv_v": 0}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("rectangles"), np.random.default_rng(0)
    for index, colour in enumerate(COLOURS):
        size = np.array([(SIDE, 96), (80, SIDE), (SIDE, SIDE)][index % 3])
        extent = random.integers(24, 60, 2)
        left, top = corner = random.integers(0, size - extent)
        image = np.zeros((size[1], size[0], 3), np.uint8)
        image[top : top + extent[1], left : left + extent[0]] = colour[::-1]
        cv2.imwrite(str(folder / f"{index:02}.png"), image)
        (folder / f"{index:02}.txt").write_text(
            " ".join(map(str, [index, *(corner + extent / 2) / size, *extent / size]))
        )
    (folder / "classes.txt").write_text("\n".join(f"class {index}" for index in range(IMAGES)))
    return Samples(load_data(Config(data=str(folder)), hold_out=False).splits["train"], SIDE)


def steps(samples, first=0, rank=0, ranks=1, workers=0, batch_size=4, **options):
    config = Config(imgsz=SIDE, **{"epochs": 3, "close_mosaic": 1} | FULL_AUGMENTATION | options)
    schedule = Schedule(config, Order(IMAGES, batch_size, config.seed), stride=32)
    return map(list, Batches(schedule, Loader(samples, workers), torch.device("cpu"), rank, ranks).starting_at(first))


def extent_of(image, index):
    """The box around the pixels of that image's rectangle, if any show."""
    mask = (image.permute(1, 2, 0) * 255 - torch.tensor(COLOURS[index])).abs().amax(-1) < 0.5
    # A lone pixel may be a blend of two other colours.
    mask = cv2.morphologyEx(mask.byte().numpy(), cv2.MORPH_OPEN, np.ones((3, 3)))
    left, top, width, height = cv2.boundingRect(mask)
    return (np.array([left, top, left + width, top + height]), mask.sum()) if width else (None, 0)


MOVES = {"mosaic": 0.7, "scale": 0.5, "translate": 0.2, "fliplr": 0.5, "flipud": 0.5}


@settings(derandomize=True, deadline=None, max_examples=20)
@given(seed=st.integers(0, 2**32), step=st.integers(8, 12), multi_scale=st.booleans())
def test_a_box_is_the_visible_part_of_its_rectangle(samples, seed, step, multi_scale):
    ((images, objects),) = next(steps(samples, step, seed=seed, multi_scale=multi_scale, **STILL | MOVES))
    for number, image in enumerate(images):
        own = objects.real & (objects.image == number)
        boxes = dict(zip(objects.classes[own].tolist(), objects.boxes_xyxy[own].numpy(), strict=True))
        for index in range(IMAGES):
            extent, pixels = extent_of(image, index)
            if index in boxes and (boxes[index][2:] - boxes[index][:2]).min() > 6:
                assert np.abs(extent - boxes[index]).max() < 2
            if pixels > 0.1 * (60 * 1.5 * len(image[0]) / SIDE) ** 2:
                assert index in boxes


@settings(derandomize=True, deadline=None, max_examples=20)
@given(seed=st.integers(0, 2**32))
def test_under_rotation_shear_and_perspective_a_box_fits_its_pixels(samples, seed):
    warps = {"degrees": 180, "shear": 15, "perspective": 0.0005}
    ((images, objects),) = next(steps(samples, 10, seed=seed, **STILL | MOVES | warps))
    for number, index, box in zip(*(column[objects.real].numpy() for column in objects), strict=True):
        extent, _ = extent_of(images[number], index)
        if extent is not None:
            assert (extent[:2] > box[:2] - 1).all() and (extent[2:] < box[2:] + 1).all()
        if box.min() > 0 and box.max() < SIDE:
            assert np.abs(extent - box).max() < 7  # a sharp corner is blended away


def test_with_no_augmentation_an_image_is_shown_as_it_is(samples):
    ((images, objects),) = next(steps(samples, **STILL))
    for image, index in zip(images, objects.classes[objects.real].tolist(), strict=True):
        pixels = samples.pixels(index)
        top, left = (SIDE - np.array(pixels.shape[:2])) // 2
        expected = np.full((SIDE, SIDE, 3), 114)
        expected[top : SIDE - top, left : SIDE - left] = pixels
        assert np.abs(image.permute(1, 2, 0).numpy() * 255 - expected).max() < 0.1


def test_mixup_blends_two_samples_and_keeps_the_boxes_of_both(samples):
    ((plain, own),) = next(steps(samples, 9, **STILL))
    ((mixed, both),) = next(steps(samples, 9, **STILL | {"mixup": 1}))
    assert both.image[both.real].bincount().tolist() == [2] * 4
    assert torch.equal(both.boxes_xyxy[:4], own.boxes_xyxy[:4])
    for number, index, box in zip(*(column[4:8] for column in both), strict=True):
        x, y = ((box[:2] + box[2:]) / 2).long()
        ends = torch.stack([plain[number, :, y, x] * 255, torch.tensor(COLOURS[index]).float()])
        assert (mixed[number, :, y, x] * 255 - ends.mean(0)).abs().max() <= 0.25 * ends.diff(dim=0).abs().max() + 0.1


def test_mosaic_and_mixup_close_near_the_end(samples):
    most_objects = [
        int(batch.objects.image[batch.objects.real].bincount().max()) for (batch,) in steps(samples, mixup=0.5)
    ]
    assert (max(most_objects[14:28]) > 2, max(most_objects[28:])) == (True, 1)


@pytest.mark.parametrize(("ranks", "workers", "micro_batch"), [(1, 2, None), (2, 0, None), (3, 1, 1), (5, 0, None)])
def test_ranks_workers_micro_batches_and_the_first_step_change_nothing(samples, ranks, workers, micro_batch):
    options = {"mixup": 0.5, "degrees": 10}
    whole = list(steps(samples, **options))[11:]
    for rank in range(ranks):
        shares = steps(samples, 11, rank, ranks, workers, micro_batch=micro_batch, **options)
        for ((images, objects),), parts in zip(whole, shares, strict=True):
            assert torch.equal(torch.cat([part.images for part in parts]), images[rank::ranks])
            own = objects.boxes_xyxy[objects.real & (objects.image % ranks == rank)]
            assert sorted(
                box for part in parts for box in part.objects.boxes_xyxy[part.objects.real].tolist()
            ) == sorted(own.tolist())


def on_cpu_and_gpu(hsv):
    """Six scenes of smooth tiles, as each would draw them, from 0 to 255."""
    random = np.random.default_rng(0)
    store = np.stack([cv2.resize(x, (48, 48)) for x in random.integers(0, 256, (24, 12, 12, 3), "u1")])
    spread = [[0.5, 0.5, 20], [0.5, 0.5, 20], [0.003, 0.003, 0]]
    to_plane = random.uniform(-1, 1, (6, 3, 3)) * spread + [[1, 0, -32], [0, 1, -32], [0, 0, 1]]
    to_plane[:3, 2, :2] = 0  # half have no perspective
    scenes = Scenes(np.arange(24).reshape(6, 4), np.full((6, 4, 2), 48), to_plane, np.broadcast_to(hsv, (6, 3)).copy())
    return (255 * draw(torch.from_numpy(store), scenes, 64) for draw in (drawn_by_opencv, drawn_by_torch))


def test_a_gpus_warp_is_the_cpus():
    on_cpu, on_gpu = on_cpu_and_gpu([0.0, 1, 1])
    assert 0.01 < (on_cpu.round() == GREY).all(1).float().mean() < 0.5  # some of it lies beyond the plane
    assert (on_cpu - on_gpu).abs().max() < 4  # OpenCV 4 rounds positions to a 32nd of a pixel, and colours to bytes
    assert (on_cpu - on_gpu).abs().mean() < 0.5


def test_a_gpus_colours_are_the_cpus_where_they_saturate():
    on_cpu, on_gpu = on_cpu_and_gpu(np.random.default_rng(0).uniform([-0.1, 0.3, 0.6], [0.1, 1.7, 1.4], (6, 3)))
    assert (on_cpu.min(), on_cpu.max()) == (0, 255)
    assert (on_cpu - on_gpu).abs().mean() < 0.5


@pytest.mark.parametrize(("draw", "rounding"), [(drawn_by_torch, 1e-5), (drawn_by_opencv, 1.01 / 255)])
def test_recolouring_agrees_with_hsv(draw, rounding):
    tile = torch.randint(256, (1, 8, 8, 3), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    hsv = [colorsys.rgb_to_hsv(*colour) for colour in (tile.view(-1, 3) / 255).tolist()]
    for turns, saturation, value in [(0, 0.5, 0.8), (1 / 3, 1, 1), (-1 / 3, 0.7, 0.6)]:
        change = np.array([[turns, saturation, value]])
        got = draw(tile, Scenes(np.zeros((1, 4)), np.full((1, 4, 2), 8), np.eye(3)[None], change), 8)
        expected = [colorsys.hsv_to_rgb((h + turns) % 1, s * saturation, v * value) for h, s, v in hsv]
        assert torch.allclose(got[0].flatten(1).T, torch.tensor(expected), atol=rounding)
