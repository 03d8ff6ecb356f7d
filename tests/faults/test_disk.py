"""Checkpoints that are damaged, and disks that are full, gone or small."""

import shutil
import subprocess

import pytest

from tests.harness.jobs import CLI, Fault, incidents_of, result_of, status_of
from yolo_accel.runs.checkpoints import read_newest

# The rank's own limit on file size makes real writes fail, as a full disk does.
LIMIT = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({}, -1))"


def in_own_mounts(script):
    """A prefix that runs a command with mounts that no other process sees."""
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{script} && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("this machine does not allow mount namespaces")
    return prefix


def test_a_kill_in_the_middle_of_a_save_loses_only_that_save(train, run, undisturbed):
    die_after_two_files = (
        "from yolo_accel.runs import checkpoints as c; write = c.write_whole\n"
        "c.write_whole = lambda path, *a, **k: die(9) if path.name == 'state.json' else write(path, *a, **k)"
    )
    job = train(faults=[Fault(die_after_two_files, phase="save", step=7)]).finish()
    assert "from step 6" in job.output
    assert result_of(run) == result_of(undisturbed(1))


def test_damaged_checkpoints_are_passed_over_and_named(train, start, run, undisturbed):
    train("--max-restarts", 0, faults=[Fault("die(9)", step=11)]).finish(1)
    cut, flipped = (
        run / "checkpoints/step-00000011/ema.safetensors",
        run / "checkpoints/step-00000010/model.safetensors",
    )
    cut.write_bytes(cut.read_bytes()[:-100])
    content = bytearray(flipped.read_bytes())
    content[-50] ^= 1
    flipped.write_bytes(content)
    job = start(*CLI, "resume", run).finish()
    assert "step-00000011 is damaged: ema.safetensors" in job.output
    assert "step-00000010 is damaged: model.safetensors" in job.output
    assert "Falling back to step-00000009" in job.output
    assert result_of(run) == result_of(undisturbed(1))


def test_a_full_disk_spares_earlier_checkpoints_and_saving_is_tried_again(train, run, undisturbed):
    faults = [Fault(LIMIT.format(20_000), step=5), Fault("pause()", step=9), Fault(LIMIT.format(-1), step=9)]
    job = train(faults=faults)
    job.fired(1)
    assert sorted(path.name for path in (run / "checkpoints").iterdir()) == [f"step-0000000{n}" for n in (3, 4, 5)]
    assert read_newest(run / "checkpoints", pytest.fail)
    job.release()
    job.finish()
    assert job.output.count("Cannot save step 6") == len(incidents_of(run)) == 1
    assert "the disk works again" in job.output
    assert result_of(run) == result_of(undisturbed(1))


def test_the_last_save_waits_for_a_folder_that_is_gone(train, run, undisturbed):
    job = train(faults=[Fault(f"os.rename('{run}', folder / 'away')", step=5)])
    job.said("epoch 5/5")
    job.said("the folder is gone")
    assert not run.exists()
    (job.folder / "away").rename(run)
    job.finish()
    assert status_of(run)["state"] == "finished"
    assert result_of(run) == result_of(undisturbed(1))


def test_no_room_for_checkpoints_is_found_before_the_first_step(start, tiny_options, tmp_path):
    prefix = in_own_mounts(f"mkdir -p {tmp_path}/small && mount -t tmpfs -o size=1m none {tmp_path}/small")
    job = start(*prefix, *CLI, "train", *tiny_options, "--out", tmp_path / "small/run").finish(2)
    assert "checkpoints need" in job.output


@pytest.mark.slow
def test_a_mount_that_gives_no_size_is_not_taken_for_a_full_one(start, tiny_options, tmp_path):
    prefix = in_own_mounts(f"mkdir -p {tmp_path}/sizeless && mount -t ramfs none {tmp_path}/sizeless")
    start(*prefix, *CLI, "train", *tiny_options, "--epochs", 1, "--out", tmp_path / "sizeless/run").finish()


def test_a_small_dev_shm_is_enough(start, tiny_options, run, undisturbed):
    prefix = in_own_mounts("mount -t tmpfs -o size=64k none /dev/shm")  # a thousandth of Docker's
    start(*prefix, *CLI, "train", *tiny_options, "--processes", 2, "--out", run).finish()
    assert result_of(run) == result_of(undisturbed(2))


def test_a_disk_that_is_really_full_and_holds_the_watchdogs_folder_too(start, tiny_options, tmp_path):
    disk = tmp_path / "disk"
    prefix = in_own_mounts(f"mkdir -p {disk} && mount -t tmpfs -o size=30m none {disk}")
    fill = f"os.system('cat /dev/zero > {disk}/filler 2> /dev/null')"
    faults = [Fault(fill, step=5), Fault(f"time.sleep(1); os.remove('{disk}/filler')", step=15)]
    job = start(*prefix, *CLI, "train", *tiny_options, "--out", disk / "run", faults=faults, env={"TMPDIR": str(disk)})
    assert job.finish().output.count("No space left on device") == 1
    assert "the disk works again" in job.output and "Restarting" not in job.output


def test_a_kill_while_weights_are_written_leaves_no_part_of_them(train, run, undisturbed):
    train(faults=[Fault("os.fsync = lambda _: die(9)", phase="save", step=7)]).finish()
    assert not list((run / "weights").glob(".*"))
    assert result_of(run) == result_of(undisturbed(1))
