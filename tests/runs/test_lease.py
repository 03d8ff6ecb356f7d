import os
import shutil
import subprocess
import sys
import threading
import time

import msgspec
import pytest

from yolo_accel.errors import UserError
from yolo_accel.processes import ProcessId
from yolo_accel.runs.lease import EXPIRY, Holder, Lease

ME = ProcessId.of(os.getpid())


@pytest.fixture
def other():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        yield process
        process.kill()


def held_elsewhere(folder, age):
    lease = Lease(folder / "lease")
    lease.folder.mkdir()
    (lease.folder / "0.json").write_bytes(
        msgspec.json.encode(Holder("another-host", ProcessId(1, "long ago"), "/mnt/run/lease"))
    )
    os.utime(lease.folder / "0.json", (time.time() - age,) * 2)
    return lease


def test_a_lease_is_free_as_soon_as_its_holder_on_this_host_is_gone(tmp_path, other):
    lease, holder = Lease(tmp_path / "lease"), ProcessId.of(other.pid)
    lease.claim(holder)
    with pytest.raises(UserError, match=f"in use by process {other.pid}"):
        lease.claim(ME)
    other.kill(), other.wait()
    lease.claim(ME)
    assert lease.was_taken_from(holder) and not lease.was_taken_from(ME)


def test_a_copy_of_a_live_run_is_free(tmp_path, other):
    Lease(tmp_path / "lease").claim(ProcessId.of(other.pid))
    assert Lease(shutil.copytree(tmp_path / "lease", tmp_path / "copy")).holder() is None


def test_a_silent_host_is_waited_out(tmp_path):
    lease = held_elsewhere(tmp_path, age=EXPIRY - 0.5)
    assert lease.holder().host == "another-host"
    lease.claim(ME)
    assert lease.is_held_by(ME)


def test_a_silent_host_is_waited_out_even_if_the_mount_s_clock_is_ahead(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("yolo_accel.runs.lease.EXPIRY", 0.5)
    lease = held_elsewhere(tmp_path, age=-3600)
    lease.claim(ME)
    assert lease.is_held_by(ME)
    assert capsys.readouterr().err.count("another-host had the run a moment ago") == 1


def test_a_host_whose_heart_still_beats_keeps_the_run(tmp_path):
    lease = held_elsewhere(tmp_path, age=1)
    threading.Timer(0.3, lease.renew).start()
    with pytest.raises(UserError, match="on another-host"):
        lease.claim(ME)
