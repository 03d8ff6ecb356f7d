"""Images that go bad, and numbers that are not finite."""

import math
import shutil

import pytest
from safetensors.torch import load_file

from tests.harness.jobs import CLI, Fault, incidents_of, metrics_of, status_of

BEFORE_TRAINING = {"phase": "preflight"}
ONE_STEP = {
    "loss": "h = learner.model.head.classes[0].register_forward_hook(lambda m, i, out: h.remove() or out * nan)",
    "gradient": "h = learner.flat.trained[0].register_hook(lambda gradient: h.remove() or gradient * nan)",
    "statistic": "learner.model.layers[0].bn.running_var[0] = float('inf')",
}


def poison(what):
    return f"learner, nan = the('Learner'), float('nan'); {ONE_STEP[what]}"


def test_an_image_lost_after_the_scan_is_named_once_and_the_run_still_resumes(train, run, tiny_data, tmp_path):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    spoil = f"os.remove('{data}/images/train/03.png'); Path('{data}/images/val/04.png').write_bytes(b'junk')"
    faults = [Fault(spoil, **BEFORE_TRAINING), Fault("die(signal.SIGKILL)", step=10)]
    job = train("--data", data, "--processes", 2, faults=faults).finish()
    assert len(incidents_of(run, "bad_image")) == 2
    assert job.output.count("train/03.png") == job.output.count("val/04.png") == 1
    assert status_of(run)["state"] == "finished"


def test_many_lost_images_stop_the_run_until_they_are_back(train, start, run, tiny_data, tmp_path):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    job = train("--data", data, faults=[Fault(f"os.rename('{data}', folder / 'away')", **BEFORE_TRAINING)]).finish(1)
    assert "4 of 18 images can no longer be read" in job.output
    assert [status_of(run)[key] for key in ("state", "restarts")] == ["failed", 0]
    (job.folder / "away").rename(data)
    start(*CLI, "resume", run).finish()


@pytest.mark.parametrize(
    "optimizer", ["muon", *(pytest.param(name, marks=pytest.mark.slow) for name in ("adamw", "sgd"))]
)
def test_all_ranks_skip_a_step_that_is_not_finite_on_one(train, run, optimizer):
    record = (
        "flat = the('FlatParameters'); total = flat.values[: flat.trained_size].double().sum().item()\n"
        "(folder / f'{watch.launch.rank}-{watch.slot.step}').write_text(repr(total))"
    )
    faults = [Fault(poison(what), 1, step=step) for what, step in zip(ONE_STEP, (3, 6, 9), strict=True)]
    job = train(
        "--processes", 2, "--optimizer", optimizer, faults=[*faults, Fault(record, None, "data", once=False)]
    ).finish()

    sums = [[(job.folder / f"{rank}-{step}").read_text() for step in range(20)] for rank in range(2)]
    assert sums[0] == sums[1]
    assert [step for step in range(19) if sums[0][step] == sums[0][step + 1]] == [3, 6, 9]
    assert [(i["kind"], i["rank"], i["step"]) for i in incidents_of(run)] == [
        ("non_finite", 1, step) for step in (3, 6, 9)
    ]
    assert all(tensor.isfinite().all() for path in run.rglob("*.safetensors") for tensor in load_file(path).values())
    assert all(math.isfinite(loss) for line in metrics_of(run) for loss in line["losses"].values())


def test_a_run_of_such_steps_stops_with_the_samples_named(train, run):
    job = train(faults=[Fault(poison("loss"), once=False)]).finish(1)
    assert "12 steps in a row were not finite" in job.output
    assert "/images/train/" in incidents_of(run, "non_finite")[-1]["message"]
    assert [status_of(run)[key] for key in ("state", "restarts")] == ["failed", 0]
