import io
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from tests.harness import tiny
from tests.harness.jobs import CLI, ROOT
from tests.inference.scenes import save, scene, shows_the_scene
from tests.models.files import trained_looking
from tests.models.test_darknet import write_pair
from yolo_accel.cli import main
from yolo_accel.evaluation.network import decoded_outputs
from yolo_accel.evaluation.suppression import suppress_overlaps
from yolo_accel.inference import onnx_graph
from yolo_accel.inference.agreement import Disagreement, compare_outputs
from yolo_accel.inference.metadata import Metadata
from yolo_accel.inference.onnx_network import from_onnx_extra
from yolo_accel.inference.predictor import load
from yolo_accel.models import heads
from yolo_accel.models.blocks import Conv
from yolo_accel.models.catalogue import find_architecture, read_weights
from yolo_accel.models.graph import Architecture, Detector, Layer
from yolo_accel.models.weights import Description, Weights


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")

    def exported(kind, *options):
        path = folder / f"{kind}{''.join(options)}.onnx"
        if not path.exists():
            with pytest.raises(SystemExit) as exit:
                main(["export", str(trained(kind)), "--out", str(path), *options])
            assert not exit.value.code
        return path

    return exported


def batch(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(1))


def run(path, images):
    session = onnxruntime.InferenceSession(path)
    return dict(
        zip([o.name for o in session.get_outputs()], session.run(None, {"images": images.numpy()}), strict=True)
    )


def require_no_paths(content):
    assert [
        word for word in (str(ROOT), sys.prefix, "site-packages", "pytest-of", '.py"') if word.encode() in content
    ] == []


@pytest.mark.parametrize("options", [[], ["--nms"]], ids=["plain", "nms"])
@pytest.mark.parametrize("kind", ["segmenter", "anchored"])
def test_onnx_scores_as_its_source(command, trained, exported, outlines, kind, options):
    models = trained(kind), exported(kind, *options)
    source, ours = (json.loads(command("val", model, "--data", outlines, "--json").stdout) for model in models)
    for key in ["ap", "mask_ap"] if kind == "segmenter" else ["ap"]:
        assert source[key] > 0.3
        assert ours[key] == pytest.approx(source[key], abs=0.002)


def test_onnx_takes_any_batch_and_size_and_describes_itself(exported, segmenter):
    path, source = exported("segmenter"), read_weights(segmenter).model()
    for images in (batch(1, 3, 32, 32), batch(5, 3, 48, 128)):
        outputs = run(path, images)
        assert list(outputs) == ["boxes", "scores", "coefficients", "prototypes"]
        for ours, theirs in zip(outputs.values(), decoded_outputs(source, images), strict=True):
            np.testing.assert_allclose(ours, theirs.detach(), atol=2e-3)
    model = onnx.load(path)
    assert [dim.dim_param or dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim] == [
        *("batch", 3, "height", "width")
    ]
    entries = {entry.key: entry.value for entry in model.metadata_props}
    assert (json.loads(entries["classes"]), entries["imgsz"], entries["task"]) == (tiny.CLASSES, "64", "segment")
    assert json.loads(entries["preprocessing"]).items() > {"channels": "RGB", "pad_value": 114}.items()
    require_no_paths(path.read_bytes())


def test_the_files_own_nms_keeps_what_ours_does(exported):
    picture = torch.from_numpy(scene()[::3, ::3].copy()).permute(2, 0, 1) / 255
    images = torch.stack([picture, picture.flip(1), picture.flip(2)])
    plain, kept = run(exported("segmenter"), images), run(exported("segmenter", "--nms"), images)
    assert [kept[name].shape for name in ("boxes", "scores", "classes")] == [(3, 300, 4), (3, 300), (3, 300)]
    for at, rows in enumerate(suppress_overlaps(*(torch.from_numpy(plain[name]) for name in ("boxes", "scores")))):
        table = np.column_stack([kept[name][at] for name in ("boxes", "scores", "classes", "coefficients")])
        assert 2 <= len(rows) < (plain["scores"][at] > 0.001).sum()
        expected = np.column_stack([rows[:, :6], plain["coefficients"][at, rows[:, 6].astype(int)]])
        np.testing.assert_allclose(table[: len(rows)], expected, atol=1e-5)
        assert not table[len(rows) :].any()


