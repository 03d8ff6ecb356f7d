"""A resumed run ends with the same bits as an undisturbed one."""

import json
import shutil

import pytest

from tests.harness import tiny
from tests.harness.jobs import ACCELERATE, CLI, Fault, metrics_of, result_of, status_of
from yolo_accel.distributed.machine import count_cores


@pytest.fixture
def killed(train):
    """Runs up to a step, where every process gets kill -9."""

    def killed(step, *options, **settings):
        job = train(*options, faults=[Fault("pause()", step=step)], **settings)
        job.fired()
        job.kill()

    return killed


@pytest.mark.parametrize("processes", [1, 2, 3])
def test_after_kill_9_in_mid_epoch(killed, start, run, undisturbed, processes):
    killed(6, "--processes", processes)
    assert "from step 6" in start(*CLI, "resume", run).finish().output
    assert result_of(run) == result_of(undisturbed(processes))
    assert [line["epoch"] for line in metrics_of(run)] == [1, 2, 3, 4, 5]


def test_the_number_of_ranks_and_the_seed_do_change_the_bits(undisturbed):
    """Otherwise the comparisons here would prove little."""
    runs = [undisturbed(1), undisturbed(2), undisturbed(1, "--seed", 1)]
    assert len({result_of(run)["model.safetensors"] for run in runs}) == 3


@pytest.mark.parametrize(
    "optimizer", ["muon", *(pytest.param(name, marks=pytest.mark.slow) for name in ("adamw", "sgd"))]
)
def test_in_the_warm_up_and_before_at_and_after_mosaic_closes(train, run, undisturbed, optimizer):
    steps = (1, *(tiny.MOSAIC_CLOSES_AT + offset for offset in (-1, 0, 1)))
    job = train("--optimizer", optimizer, faults=[Fault("die(9)", step=step) for step in steps]).finish()
    assert all(f"from step {step}," in job.output for step in steps)
    assert result_of(run) == result_of(undisturbed(1, "--optimizer", optimizer))


def test_from_a_checkpoint_epochs_before_the_kill(killed, start, run, undisturbed):
    killed(13)
    for step in (12, 13):
        shutil.rmtree(run / f"checkpoints/step-{step:08}")
    assert len(metrics_of(run)) == 3
    start(*CLI, "resume", run).finish()
    assert result_of(run) == result_of(undisturbed(1))


def test_patience_and_the_best_score_survive_and_stop_all_ranks_together(train, run, undisturbed):
    options = ("--lr", 0, "--freeze-bn", "--patience", 2)  # nothing changes, so the first epoch stays the best
    job = train("--processes", 2, *options, faults=[Fault("die(9)", step=9)]).finish()
    assert "Finished 3 epochs" in job.output
    assert result_of(run)["best_epoch"] == 1
    assert result_of(run) == result_of(undisturbed(2, *options))


def test_after_the_run_and_the_data_have_both_moved(killed, start, run, tiny_data, tmp_path, undisturbed):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    killed(6, "--data", data, under=ACCELERATE)
    moved, data = run.rename(tmp_path / "moved run"), data.rename(tmp_path / "moved data")
    recorded = (moved / "config.yaml").read_text()
    assert "--data" in start(*CLI, "resume", moved).finish(2).output

    label = data / "labels/train/02.txt"
    original = label.read_text()
    label.write_text("0 0.5 0.5 0.2 0.2")
    assert "02.png" in start(*CLI, "resume", moved, "--data", data).finish(2).output
    assert (moved / "config.yaml").read_text() == recorded

    label.write_text(original)
    start(*CLI, "resume", "moved run", "--data", "moved data", "--workers", 0).finish()
    assert result_of(moved) == result_of(undisturbed(1))


def test_on_a_finished_run_nothing_happens_unless_epochs_extends_it(train, start, run, undisturbed):
    shutil.copytree(undisturbed(1), run)
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    assert "has finished" in start(*CLI, "resume", run).finish().output
    assert "has finished" in train("--resume", under=ACCELERATE).finish().output
    assert {path: path.read_bytes() for path in run.rglob("*") if path.is_file()} == before

    start(*CLI, "resume", run, "--epochs", 7).finish()
    assert metrics_of(run)[:5] == metrics_of(undisturbed(1))
    assert [status_of(run)[key] for key in ("state", "epoch", "step")] == ["finished", 7, 28]


