"""`yolo-accel report`, and the page that a run leaves."""

import json
import re
import shutil
import sys

import cv2
import numpy as np
import pytest

from tests.harness import tiny
from tests.harness.jobs import CLI, metrics_of
from tests.report.scenes import text_of
from yolo_accel.report import stored
from yolo_accel.runs.folder import Run

SECTIONS = ("Curves", "Classes", "Confusion", "Predictions", "Augmented batches", "Where the time went", "Incidents")


@pytest.fixture
def copied(undisturbed, tmp_path):
    return lambda name, processes=1: shutil.copytree(undisturbed(processes), tmp_path / name)


@pytest.mark.parametrize("processes", [1, 2])
def test_a_run_leaves_a_whole_page_about_its_best_weights(undisturbed, processes):
    run = undisturbed(processes)
    best, text = max(metrics_of(run), key=lambda line: line["ap"]), text_of(run / "report.html")
    assert all(f"<h2>{section}</h2>" in (run / "report.html").read_text() for section in SECTIONS)
    assert "finished" in text and f"Best AP {best['ap']:.3f} after epoch {best['epoch']}" in text
    assert f"The weights after epoch {best['epoch']}, the best, on 21 validation images" in text
    assert f"From step {tiny.MOSAIC_CLOSES_AT}, with no mosaic" in text
    assert stored.read(Run(run), stored.BEST, stored.Analysis).summary["ap"] == best["ap"]


def test_shapes_lie_on_their_objects(undisturbed):
    """The tiny set's objects are bright, on a dark ground."""
    run = Run(undisturbed(1))
    examples = stored.read(run, stored.BEST, stored.Analysis).examples
    samples = stored.read(run, stored.PLAIN_BATCH, stored.Batch).pictures
    assert (len(examples), len(samples)) == (12, 8)
    for pictures in (examples, samples):
        shares = []
        for picture in pictures:
            pixels = cv2.resize(cv2.imdecode(np.frombuffer(picture.jpeg, np.uint8), cv2.IMREAD_COLOR), picture.size)
            for shape in picture.truth:
                x, y, width, height = shape.box_xywh
                channel = 2 - tiny.CLASSES.index(shape.name)
                shares.append((pixels[y : y + height, x : x + width, channel] > 110).mean())
        assert np.mean(shares) > 0.85


def test_a_moved_run_is_reported_again_without_torch(copied, start):
    run = copied("moved $x$ & run")
    (run / "report.html").unlink()
    output = start(sys.executable, "-X", "importtime", *CLI[1:], "report", run.name).finish().output
    imported = {line.rpartition("|")[2].strip() for line in output.splitlines()}
    assert "jinja2" in imported and not imported & {"torch", "numpy", "cv2", "matplotlib"}
    assert str(run / "report.html") in output
    assert text_of(run / "report.html").startswith("moved $x$ & run")
    assert (run / "report.html").read_text().count("data:image/jpeg") == 28


def test_runs_are_compared_even_if_they_lack_what_others_have(copied, start, tmp_path):
    runs = [copied("one/run"), copied("two/run", 2), copied("bare"), copied("unvalidated"), copied("unstarted")]
    bare, unvalidated, unstarted = map(Run, runs[2:])
    unvalidated.write_metrics(
        [{key: line[key] for key in line.keys() - {"ap", "ap50"}} for line in unvalidated.metrics()]
    )
    shutil.rmtree(bare.report_data)
    (unvalidated.report_data / "best.json").write_text('{"epoch": ')
    (unstarted.path / "metrics.jsonl").unlink()
    shutil.rmtree(unstarted.report_data)
    (unstarted.path / "status.json").write_text(json.dumps({"state": "running"}))

    start(*CLI, "report", *runs).finish()
    text = text_of(tmp_path / "comparison.html")
    for name, run in zip(("one/run", "two/run", "bare"), runs, strict=False):
        assert re.search(rf"{name} finished \S+ {max(line['ap'] for line in metrics_of(run)):.3f}", text)
    assert "processes 1 2 1 1 1" in text and "imgsz" not in text
    assert "AP by class" in text and "unstarted · no epoch has ended" in text

    expected = ["has no results by class", "not validated yet", "was killed at start-up"]
    for run, words in zip(runs[2:], expected, strict=True):
        start(*CLI, "report", run).finish()
        assert words in text_of(run / "report.html")


def test_mistakes_are_named_and_no_file_of_the_users_is_replaced(copied, start, train, run, tmp_path):
    finished = copied("finished")
    assert "There is no run at nowhere" in start(*CLI, "report", finished, "nowhere").finish(2).output
    run.mkdir()
    (mine := run / "report.html").write_text("<html>mine")
    assert "not one of yolo-accel's reports" in start(*CLI, "report", finished, "--out", mine).finish(2).output
    assert "Cannot write" in start(*CLI, "report", finished, "--out", mine / "below.html").finish(2).output
    assert "holds report.html" in train().finish(2).output
    assert mine.read_text() == "<html>mine"
