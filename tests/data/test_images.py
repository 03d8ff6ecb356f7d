import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.data.sets import SET, counts, encoded, load, picture, records, write, write_yolo
from yolo_accel.data.images import UnreadableImage, decode, measure
from yolo_accel.data.samples import Samples

QUARTERS = Image.fromarray(np.array([[(250, 0, 0), (0, 250, 0)], [(0, 0, 250), (90, 90, 90)]], np.uint8)).resize(
    (64, 32), Image.Resampling.NEAREST
)


def difference(pixels, image):
    assert (pixels.dtype, pixels.shape) == (np.uint8, np.asarray(image).shape)
    return np.abs(pixels.astype(int) - np.asarray(image)).mean()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_size_and_pixels_are_upright(format, orientation):
    stored = QUARTERS.copy()
    stored.getexif()[0x0112] = orientation
    content, upright = encoded(stored, format, exif=stored.getexif()), ImageOps.exif_transpose(stored)
    assert measure(content, "photo") == upright.size
    assert difference(decode(content, "photo"), upright) < 10
    assert difference(decode(content, "photo", 16), upright.reduce(4)) < 20


def test_a_turned_photo_is_scanned_and_trained_on_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    write(write_yolo(tmp_path) / "train/images/a.jpg", picture("a", (40, 80), exif=exif))
    data = load(tmp_path)
    samples = Samples(data.splits["train"], 32)
    assert (records(data), samples.original_size(0), samples.pixels(0).shape) == (SET, (80, 40), (16, 32, 3))


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        *[(mode, "PNG") for mode in ("L", "LA", "P", "RGBA", "1")],
        *[(mode, "JPEG") for mode in ("L", "CMYK")],
        *[(mode, "TIFF") for mode in ("RGB", "RGBA", "CMYK")],
        ("RGBA", "WEBP"),
        ("P", "BMP"),
    ],
)
def test_every_kind_of_image_gives_three_8_bit_channels(mode, format):
    image = QUARTERS.convert(mode)
    assert difference(decode(encoded(image, format), "misnamed.jpg"), image.convert("RGB")) < 10


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
def test_16_bits_are_scaled_down_and_not_clipped(suffix):
    deep = np.asarray(QUARTERS).astype(np.uint16) * 257
    assert difference(decode(cv2.imencode(suffix, deep[..., ::-1])[1].tobytes(), "deep"), QUARTERS) < 1
    grey = decode(cv2.imencode(suffix, deep[..., 0])[1].tobytes(), "deep")
    assert difference(grey, QUARTERS.getchannel(0).convert("RGB")) < 1


def test_a_large_photo_shrinks_to_what_a_full_decode_would_give():
    content = picture("large", (2001, 1203))
    full = cv2.resize(decode(content, "large"), (100, 60), interpolation=cv2.INTER_AREA)
    assert difference(decode(content, "large", 100), full) < 2


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "BMP", "TIFF"])
def test_the_scan_and_the_decoder_agree_on_every_truncation(format):
    def accepts(read, content):
        try:
            return read(content, "cut") is not None
        except UnreadableImage:
            return False

    content = picture("whole", format=format)
    for cut in [content[:end] for end in (*range(0, len(content), len(content) // 25), -1, -2, -13)]:
        assert accepts(measure, cut) == accepts(decode, cut)
    assert not accepts(measure, content[: len(content) * 3 // 4])
    assert accepts(measure, content + b"a trailer, as phones add")


def test_a_jpeg_header_is_read_past_thumbnails_and_never_raises_anything_else():
    thumbnail = picture("small", (8, 8))
    photo = picture("photo", progressive=True, comment=thumbnail)
    assert measure(photo, "photo") == (80, 40)
    random, outcomes = np.random.default_rng(0), set()
    for _ in range(300):
        content = np.frombuffer(picture("photo"), np.uint8).copy()
        content[random.integers(2, 180, 3)] = random.choice([0, 1, 0xC0, 0xE1, 0xFF], 3)
        try:
            outcomes.add(measure(content.tobytes(), "edited") == (80, 40))
        except UnreadableImage:
            outcomes.add("refused")
    assert outcomes == {True, False, "refused"}


def test_truncated_and_empty_images_are_named_and_left_out(tmp_path):
    write(write_yolo(tmp_path) / "train/images/b.jpg", picture("b.jpg")[:-100])
    write(tmp_path / "train/images/c.jpg", b"")
    data = load(tmp_path)
    assert (list(records(data)["train"]), counts(data)) == (["a.jpg"], {"unreadable_image": 2})
    folder = tmp_path / "train/images"
    assert data.summary.findings[0].examples == [
        f"{folder}/b.jpg: truncated or damaged",
        f"{folder}/c.jpg: an empty file",
    ]
