import json

from tests.harness.jobs import CLI


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_profile_accounts_for_a_step_and_leaves_the_run_alone(start, undisturbed, tmp_path):
    run = undisturbed(2)
    before = files_of(run)
    job = start(*CLI, "profile", run, "--json", "--steps", 12, "--trace", "trace.json").finish()
    found = json.loads(job.output[job.output.index("{") :].partition("\n")[0])
    assert list(found["parts_s"]) == ["loading", "augmentation", "forward", "loss", "backward", "update"]
    assert min(found["parts_s"].values()) > 0 and found["images_per_s"] > 0
    assert found["images"] == 3  # the first of two ranks' share of five
    assert "aten::convolution_backward" in found["operators_s"]
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert files_of(run) == before


def test_profile_never_replaces_a_file(start, undisturbed, tmp_path):
    (tmp_path / "mine.json").write_text("mine")
    assert "new name" in start(*CLI, "profile", undisturbed(2), "--trace", "mine.json").finish(2).output
    assert (tmp_path / "mine.json").read_text() == "mine"