def test_predict_and_load_take_onnx(command, exported, segmenter, tmp_path):
    (ours,), (source,) = load(exported("segmenter", "--nms"))(scene()), load(segmenter, precision="fp32")(scene())
    assert (ours.names, ours.boxes) == (source.names, pytest.approx(source.boxes, abs=0.01))
    assert (ours.masks != source.masks).mean() < 1e-3
    command("predict", exported("anchored"), save(tmp_path / "a.png"), "--out", "out")
    found = json.loads(Path("out/predictions.json").read_text())["images"][0]["detections"]
    assert shows_the_scene([one["class_id"] for one in found], [one["box"] for one in found])


def test_a_static_file_with_its_own_thresholds_says_what_it_cannot_do(command, detector, tmp_path):
    path = command("export", detector, "--static", "--nms", "--conf", 0.2, "--out", "made").stdout.strip()
    assert onnxruntime.InferenceSession(path).get_inputs()[0].shape == [1, 3, 64, 64]
    results = load(path)([scene(), scene()])
    assert [shows_the_scene(result.class_ids, result.boxes) for result in results] == [True, True]
    assert results[0].classes == ["red, ripe", "зелёный 緑"]
    image = save(tmp_path / "a.png")
    assert "scores above 0.2" in command("predict", path, image, "--conf", 0.1).stderr
    assert "64 pixels only" in command("predict", path, image, "--imgsz", 96, status=2).stderr


def test_the_result_is_the_last_thing_that_an_export_prints(start, detector, tmp_path):
    """torch.export loads triton, whose bindings complain at exit of whatever the collector has left."""
    job = start(*CLI, "export", detector, "--out", tmp_path / "model.pt2", "--static").finish()
    assert job.output.splitlines()[-1] == str(tmp_path / "model.pt2")


def test_torch_export_is_written_beside_the_weights_and_needs_only_torch(command, segmenter, tmp_path):
    copy = shutil.copytree(segmenter, tmp_path / "run")
    path = Path(command("export", copy, "--format", "pt2").stdout.strip())
    assert path == copy / "weights/best.pt2"
    images = batch(3, 3, 96, 32)
    torch.save((images, decoded_outputs(read_weights(copy).model(), images)), "expected.pt")
    script = (
        "import json, sys, torch; sys.modules['yolo_accel'] = None; extra = {'yolo_accel': ''};"
        "images, expected = torch.load('expected.pt'); model = torch.export.load(sys.argv[1], extra_files=extra);"
        "torch.testing.assert_close(model.module()(images), expected, atol=2e-3, rtol=0);"
        "print(*json.loads(extra['yolo_accel'])['classes'])"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).split() == tiny.CLASSES
    with zipfile.ZipFile(path) as archive:
        require_no_paths(b"".join(name.encode() + archive.read(name) for name in archive.namelist()))


def test_darknet_weights_export(command, tmp_path):
    write_pair(tmp_path)
    assert command("export", "mine.weights").stdout == "mine.onnx\n"
    images = batch(2, 3, 8, 12)
    boxes, scores = decoded_outputs(read_weights("mine.weights").model(), images)
    np.testing.assert_allclose(run("mine.onnx", images)["boxes"], boxes.detach(), atol=1e-2)
    np.testing.assert_allclose(run("mine.onnx", images)["scores"], scores.detach(), atol=1e-4)


ANCHORED = Layer("Anchor", {"anchors": 1}, [1])


def on_timm(name):
    layers = [Layer("Timm", {"name": name}), Layer("Pick", {"index": 2})]
    return Architecture(f"timm/{name}", layers, ANCHORED)


@pytest.mark.parametrize(
    "architecture",
    [
        on_timm("test_resnet"),
        Architecture(
            "attention", [Layer("Conv", {"channels": 8, "stride": 16}), Layer("C3TR", {"channels": 8})], ANCHORED
        ),
        *(pytest.param(find_architecture(name), marks=pytest.mark.slow) for name in ("yolov9t", "yolov3-tiny")),
    ],
    ids=lambda architecture: architecture.name,
)
def test_other_families_export(command, architecture):
    model = trained_looking(Detector(architecture, tiny.CLASSES))
    Path("m.safetensors").write_bytes(
        Weights(Description(model.architecture, tiny.CLASSES, 96), model.state_dict()).to_bytes()
    )
    command("export", "m.safetensors")
    images = batch(3, 3, 64, 160)
    np.testing.assert_allclose(run("m.onnx", images)["scores"], decoded_outputs(model, images)[1].detach(), atol=1e-3)
    require_no_paths(Path("m.onnx").read_bytes())


