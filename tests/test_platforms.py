"""What Linux can show of macOS and Windows."""

import signal

from tests.harness.jobs import CLI, Fault, incidents_of, result_of

LIKE_WINDOWS = {"TEST_LIKE_WINDOWS": "1", "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
IMPORT_ALL = """
import importlib, pkgutil, yolo_accel
assert not hasattr(yolo_accel.distributed.watch.signal, "SIGHUP")
for module in pkgutil.walk_packages(yolo_accel.__path__, "yolo_accel."):
    if module.name != "yolo_accel.__main__":
        importlib.import_module(module.name)
"""
WITH_MPS = "import functools, torch; m = torch.backends.mps; m.is_available = m.is_built = functools.cache(lambda: 1)"


def test_without_unix_a_run_heals_stops_and_resumes_exactly(train, start, run, undisturbed):
    """It also stays on the CPU where Accelerate would choose Apple's GPU."""
    faults = [
        Fault("ctypes.string_at(0)", step=3),
        Fault("while not watch.asked_to_stop: time.sleep(0.01)", step=6),
        Fault(WITH_MPS, phase="rendezvous", once=False),
    ]
    job = train(env=LIKE_WINDOWS, faults=faults)
    job.fired(1)
    job.process.send_signal(signal.SIGINT)
    job.finish(130)
    resumed = start(*CLI, "resume", run, env=LIKE_WINDOWS, faults=[Fault(IMPORT_ALL, phase="preflight")]).finish()
    resumed.fired()
    assert [(incident["kind"], incident["step"]) for incident in incidents_of(run)] == [("crash", 3)]
    assert result_of(run) == result_of(undisturbed(1))
    assert "Traceback" not in job.output + resumed.output
    assert not list(resumed.folder.glob("yolo-accel-*"))
