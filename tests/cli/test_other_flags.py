import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.models.files import detector, weights_of
from yolo_accel import cli
from yolo_accel.cli.other_flags import translated
from yolo_accel.config import built_in, read_recipe, validated
from yolo_accel.errors import UserError
from yolo_accel.models.catalogue import find_architecture
from yolo_accel.processes import ProcessId
from yolo_accel.runs.claim import claim_run


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def parsed(monkeypatch):
    """The settings that `train` would start from, after the real parser."""

    def parse(line):
        found = {}
        monkeypatch.setattr(cli.training, "supervise", lambda given, resume: found.update(given, resume=resume) or 0)
        cli.app(["train", *translated(shlex.split(line))], standalone_mode=False)
        resume = found.pop("resume")
        validated(found)
        return found | ({"resume": True} if resume else {})

    return parse


@pytest.fixture
def claimed(parsed):
    def claim(line):
        given, holder = parsed(line), ProcessId.of(os.getpid())
        resume = given.pop("resume", False)
        run = claim_run({"data": "demo"} | given, resume, holder).run
        run.lease.release(holder)
        return run.path.relative_to(Path.cwd()).as_posix()

    return claim


@pytest.mark.parametrize(
    ("line", "settings"),
    [
        ("--img 320 --batch=8 --epoch 3", {"imgsz": 320, "batch_size": 8, "epochs": 3}),
        ("--img-size 416 416", {"imgsz": 416}),
        ("--batch-size -1", {}),
        ("--cfg models/yolov5l.yaml --weights ''", {"model": "models/yolov5l.yaml", "weights": "none"}),
        ("--cfg '' --weights=", {"weights": "none"}),
        ("--device 3,4,5,6", {"devices": "3,4,5,6"}),
        ("--device 'cuda:1, 0'", {"devices": "1,0"}),
        ("--device CPU", {"devices": "cpu"}),
        ("--device ''", {}),
        ("--optimizer SGD", {"optimizer": "sgd"}),
        ("--optimizer AdamW", {"optimizer": "adamw"}),
        ("--adam", {"optimizer": "adamw"}),
        ("--batch-size 8 --accumulate 4", {"batch_size": 32, "passes": 4}),
        ("--accumulate 2", {"batch_size": 32, "passes": 2}),
        ("--sync-bn --close-mosaic 15 --patience 9", {"sync_bn": True, "close_mosaic": 15, "patience": 9}),
        ("--save-period 4", {"keep_every": 4}),
        ("--save-period -1", {"keep_every": 0}),
        ("--label-smoothing 0.08 --noautoanchor", {"label_smoothing": 0.08, "autoanchor": False}),
        ("--noval --nosave", {"val_every": 0, "save_every_steps": 0}),
        ("--freeze 10", {"freeze": 10}),
        ("--freeze 0 1 2", {"freeze": 3}),
        ("--cos-lr --single-cls --multi-scale", {"schedule": "cosine", "single_cls": True, "multi_scale": True}),
        ("--cache --seed 1", {"cache": "ram", "seed": 1}),
        ("--cache disk", {"cache": "disk"}),
        ("--local_rank=1", {}),
        ("--local-rank 0", {}),
        ("--out a=b --resume", {"out": "a=b", "resume": True}),
    ],
)
def test_each_flag_becomes_our_setting(parsed, line, settings):
    assert parsed(line) == settings


