import pytest
import torch
import torch.nn.functional as F
from msgspec.structs import replace

from tests.models.files import (
    CLASSES,
    assert_same_predictions,
    detector,
    predictions,
    small_description,
    write_yaml,
    yolov5_description,
)
from yolo_accel.errors import UserError
from yolo_accel.models import blocks
from yolo_accel.models.catalogue import NAMED, find_architecture
from yolo_accel.models.graph import Detector, folded

DOWN = [-1, 1, "Conv", [16, 3, 2]]


def built(tmp_path, description):
    return Detector(find_architecture(str(write_yaml(tmp_path / "mine.yaml", description))), CLASSES)


def test_a_yaml_of_yolov5n_is_the_built_in_model_with_the_datas_classes(tmp_path):
    model = built(tmp_path, yolov5_description(classes=1))
    assert replace(model.architecture, name="yolov5n") == Detector(NAMED["yolov5n"], CLASSES).architecture
    assert predictions(model)[1].shape[-1] == len(CLASSES)


def test_a_bom_and_crlf_change_nothing(tmp_path):
    path = write_yaml(tmp_path / "mine.yaml", yolov5_description())
    clean = find_architecture(str(path))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert find_architecture(str(path)) == clean


def test_older_layers_a_transformer_and_outputs_from_p2_to_p6(tmp_path):
    rows = [
        [-1, 1, "Focus", [16, 3]],
        *(DOWN, [-1, 2, "BottleneckCSP", [16]]),
        *(DOWN, [-1, 2, "Bottleneck", [16]]),
        *([-1, 1, "nn.MaxPool2d", [2, 2, 0]], [-1, 1, "SPP", [16, [3, 5, 7]]]),
        *(DOWN, [-1, 2, "C3TR", [16]]),
        *(DOWN, [-1, 1, "nn.ZeroPad2d", [[0, 1, 0, 1]]], [-1, 1, "nn.MaxPool2d", [2, 1]]),
    ]
    model = detector(write_yaml(tmp_path / "mine.yaml", small_description(rows, [2, 4, 6, 8, 11])))
    assert (model.head.strides, model.stride) == ([4, 8, 16, 32, 64], 64)
    assert len(model.layers[4]) == len(model.layers[8].m.tr) == 2
    assert_same_predictions(predictions(folded(model)), predictions(model))


def test_a_transformer_under_the_anchor_head_takes_no_images_and_bf16(tmp_path):
    """With shared BatchNorm, a rank that has no image still goes forward and back."""
    model = built(tmp_path, yolov5_description("C3TR"))
    for count in (0, 2):
        model.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            levels = model(torch.rand(count, 3, 64, 64))
        sum(level.logits.sum() for level in levels).backward()
        assert {level.logits.dtype for level in levels} == {torch.float32}
        assert all(parameter.grad.isfinite().all() for parameter in model.head.parameters())


def test_the_stride_is_the_bodys_where_that_is_coarser_than_the_heads(tmp_path):
    model = built(tmp_path, small_description([*[DOWN] * 4, [-1, 1, "nn.Upsample", [None, 2, "nearest"]]], [4]))
    assert (model.head.strides, model.stride) == ([8], 16)


def test_the_auxiliary_half_of_a_dual_head_is_left_out(tmp_path):
    rows = [
        [-1, 1, "Silence", []],
        *(DOWN, [-1, 1, "RepNCSPELAN4", [16, 16, 8, 1]], [-1, 1, "ADown", [16]], [-1, 1, "SPPELAN", [16, 8]]),
        *([4, 1, "CBLinear", [[8, 16]]], [0, 1, "Conv", [16, 3, 2]], [[5, -1], 1, "CBFuse", [[1]]]),
    ]
    main = built(tmp_path, small_description(rows, [7, 4], ("DualDDetect", ["nc"])))
    assert {name.split(".")[0] for name in main.layers.state_dict()} == {"1", "2", "3", "4"}
    assert built(tmp_path, small_description(rows, [7, 4], ("DDetect", ["nc"]))).head.strides == [2, 4]


def test_anchors_go_to_the_levels_by_size(tmp_path):
    model = built(tmp_path, small_description([DOWN] * 3, [2, 1], anchors=[[4, 5], [40, 50]]))
    assert model.head.options["anchors"] == [[[40, 50]], [[4, 5]]]


def test_the_activation_is_looked_up(tmp_path):
    model = built(tmp_path, yolov5_description() | {"activation": "nn.LeakyReLU(0.1)"})
    assert {type(module.act) for module in model.modules() if hasattr(module, "act")} == {torch.nn.LeakyReLU}


@pytest.mark.parametrize("windows", [(5, 9, 13), (3, 5, 7), (13, 9, 5), (5, 5)])
def test_pooling_in_steps_equals_pooling_each_window(windows):
    block, x = blocks.SPP(8, 8, windows=windows).eval(), torch.randn(1, 8, 20, 20)
    narrow = block.cv1(x)
    pooled = [F.max_pool2d(narrow, window, 1, window // 2) for window in windows]
    assert torch.equal(block(x), block.cv2(torch.cat([narrow, *pooled], 1)))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([-1, 1, "GhostConv", [16]], "Unknown layer GhostConv in row 1 of .*mine.yaml"),
        ([-1, 1, "Conv"], "Cannot read row 1"),
        ([-1, 1, "Conv", ["8 * 2"]], "Cannot read Conv in row 1"),
        ([-1, 1, "C3", [16, True, 2, 0.25]], "Cannot read C3 in row 1"),
        ([-1, 1, "nn.Upsample", ["None", 2, "bilinear"]], "bilinear"),
        ([-1, 10**9, "C3", [16]], "<= 64"),
        ([5, 1, "Conv", [16]], "Layer 1 of mine.yaml reads from 5"),
        ([[-1, -2], 1, "Concat", [1]], r"Layer 1 \(Concat\) of mine.yaml cannot be built"),
        ([-1, 1, "Conv", [65536, 63]], "limit of 500,000,000 parameters"),
        ([-1, 1, "nn.Upsample", ["None", 64]], "twice as wide"),
        ([-1, 1, "Conv", [16, 3, 1, 0]], "does not divide"),
    ],
)
def test_a_bad_row_is_refused_by_name_and_number(tmp_path, row, message):
    with pytest.raises(UserError, match=message):
        built(tmp_path, small_description([DOWN, row], [1]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "does not describe"),
        ("names: [cat]", "missing required field `backbone`"),
        ("backbone: [", "Cannot read"),
        ("[" * 5000, "Cannot read"),
        ("#" * 2**21, "past the limit"),
    ],
    ids=["empty", "data", "broken", "deep", "large"],
)
def test_a_file_that_is_no_model_is_refused(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        find_architecture(str(tmp_path / "mine.yaml"))


def test_nothing_in_a_model_file_is_evaluated(tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    for description in (
        small_description([[-1, 1, code, [16]]], [0]),
        small_description([[-1, 1, "Conv", [code]]], [0]),
        small_description([DOWN], [0], ("Detect", ["nc", code])),
        small_description([DOWN], [0], activation=code),
    ):
        with pytest.raises(UserError):
            built(tmp_path, description)
    (tmp_path / "mine.yaml").write_text(f"backbone: !!python/object/apply:open [{tmp_path / 'ran'}, w]")
    with pytest.raises(UserError):
        find_architecture(str(tmp_path / "mine.yaml"))
    assert not (tmp_path / "ran").exists()
