"""Runs of every released format stay usable, and what a newer release has written is refused."""

import json
import re
import shutil
from pathlib import Path

import onnx
import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from tests.harness.jobs import CLI, ROOT, metrics_of, status_of
from yolo_accel.formats import FORMAT_VERSION

KEPT = Path(__file__).parent
NEWER = {"format_version": FORMAT_VERSION + 1, "state": ["of", "another", "shape"]}
REFUSAL = f"has format version {FORMAT_VERSION + 1}, and this yolo-accel reads up to {FORMAT_VERSION}.\nUpgrade"
WEIGHTS = "run/weights/best.safetensors"


@pytest.fixture(params=range(1, FORMAT_VERSION + 1), ids="version {}".format)
def kept(request, tmp_path):
    """Copies that version's `run` and `data` into the working folder."""
    shutil.copytree(KEPT / f"version-{request.param}", tmp_path, dirs_exist_ok=True)


@pytest.fixture
def present(tmp_path):
    shutil.copytree(KEPT / f"version-{FORMAT_VERSION}", tmp_path, dirs_exist_ok=True)


@pytest.fixture
def newer_weights(present, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)  # in case `push` does not refuse
    save_file(load_file(tmp_path / WEIGHTS), tmp_path / "newer", {"yolo_accel": json.dumps(NEWER)})
    (tmp_path / "newer").replace(tmp_path / WEIGHTS)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_kept_run_opens_and_scores_what_it_did_when_it_was_made(kept, command, run):
    best = max(line.get("ap", 0) for line in metrics_of(run))
    assert best > 0.3
    assert "interrupted" in command("status", run).stdout
    scores = json.loads(command("val", run, "--data", "data", "--json").stdout)
    assert scores["ap"] == pytest.approx(best, abs=0.01)  # another CPU rounds differently
    command("report", run)
    assert all(words in (run / "report.html").read_text() for words in (f"{best:.3f}", "data:image/jpeg"))


def test_a_kept_run_resumes_from_the_middle_of_its_epoch(kept, start, run):
    before, step = metrics_of(run), status_of(run)["step"]
    assert step > before[-1]["step"]
    assert f"from step {step}," in start(*CLI, "resume", run, "--data", "data").finish().output
    after, status = metrics_of(run), status_of(run)
    assert (status["state"], status["incidents"], len(after)) == ("finished", [], status["epochs"])
    assert after[: len(before)] == before
    assert after[-1]["ap"] > 0.8 * max(line.get("ap", 0) for line in before)


def test_the_formats_page_names_every_file_and_key_of_a_run(present, run):
    (checkpoint,) = (run / "checkpoints").iterdir()
    with safe_open(run.parent / WEIGHTS, "pt") as file:
        documents = [file.metadata()["yolo_accel"], *(path.read_text() for path in checkpoint.glob("[ms]*.json"))]
    names = {path.name for path in [*run.iterdir(), *checkpoint.iterdir()]}
    names = names.union(status_of(run), *metrics_of(run), *map(json.loads, documents))
    assert names - set(re.findall(r"`([\w.-]+)[`/]", (ROOT / "docs/formats.md").read_text())) == set()


@pytest.mark.parametrize(
    "line",
    [
        *("status run", "report run", "profile run", "resume run --data data", "train --out run --resume"),
        *("val run --data data", "predict run data/images", "export run", "push run someone/shapes"),
    ],
)
def test_a_newer_run_is_refused_and_left_as_it_is(newer_weights, command, run, line):
    (run / "status.json").write_text(json.dumps(NEWER))
    (run / "config.yaml").write_text("an_option_to_come: 1\n")
    before = contents(run)
    assert REFUSAL in command(*line.split(), status=2).stderr
    assert contents(run) == before


def test_a_newer_checkpoint_is_refused_and_not_passed_over_as_damaged(present, command, start, run):
    (checkpoint,) = (run / "checkpoints").iterdir()
    newer = shutil.copytree(checkpoint, run / "checkpoints/step-00000999")
    (newer / "manifest.json").write_text(json.dumps(NEWER))
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("/elsewhere", str(run.parent)))
    before = contents(run / "checkpoints")
    assert REFUSAL in command("profile", run, status=2).stderr
    assert REFUSAL in start(*CLI, "resume", run).finish(2).output
    assert contents(run / "checkpoints") == before


@pytest.mark.parametrize(
    "line", ["val {} --data data", "predict {} data/images", "export {}", "push {} someone/shapes"]
)
def test_newer_weights_are_refused(newer_weights, command, line):
    assert REFUSAL in command(*line.format(WEIGHTS).split(), status=2).stderr


@pytest.mark.slow
def test_newer_weights_start_no_run(newer_weights, start):
    assert REFUSAL in start(*CLI, "train", "--data", "data", "--weights", WEIGHTS).finish(2).output


@pytest.mark.parametrize("line", ["val newer.onnx --data data", "predict newer.onnx data/images"])
def test_a_newer_export_is_refused(present, command, line):
    graph = '<ir_version: 8, opset_import: ["" : 18]> same (float[1] images) => (float[1] out) {out = Identity(images)}'
    model = onnx.parser.parse_model(graph)
    onnx.helper.set_model_props(model, {"yolo_accel": json.dumps(NEWER)})
    onnx.save(model, "newer.onnx")
    assert REFUSAL in command(*line.split(), status=2).stderr
