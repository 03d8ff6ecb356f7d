"""Where an epoch's time went, and what a save writes."""

import pytest

from tests.harness.jobs import Fault, metrics_of

SLOWED = """
def slowed(owner, name):
    method = getattr(owner, name)
    def once(*args):
        setattr(owner, name, method)
        time.sleep(1)
        return method(*args)
    setattr(owner, name, once)
slowed(the('{}'), '{}')
"""


def test_a_delay_is_booked_to_its_own_part_and_epoch(train, run):
    faults = [
        Fault(SLOWED.format("Batches", "_micro_batches"), step=1),  # called as a step's images are handed over
        Fault("time.sleep(1)", step=5),
        Fault(SLOWED.format("Batches", "_augment"), step=6),
        Fault("time.sleep(2)", rank=1, step=9),
        Fault("time.sleep(1)", phase="scoring", step=16),
        Fault(SLOWED.format("Learner", "optimizer_state"), step=17),
    ]
    train("--processes", 2, faults=faults).finish()
    lines = metrics_of(run)
    for line, part in zip(lines, ("data", "compute", "sync", "validation", "saves"), strict=True):
        assert line["seconds"][part] >= 1, line
        in_steps = sum(line["seconds"][part] for part in ("data", "compute", "sync"))
        assert line["images_per_s"] == pytest.approx(18 / in_steps, rel=0.05)
    assert lines[1]["seconds"]["compute"] >= 2  # with the augmentation
    assert sum(sum(line["seconds"].values()) for line in lines) <= lines[-1]["elapsed_s"] + 0.05  # none counts twice


def test_the_best_weights_are_written_only_when_they_change(train, run):
    train("--lr", 0, "--freeze-bn", "--epochs", 2).finish()  # the first epoch stays the best
    written = (run / "weights/best.safetensors").stat().st_mtime_ns
    assert written < (run / "checkpoints/step-00000006/state.json").stat().st_mtime_ns