def test_one_line_starts_a_run_and_goes_on_with_it(killed, train, run, undisturbed):
    killed(6, "--resume")
    assert "seed is 0, not 3" in train("--resume", "--seed", 3).finish(2).output
    train("--resume").finish()
    assert result_of(run) == result_of(undisturbed(1))


def test_other_numbers_of_processes_and_workers_see_the_same_samples(train, start, run):
    record = (
        "import hashlib; batches = the('Batches'); augment = batches._augment\n"
        "def recording(step, *rest):\n"
        "    batch = augment(step, *rest)\n"
        "    for slot, image in zip(batches.slots[rest[-1]], batch.images):\n"
        "        (folder / f'seen-{step}-{slot}').write_text(hashlib.sha256(image.numpy().tobytes()).hexdigest())\n"
        "    return batch\n"
        "batches._augment = recording"
    )

    def seen(job):
        return {path.name: path.read_text() for path in job.folder.glob("seen-*")}

    faults = [Fault(record, None, "preflight")]
    whole = seen(train("--out", run.with_name("whole"), faults=faults).finish())
    first = seen(train("--max-restarts", 0, faults=[*faults, Fault("die(9)", step=6)]).finish(1))
    job = start(*CLI, "resume", run, "--processes", 2, "--workers", 0, faults=faults).finish()
    assert len(whole) == 18 * tiny.EPOCHS
    assert first | seen(job) == whole
    assert f"had 1 process(es) of 1 thread(s), and now has 2 of {max(1, count_cores() // 2)}" in job.output


def test_a_new_choice_of_workers_is_saved_before_the_first_step(train, start, run):
    def chosen():
        return json.loads(max(run.glob("checkpoints/step-*/state.json")).read_text())["chosen"]

    train("--max-restarts", 0, faults=[Fault("die(9)", step=6)]).finish(1)
    assert "workers" not in chosen()
    start(*CLI, "resume", run, "--workers", 88, faults=[Fault("die(9)")]).finish(1)
    assert f"workers: {chosen()['workers']}" in (run / "config.yaml").read_text().splitlines()


def test_a_runs_config_is_a_recipe_for_the_same_run(start, run, undisturbed):
    start(*CLI, "train", undisturbed(1) / "config.yaml", "--out", run).finish()
    assert result_of(run) == result_of(undisturbed(1))


@pytest.mark.parametrize("optimizer", ["muon", pytest.param("adamw", marks=pytest.mark.slow)])
def test_the_loss_scaler(train, tmp_path, optimizer):
    """Accelerate makes one only for fp16 on a GPU, so these ranks are handed torch's scaler for the CPU."""
    scaled = (
        "import accelerate, torch\n"
        "class Scaled(accelerate.Accelerator):\n"
        "    def prepare_optimizer(self, *args):\n"
        "        self.scaler = torch.amp.GradScaler('cpu', init_scale=1024, growth_interval=3)\n"
        "        return super().prepare_optimizer(*args)\n"
        "    def unscale_gradients(self, optimizer):\n"
        "        self.scaler.unscale_(optimizer.optimizer)\n"
        "sys.modules['yolo_accel.training.hardware'].Accelerator = Scaled"
    )
    overflow = "h = the('Learner').flat.trained[0].register_hook(lambda gradient: h.remove() or gradient / 0)"
    faults = [Fault(scaled, None, "model", once=False), Fault(overflow, step=4)]
    options = ("--processes", 2, "--batch-size", 17, "--epochs", 6, "--optimizer", optimizer)
    train(*options, "--out", "whole", faults=faults).finish()
    train(*options, "--out", "killed", faults=[*faults, Fault("die(9)", step=7)]).finish()  # where rank 1 has no image

    assert result_of(tmp_path / "killed") == result_of(tmp_path / "whole")
    assert [incident["kind"] for incident in status_of(tmp_path / "killed")["incidents"]] == ["crash"]
    scaler = json.loads((tmp_path / "killed/checkpoints/step-00000012/state.json").read_text())["scaler"]
    assert (scaler["scale"], scaler["_growth_tracker"]) == (4096, 1)  # doubled, halved, and doubled twice more
