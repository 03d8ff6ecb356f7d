import json

import pytest
from safetensors import safe_open

from yolo_accel.errors import UserError
from yolo_accel.runs.checkpoints import read_newest, write_checkpoint


def save(folder, *steps):
    for step in steps:
        write_checkpoint(folder, step, {"state.json": b"%d" % step})


def test_the_newest_three_are_kept_and_those_of_an_abandoned_future_are_not(tmp_path):
    save(tmp_path, 1, 2, 3, 4, 9, 5)
    assert sorted(path.name[-1] for path in tmp_path.iterdir()) == ["3", "4", "5"]
    assert read_newest(tmp_path, pytest.fail) == {"state.json": b"5"}


def test_any_flipped_bit_of_a_manifest_is_noticed_or_harmless(tmp_path):
    save(tmp_path, 1, 2)
    manifest = tmp_path / "step-00000002/manifest.json"
    whole = manifest.read_bytes()
    for position in range(whole.index(b"format_version")):
        for bit in range(8):
            manifest.write_bytes(whole[:position] + bytes([whole[position] ^ 1 << bit]) + whole[position + 1 :])
            said = []
            assert read_newest(tmp_path, said.append) == {"state.json": b"1" if said else b"2"}


def test_a_run_with_no_whole_checkpoint_is_not_quietly_started_again(tmp_path):
    save(tmp_path, 1)
    (tmp_path / "step-00000001/manifest.json").unlink()
    with pytest.raises(UserError, match=r"manifest\.json is missing"):
        read_newest(tmp_path, pytest.fail)


def test_a_newer_format_is_refused(tmp_path):
    save(tmp_path, 1, 2)
    (tmp_path / "step-00000002/manifest.json").write_text('{"format_version": 99}')
    with pytest.raises(UserError, match="format version 99"):
        read_newest(tmp_path, pytest.fail)


def test_a_checkpoint_is_safetensors_and_json_that_others_can_read(undisturbed):
    newest = max((undisturbed(1) / "checkpoints").iterdir())
    assert json.loads((newest / "manifest.json").read_text())["format_version"] == 1
    assert json.loads((newest / "state.json").read_text())["step"] == 20
    for name in ("model", "ema", "best", "optimizer"):
        with safe_open(newest / f"{name}.safetensors", "pt") as file:
            assert any(key.endswith("layers.0.conv.weight") for key in file.keys())  # noqa: SIM118
    assert len(list(newest.iterdir())) == 7
