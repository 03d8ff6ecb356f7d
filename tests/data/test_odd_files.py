"""Files as editors save them, files that are broken at random, and files past the limits."""

import json
import re
import struct
import zlib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.data.sets import SET, WRITERS, YAML, coco_document, load, picture, records, refusal, write, write_coco
from yolo_accel.data.load import examine
from yolo_accel.data.options import DataOptions
from yolo_accel.data.report import report
from yolo_accel.errors import UserError

TEXT_FILES = [
    ("yolo", "data.yaml"),
    ("yolo", "train/labels/a.txt"),
    ("darknet", "data/obj.data"),
    ("darknet", "data/obj.names"),
    ("darknet", "data/train.txt"),
    ("coco", "annotations/instances_train2017.json"),
    ("voc", "Annotations/a.xml"),
    ("voc", "ImageSets/Main/train.txt"),
    ("imagefolder", "train/metadata.jsonl"),
]
RESAVED = {
    "Notepad": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "no final newline": str.rstrip,
    "blank lines and trailing spaces": lambda text: "\n" + text.replace("\n", "  \n\n"),
    "tabs": lambda text: re.sub(r"(?<=[\d=]) ", "\t", text),
}


@pytest.mark.parametrize(("format", "file"), TEXT_FILES)
def test_a_file_saved_again_gives_the_same_data_or_is_named(tmp_path, format, file):
    clean, text = load(WRITERS[format](tmp_path)), (tmp_path / file).read_text()
    for name, resave in RESAVED.items():
        write(tmp_path / file, resave(text))
        assert load(tmp_path).fingerprint == clean.fingerprint, name
    for content in (text.encode("utf-16"), text.encode("utf-16-le"), f"{text}é".encode("cp1252")):
        write(tmp_path / file, content)
        assert f"{file}: not UTF-8 text" in refusal(tmp_path)


@pytest.mark.parametrize(
    "rows",
    [
        "0\t0.175\t0.175\t0.25\t0.25\t\r\n1\t0.775\t0.7\t0.3\t0.4\t\r\n\t\t\t\r\n",
        "0;0,175;0,175;0,25;0,25\r\n;;;;\r\n1;0,775;0,7;0,3;0,4\r\n",
        '"0","1.75E-01",".175","0.25","0.25"\r"1","0.775","0.7","0.3","0.4"',
    ],
)
def test_labels_saved_by_a_spreadsheet_are_read(tmp_path, rows):
    write(WRITERS["yolo"](tmp_path) / "train/labels/a.txt", rows)
    assert records(load(tmp_path)) == SET


@pytest.mark.parametrize(("format", "file"), [pair for pair in TEXT_FILES if "labels" not in pair[1]])
def test_a_file_that_a_failed_copy_left_empty_is_not_overlooked(tmp_path, format, file):
    write(WRITERS[format](tmp_path) / file, "")
    assert re.search(f"{file}|no readable image|have no name", refusal(tmp_path))


@pytest.fixture
def root(tmp_path, monkeypatch):
    """Deep enough that no random `../` or `~` leads out of the test's own folder."""
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path / "a/b/c/d/e/pets"


def assert_result_or_our_error(root):
    try:
        source, scan = examine(DataOptions(data=str(root)))
    except UserError as error:
        assert error.cause
        return
    assert report(source, scan).usable or scan.summary.findings
    for row in (row for table in scan.tables.values() for row in table.to_pylist()):
        assert all(0 <= category < len(scan.summary.classes) for category in row["objects"]["category"])
        for left, top, width, height in row["objects"]["bbox"]:
            assert 0 <= left < left + width <= row["width"] + 1e-5
            assert 0 <= top < top + height <= row["height"] + 1e-5


seeded = settings(
    max_examples=30, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
TOKENS = [*"\n\r\t ,;:=#&*!?<>[]{}\"'\\/.-e0\0", "", "nan", "inf", "1e999", "9" * 30, "null", "../", "~", "²", "\u2028"]
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.sampled_from(TOKENS),
    lambda inner: (
        st.lists(inner, max_size=6) | st.dictionaries(st.sampled_from(["size", "counts", "0", "bbox"]), inner)
    ),
    max_leaves=8,
)


@pytest.mark.parametrize(("format", "file"), TEXT_FILES)
def test_random_edits_give_a_result_or_our_own_error(root, format, file):
    words = re.findall(r"[\w.]+|\s+|.", (WRITERS[format](root) / file).read_text())

    @seeded
    @given(st.dictionaries(st.integers(0, len(words) - 1), st.sampled_from(TOKENS), min_size=1, max_size=3))
    def check(edits):
        write(root / file, "".join(edits.get(at, word) for at, word in enumerate(words)))
        assert_result_or_our_error(root)

    check()