def test_a_model_that_traces_at_one_size_only_keeps_a_free_batch(command, detector, monkeypatch):
    grid = heads.cell_grid
    monkeypatch.setattr(heads, "cell_grid", lambda x, stride: grid(torch.zeros(*map(int, x.shape)), stride))
    assert "takes 64 x 64 only" in command("export", detector, "--out", "m.onnx").stderr
    assert onnxruntime.InferenceSession("m.onnx").get_inputs()[0].shape == ["batch", 3, 64, 64]
    assert all(shows_the_scene(result.class_ids, result.boxes) for result in load("m.onnx")([scene()] * 3))


def test_onnx_is_written_without_the_tracer_that_torch_means_to_remove(command, segmenter, exported, monkeypatch):
    images = batch(3, 3, 48, 80)
    expected = run(exported("segmenter"), images)
    monkeypatch.setattr(onnx_graph, "traced", None)
    command("export", segmenter, "--out", "m.onnx")
    for name, output in run("m.onnx", images).items():
        np.testing.assert_allclose(output, expected[name], atol=1e-3)
    require_no_paths(Path("m.onnx").read_bytes())


@pytest.mark.parametrize("form", ["pt2", pytest.param("onnx", marks=pytest.mark.slow)])
def test_an_export_that_differs_from_its_source_is_not_written(command, detector, monkeypatch, form):
    monkeypatch.setattr(Conv, "fold", lambda self: setattr(self, "bn", torch.nn.Identity()))
    assert "differ by" in command("export", detector, "--format", form, "--static", "--out", ".", status=2).stderr
    assert not list(Path().iterdir())


def test_classes_that_are_mixed_up_are_noticed_however_low_the_scores():
    model = tiny.tiny_model().eval()
    for tower in model.head.classes:
        tower[-1].bias.data[:] = torch.tensor([-7.0, -9.0])

    def mixed_up(images):
        boxes, scores = decoded_outputs(model, images)
        assert scores.max() < 0.002
        return boxes, scores.flip(-1)

    with pytest.raises(Disagreement, match="scores differ"):
        compare_outputs(mixed_up, model, Metadata("tiny", "detect", tiny.CLASSES, 64, model.stride, []))


@pytest.mark.parametrize("conf", [0.001, 0.99])
def test_an_nms_that_differs_from_ours_is_not_written(command, trained, monkeypatch, conf):
    export = ("export", trained("anchored"), "--nms", "--static", "--conf", conf, "--out", ".")
    command(*export)
    monkeypatch.setattr(onnx_graph, "_NMS", onnx_graph._NMS.replace("most, iou, conf", "most, conf, conf"))
    assert "NMS agrees on only" in command(*export, status=2).stderr


def test_only_an_earlier_export_is_replaced(command, detector, exported):
    Path("theirs.onnx").write_bytes(b"somebody's model")
    assert "is not from" in command("export", detector, "--out", "theirs.onnx", status=2).stderr
    assert "should end in .onnx" in command("export", detector, "--out", detector, status=2).stderr
    assert Path("theirs.onnx").read_bytes() == b"somebody's model"
    shutil.copy(exported("anchored"), "ours.pt2")
    command("export", detector, "--out", "ours.pt2", "--static")
    assert zipfile.is_zipfile("ours.pt2")


class LeavesAMark:
    def __reduce__(self):
        return open, ("mark", "w")


def test_files_that_are_not_our_onnx_are_refused_and_never_unpickled(command, exported, tmp_path):
    image, model = save(tmp_path / "a.png"), onnx.load(exported("anchored"))
    torch.save(LeavesAMark(), pickled := io.BytesIO())
    del model.metadata_props[:]
    files = {
        "a.pt2": (pickled.getvalue(), "can run code"),
        "pickled.onnx": (pickled.getvalue(), "no ONNX model"),
        "cut.onnx": (exported("anchored").read_bytes()[:3000], "damaged"),
        "foreign.onnx": (model.SerializeToString(), "not exported by yolo-accel"),
    }
    for name, (content, words) in files.items():
        Path(name).write_bytes(content)
        assert words in command("predict", name, image, status=2).stderr
    assert not Path("mark").exists()


def test_onnxruntime_is_imported_with_its_telemetry_off(monkeypatch, tmp_path):
    (tmp_path / "stand_in.py").write_text("import os; IS_OFF = os.environ.get('ORT_DISABLE_TELEMETRY')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    assert from_onnx_extra("stand_in").IS_OFF == "1"


def test_a_missing_extra_names_its_install_command(command, detector, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install onnx" in command("export", detector, status=2).stderr