@pytest.mark.parametrize("flags", ["--img 128", "--cache", "--freeze 0 1", "--out run --resume", "--local_rank 0"])
def test_a_recipe_may_follow_any_flag(parsed, flags):
    assert parsed(f"{flags} demo")["data"] == "demo"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        *((flag, f"{flag} is not supported") for flag in ("--rect", "--image-weights", "--evolve", "--quad")),
        ("--bucket=mine", "--bucket is not supported"),
        ("--img-size 320 640", "one size"),
        ("--img big", "needs a whole number"),
        ("--weights", "needs a value"),
        ("--freeze 3 4", "only the first layers"),
        ("--optimizer LION", "`optimizer` cannot be 'lion'"),
        ("--accumulate 0", "`passes` cannot be 0"),
        ("--out a --name b", "one or the other"),
        ("--resume last.pt", "no run of yolo-accel at last.pt"),
        ("--hyp hyp.mine.yaml", "There is no hyp file hyp.mine.yaml"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(parsed, line, message):
    with pytest.raises(UserError, match=message):
        parsed(line)


def test_names_are_numbered_and_exist_ok_never_overwrites(claimed):
    assert [claimed("--project p --name n") for _ in range(3)] == ["p/n", "p/n2", "p/n3"]
    assert (claimed("--name n"), claimed("--project p")) == ("runs/train/n", "p/exp")
    Path("p/empty").mkdir()
    assert claimed("--project p --name empty --exist-ok") == "p/empty"
    with pytest.raises(UserError, match="already holds a run"):
        claimed("--project p --name n --exist-ok")


def test_resume_takes_a_run_a_weights_path_a_name_or_nothing(claimed):
    with pytest.raises(UserError, match="needs the run's folder"):
        claimed("--resume")
    older, newer = claimed("--name older"), claimed("--name newer")
    os.utime(f"{older}/status.json", (0, 0))
    for line in (f"--resume {older}", f"--resume {older}/weights/last.pt", "--name older --resume"):
        assert claimed(line) == older
    assert claimed("--resume") == newer


def test_a_presets_name_is_resolved_by_the_head(parsed):
    Path("a.safetensors").write_bytes(weights_of(detector("yolov5n")).to_bytes())
    keys = ("box_gain", "class_gain", "final_lr", "mixup", "lr", "optimizer")
    for model in ("--cfg yolov5s.yaml", "--weights a.safetensors", "yolov3-scratch"):
        settings = parsed(f"{model} --hyp data/hyps/hyp.scratch-high.yaml")
        assert [settings[key] for key in keys] == [0.05, 0.3, 0.1, 0.1, 0.01, "sgd"]
    for model in ("--cfg models/detect/gelan-c.yaml", ""):
        settings = parsed(f"{model} --mixup 0.5 --hyp hyp.scratch-high --optimizer AdamW")
        assert [settings[key] for key in keys] == [7.5, 0.5, 0.01, 0.5, 0.01, "adamw"]


def test_a_hyp_file_is_read_as_people_save_it_and_unused_keys_are_named(parsed):
    text = (
        "lr0: 1e-3  # peak\nobj_pw: 0.7\niou_t: 0.2\nfl_gamma: 0.0\nanchor_t: 3\nwarmup_bias_lr: 0.1\ncopy_paste: 0\n"
    )
    Path("hyp.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    expected = {"lr": 0.001, "object_positive_weight": 0.7, "anchor_ratio": 3, "optimizer": "sgd", "pretrained_lr": 1}
    assert parsed("--hyp hyp.yaml") == expected | {"copy_paste": 0}
    said = []
    translated(["--hyp", "hyp.yaml"], said.append)
    assert said == ["Not used from hyp.yaml: warmup_bias_lr (biases warm up with the rest)."]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lr: 0.1", "Unknown key `lr` in hyp.yaml"),
        ("fl_gamma: 1.5", "focal loss"),
        ("box: 0.05", "other kind of head"),
        ("mosaic: 2", "`mosaic` cannot be 2.0 in hyp.yaml"),
        ("lr0: fast", "key: number"),
        ("", "key: number"),
    ],
)
def test_a_bad_hyp_file_is_refused(parsed, text, message):
    Path("hyp.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        parsed("--hyp hyp.yaml")


def test_translating_does_not_wait_for_torch():
    code = (
        "import sys, yolo_accel.cli as cli; cli.translated(['--cfg', 'yolov5s.yaml']); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("path", sorted(built_in("recipes").glob("*.yaml")), ids=lambda path: path.stem)
def test_every_recipe_is_valid_and_names_a_known_model(path):
    model = validated(read_recipe(path.stem)).model
    assert model is None or find_architecture(model).name == model
