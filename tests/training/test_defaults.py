import pytest
import yaml
from safetensors.torch import load_file

from tests.harness.jobs import CLI, Fault, result_of
from yolo_accel.config import Config
from yolo_accel.defaults import SHORT_RUN, Facts, with_defaults
from yolo_accel.models.catalogue import find_architecture
from yolo_accel.models.graph import Detector
from yolo_accel.training.parameters import freezable_layers


def test_only_a_short_run_freezes_and_only_if_nothing_else_is_asked():
    facts = Facts(train_images=SHORT_RUN // 40, val_images=100, gpus=0, freezable_layers=5)
    configs = Config(epochs=40), Config(epochs=41), Config(epochs=40, freeze=0), Config(epochs=41, freeze=2)
    assert [with_defaults(config, facts).freeze for config in configs] == [5, 0, 0, 2]


def test_mosaic_closes_only_in_a_run_of_over_ten_epochs():
    closing = [with_defaults(Config(epochs=epochs), Facts(400, 100, gpus=0)).close_mosaic for epochs in (10, 11, 99)]
    assert closing == [0, 2, 10]


@pytest.mark.parametrize("name", ["yolov5nu", "yolov9t"])
def test_the_layers_down_to_stride_8_may_be_frozen_if_the_whole_body_is_trained(name):
    model = Detector(find_architecture(name), ["thing"])
    body = [key for key in model.state_dict() if key.startswith("layers.")]
    assert freezable_layers(model, body) == 5
    assert freezable_layers(model, body[: len(body) // 2]) == freezable_layers(model, []) == 0


@pytest.mark.parametrize(
    ("train", "val", "epochs", "every"),
    [(118_000, 5000, 300, 1), (400, 200, 100, 3), (400, 200, 25, 2), (9, 90, 19, 1)],
)
def test_validation_is_spaced_by_its_cost_but_comes_at_least_ten_times(train, val, epochs, every):
    assert with_defaults(Config(epochs=epochs), Facts(train, val, gpus=0)).val_every == every


def test_a_run_that_freezes_by_default_says_so_and_resumes_to_the_same_bits(start, tiny_options, tmp_path):
    assert tiny_options[-2] == "--freeze"
    train = (*CLI, "train", *tiny_options[:-2], "--epochs", 2)
    assert "the first 3 layers are frozen" in start(*train, "--out", "whole").finish().output
    killed = start(*train, "--out", "killed", faults=[Fault("die(9)", step=6)]).finish()
    assert "Restarting" in killed.output and result_of(tmp_path / "killed") == result_of(tmp_path / "whole")
    config = yaml.safe_load((tmp_path / "whole/config.yaml").read_text())
    before, after = load_file(config["weights"]), load_file(tmp_path / "whole/weights/last.safetensors")
    is_same = [before[key].equal(after[key]) for key in (f"layers.{index}.conv.weight" for index in range(4))]
    assert config["freeze"] == 3 and is_same == [True, True, True, False]


def test_patience_gets_a_validation_in_every_epoch():
    assert with_defaults(Config(epochs=100, patience=2), Facts(400, 200, gpus=0)).val_every == 1


def test_a_cpu_takes_the_larger_batch_only_for_small_images_in_a_run_with_steps_to_spare():
    configs = Config(epochs=12, imgsz=448), Config(epochs=11, imgsz=448), Config(epochs=12, imgsz=480)
    assert [with_defaults(config, Facts(400, 100, gpus=0)).batch_size for config in configs] == [16, 8, 8]
