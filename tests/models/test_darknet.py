import struct

import pytest
import torch
import torch.nn.functional as F

from tests.models.files import CLASSES, assert_same_predictions
from yolo_accel.errors import UserError
from yolo_accel.models.catalogue import NAMED, find_architecture, read_weights
from yolo_accel.models.graph import Detector
from yolo_accel.models.transfer import carry_over

CFG = """[net]
width = 64
height=64
# a comment
[convolutional]
batch_normalize=1
filters=4
size=3
stride=2
pad=1
activation=leaky
[maxpool]
size=2
stride=1
[dropout]
probability=.2
[shortcut]
from=-3
activation=linear
[route]
layers = -1, 0
[convolutional]
filters=14
size=1
activation=linear
[yolo]
mask = 2,0
anchors = 10,14,  23,27,  37,58
classes=2
scale_x_y=1.2
"""
SHAPES = [(4,), (4,), (4,), (4,), (4, 3, 3, 3), (14,), (14, 8, 1, 1)]
BACKBONE_BYTES = 20 + 4 * (16 + 108)


def write_pair(folder, header=None):
    torch.manual_seed(0)
    tensors = [torch.rand(shape) - (0 if index == 3 else 0.5) for index, shape in enumerate(SHAPES)]
    (folder / "mine.cfg").write_text(CFG)
    numbers = b"".join(tensor.numpy().tobytes() for tensor in tensors)
    (folder / "mine.weights").write_bytes((header or struct.pack("<3iq", 0, 2, 0, 99)) + numbers)
    return tensors


@pytest.mark.parametrize("header", [None, struct.pack("<4i", 0, 1, 0, 99)], ids=["new", "old"])
def test_weights_give_what_darknets_formulas_give(tmp_path, header):
    shift, scale, mean, variance, kernel, bias, output = write_pair(tmp_path, header)
    images = torch.rand(1, 3, 8, 8)
    first = F.leaky_relu(
        F.batch_norm(F.conv2d(images, kernel, None, 2, 1), mean, variance, scale, shift, eps=1e-6), 0.1
    )
    pooled = F.max_pool2d(F.pad(first, (0, 1, 0, 1), mode="replicate"), 2, 1)
    raw = F.conv2d(torch.cat([pooled + first, first], 1), output, bias)[0]
    boxes, scores = [], []
    for y in range(4):
        for x in range(4):
            for logits, anchor in zip(raw[:, y, x].split(7), ([37, 58], [10, 14]), strict=True):
                centre = (torch.tensor([x, y]) + logits[:2].sigmoid() * 1.2 - 0.1) * 2
                half = logits[2:4].exp() * torch.tensor(anchor) / 2
                boxes.append(torch.cat([centre - half, centre + half]))
                scores.append(logits[4].sigmoid() * logits[5:].sigmoid())

    weights = read_weights(tmp_path / "mine.weights")
    model = weights.model()
    assert (model.classes, weights.description.imgsz) == (["class0", "class1"], 64)
    assert_same_predictions(model.head.decode(model(images)), (torch.stack(boxes)[None], torch.stack(scores)[None]))


def test_a_bom_and_crlf_change_nothing(tmp_path):
    write_pair(tmp_path)
    clean = read_weights(tmp_path / "mine.weights").description.architecture
    (tmp_path / "mine.cfg").write_text(CFG, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "obj.names").write_text("cat\nred panda\n\n", encoding="utf-8-sig", newline="\r\n")
    description = read_weights(tmp_path / "mine.weights").description
    assert (description.architecture, description.classes) == (clean, ["cat", "red panda"])


def test_the_cfg_is_found_where_darknet_keeps_it_or_is_given(tmp_path):
    write_pair(tmp_path)
    for folder in ("backup", "cfg", "data"):
        (tmp_path / folder).mkdir()
    (tmp_path / "data" / "obj.names").write_text("cat\ndog")
    (tmp_path / "data" / "other.names").write_text("one\ntwo\nthree")
    weights = (tmp_path / "mine.weights").rename(tmp_path / "backup" / "mine_final.weights")
    with pytest.raises(UserError, match="does not say what model"):
        read_weights(weights)
    assert read_weights(weights, str(tmp_path / "mine.cfg")).model().stride == 2
    (tmp_path / "mine.cfg").rename(tmp_path / "cfg" / "mine.cfg")
    assert read_weights(weights).model().classes == ["cat", "dog"]


def test_a_backbone_starts_training_and_cannot_predict(tmp_path):
    kernel = write_pair(tmp_path)[4]
    (tmp_path / "mine.conv.1").write_bytes((tmp_path / "mine.weights").read_bytes()[:BACKBONE_BYTES])
    weights = read_weights(tmp_path / "mine.conv.1")
    model = Detector(weights.description.architecture, CLASSES)
    assert carry_over(weights, model)[1] == "Carried over 6 of the model's 8 tensors. New: head.outputs."
    assert torch.equal(model.layers[0].conv.weight, kernel)
    with pytest.raises(UserError, match="only the backbone"):
        weights.model()


def test_weights_named_after_a_built_in_model_need_no_cfg(tmp_path):
    statistics = 2 * (16 + 32 + 64 + 128 + 256 + 512 + 1024 + 256 + 512 + 128 + 256)
    (tmp_path / "yolov3-tiny.weights").write_bytes(
        struct.pack("<3iq", 0, 2, 0, 0) + bytes(4 * (8_852_366 + statistics))
    )
    weights = read_weights(tmp_path / "yolov3-tiny.weights")
    assert (len(weights.model().classes), weights.description.origins[0].licence) == (80, "public domain")


@pytest.mark.parametrize("length", [0, 10, 20, 100, BACKBONE_BYTES + 1, BACKBONE_BYTES + 56, -4, 5000])
def test_a_file_of_another_length_is_refused(tmp_path, length):
    write_pair(tmp_path)
    path = tmp_path / "mine.weights"
    path.write_bytes(path.read_bytes()[:length].ljust(length, b"\0"))
    with pytest.raises(UserError, match="cut short"):
        read_weights(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[dropout]", "[reorg]", r"Unknown layer \[reorg\] on line 15 of .*mine.cfg \(layer 2\)"),
        ("size=3", "size=3\ndilation=2", "line 5 .* unknown field `dilation`"),
        ("filters=4", "filters=2+2", "line 5 .*filters"),
        ("activation=leaky", "activation=selu", "selu"),
        ("mask = 2,0", "mask = 3", "for each number in `mask`"),
        ("filters=14", "filters=14\nbatch_normalize=1", "must follow a 1x1 convolution"),
        ("# a comment", "nonsense", "Line 4"),
        ("[net]", "[route]\nlayers=0\n[net]", r"does not start with \[net\]"),
        (CFG[CFG.index("[yolo]") :], "", r"at least one \[yolo\]"),
    ],
)
def test_a_bad_cfg_is_refused_with_its_line(tmp_path, old, new, message):
    (tmp_path / "mine.cfg").write_text(CFG.replace(old, new))
    with pytest.raises(UserError, match=message):
        find_architecture(str(tmp_path / "mine.cfg"))


@pytest.mark.parametrize("name", ["yolov3", "yolov3-tiny", "yolov3-spp"])
def test_the_built_in_models_are_the_published_cfg_files(assets, name):
    published = find_architecture(str(assets / "reference" / "darknet" / f"{name}.cfg"))
    assert published.name == f"{name}.cfg"
    assert (published.layers, published.head) == (NAMED[name].layers, NAMED[name].head)