@pytest.mark.parametrize("format", ["yolo", "coco", "imagefolder"])
def test_values_of_any_type_give_a_result_or_our_own_error(root, format):
    file = WRITERS[format](root) / dict(reversed(TEXT_FILES))[format]
    object_keys = ["bbox", "area", "iscrowd", "segmentation"]

    @settings(seeded, max_examples=2 * seeded.max_examples)
    @given(st.data())
    def check(data):
        if format == "yolo":
            document = {"train": "train", "val": "val", "names": ["cat", "dog"]}
            places = [(document, key) for key in ("train", "val", "test", "names", "nc", "path")]
        elif format == "coco":
            document = coco_document("train")
            places = [(document[part][0], key) for part in document for key in {*document[part][0], "supercategory"}]
            places = sorted(places, key=str) + [(document["annotations"][0], key) for key in object_keys]
        else:
            document = {"file_name": "a.jpg", "objects": {"bbox": [[50, 20, 24, 16]], "categories": ["cat"]}}
            places = [(document, key) for key in ("file_name", "objects", "image", "image_id", "width")]
            places += [(document["objects"], key) for key in (*object_keys, "categories", "masks")]
        holder, key = data.draw(st.sampled_from(places))
        holder[key] = data.draw(VALUES)
        write(file, json.dumps(document))
        assert_result_or_our_error(root)

    check()


def png_that_claims(width, height):
    content = picture("small", format="PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


def crowded_coco(boxes):
    document = coco_document("train")
    return json.dumps(document | {"annotations": document["annotations"][:1] * boxes})


def crowded_metadata():
    return json.dumps({"file_name": "a.jpg", "objects": {"bbox": [[1, 2, 3, 4]] * 20_001, "label": [0] * 20_001}})


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))
ENTITIES = '<!DOCTYPE a [<!ENTITY e0 "x">' + "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 9}">' for n in range(1, 12))
PAST_LIMITS = {
    "aliases": ("yolo", "data.yaml", lambda: ALIASES + YAML, "limit of 400,000 values"),
    "deep yaml": ("yolo", "data.yaml", lambda: YAML + "x: " + "[" * 50 + "]" * 50, "limit of 32"),
    "bottomless yaml": ("yolo", "data.yaml", lambda: YAML + "x: " + "[" * 100_000, " nest"),
    "long yaml": ("yolo", "data.yaml", lambda: YAML + "#" * 2**20, "limit of 1 MiB"),
    "entities": ("voc", "Annotations/a.xml", lambda: f"{ENTITIES}]><annotation>&e11;</annotation>", "entities"),
    "deep json": ("coco", TEXT_FILES[5][1], lambda: '{"images": [], "annotations": ' + "[" * 100_000, "limit"),
    "gigapixels": ("yolo", "train/images/a.jpg", lambda: png_that_claims(60_000, 60_000), "250,000,000 pixels"),
    "a million rows": ("yolo", "train/labels/a.txt", lambda: "0 .5 .5 .1 .1\n" * 10**6, "limit of 20,000 boxes"),
    "many objects": ("coco", TEXT_FILES[5][1], lambda: crowded_coco(20_001), "limit of 20,000 boxes"),
    "many rows": ("yolo", "train/labels/a.txt", lambda: "0 .5 .5 .1 .1\n" * 20_001, "limit of 20,000 boxes"),
    "a long row": ("imagefolder", "train/metadata.jsonl", crowded_metadata, "limit of 20,000 boxes"),
    "deep folders": ("yolo", "train/images/" + "x/" * 40 + "a.jpg", str, "limit of 32 folders"),
}


@pytest.mark.parametrize("case", PAST_LIMITS)
def test_past_a_limit_the_limit_is_named(tmp_path, case):
    format, file, content, limit = PAST_LIMITS[case]
    write(WRITERS[format](tmp_path) / file, content())
    assert limit in refusal(tmp_path)


def test_real_use_is_within_the_limits(tmp_path):
    write(WRITERS["yolo"](tmp_path) / "train/labels/a.txt", "".join(f"0 .5 .5 {n / 5000} .1\n" for n in range(1, 5001)))
    write(tmp_path / "train/images/a.jpg", png_that_claims(12_000, 9_000))
    row = load(tmp_path).splits["train"][0]
    assert (row["width"] * row["height"], len(row["objects"]["bbox"])) == (108_000_000, 5000)


def test_links_that_lead_in_a_circle_are_followed_once(tmp_path):
    (write_coco(tmp_path) / "train2017/again").symlink_to(tmp_path)
    assert records(load(tmp_path)) == SET


def test_a_file_name_that_is_not_utf8_is_named_and_left_out(tmp_path):
    write(WRITERS["yolo"](tmp_path) / "train/images/caf\udce9.jpg", picture("café"))
    data = load(tmp_path)
    assert records(data) == SET
    assert "caf\\udce9.jpg: its name is not UTF-8" in data.notes[-1]
