import time

import huggingface_hub.constants
import pytest
import safetensors.torch
import timm
import torch

from tests.harness.servers import unanswered
from tests.models.files import CLASSES, detector, weights_of, write_yaml, yolov5_description
from tests.models.hub import point_client_at, serving
from yolo_accel.config import Config
from yolo_accel.errors import UserError
from yolo_accel.models.start import FALLBACK_MODEL, starting_model
from yolo_accel.models.weights import Origin

COCO_FILE = "LibreYOLO9t.pt"


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    answers = {}
    with serving(answers) as address:
        point_client_at(monkeypatch, address)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(time, "sleep", lambda seconds: None)  # between the client's retries
        yield answers


@pytest.fixture(scope="module")
def imagenet():
    return timm.create_model(FALLBACK_MODEL.removeprefix("timm/")).state_dict()


def started(classes=CLASSES, **options):
    said = []
    return starting_model(Config(**options), classes, lambda: [[30, 30]], said.append), " ".join(said)


def test_the_default_is_yolov9t_with_the_published_weights(hub, libreyolo_file):
    hub[COCO_FILE] = libreyolo_file.read_bytes()
    start, said = started(["dog", "fish"])
    assert start.model.architecture.name == "yolov9t"
    assert start.model.layers[0].conv.weight.equal(torch.load(libreyolo_file)["model"]["backbone.conv0.conv.weight"])
    assert len(start.pretrained) == len(start.model.state_dict()) - 6
    assert said.endswith("Classes that keep what they learned: dog.")
    assert start.origins == [Origin("LibreYOLO/LibreYOLO9t", "mit", is_on_hub=True)]
    assert started(weights="LibreYOLO/LibreYOLO9t")[0].origins == start.origins
    assert started(weights=str(libreyolo_file))[0].origins == [Origin("a LibreYOLO file", licence=None)]


@pytest.mark.parametrize("answer", [403, 404, b"no checkpoint"])
def test_refused_or_unfit_weights_give_way_to_an_imagenet_backbone(hub, imagenet, answer):
    hub.update({COCO_FILE: answer, "model.safetensors": safetensors.torch.save(imagenet)})
    start, said = started()
    assert start.model.architecture.name == FALLBACK_MODEL
    assert f"Starting from {FALLBACK_MODEL}" in said
    assert next(start.model.parameters()).equal(next(iter(imagenet.values())))
    assert start.pretrained == list(start.model.layers[0].state_dict(prefix="layers.0."))
    assert start.origins == [Origin(FALLBACK_MODEL, "apache-2.0", is_on_hub=True)]


@pytest.mark.parametrize(
    ("answer", "options"), [(500, {}), (401, {}), (429, {}), (404, {"model": "yolov9t"}), (b"x", {"model": "yolov9t"})]
)
def test_other_failures_and_those_of_a_named_model_are_errors(hub, imagenet, answer, options):
    hub.update({COCO_FILE: answer, "model.safetensors": safetensors.torch.save(imagenet)})
    with pytest.raises(UserError, match=r"(?s)LibreYOLO9t.*--weights FILE.*--weights none"):
        started(**options)


def test_no_connection_is_an_error(monkeypatch):
    with unanswered() as address:
        point_client_at(monkeypatch, address)
        with pytest.raises(UserError, match=r"(?s)Cannot download the weights of LibreYOLO.*--weights none"):
            started()


def test_a_fallback_that_is_refused_too_is_an_error():
    with pytest.raises(UserError, match=rf"(?s)404 for {FALLBACK_MODEL}.*--weights none"):
        started()


def test_no_weights_asks_the_hub_nothing():
    start, said = started(weights="none")
    assert (start.model.architecture.name, start.pretrained, start.origins, said) == ("yolov9t", [], [], "")


def test_a_family_without_published_weights_says_that_it_trains_from_nothing():
    start, said = started(model="models/yolov5n.yaml")
    assert start.pretrained == []
    assert "trains from nothing" in said
    assert "There is no file models/yolov5n.yaml, so the built-in yolov5n is used." in said


def test_the_name_that_a_run_records_leads_back_to_the_weights_own_model(tmp_path):
    trained = detector(write_yaml(tmp_path / "mine.yaml", yolov5_description("C3TR")))
    (path := tmp_path / "a.safetensors").write_bytes(weights_of(trained).to_bytes())
    for name in (None, trained.architecture.name):
        assert started(model=name, weights=str(path))[0].model.architecture == trained.architecture
