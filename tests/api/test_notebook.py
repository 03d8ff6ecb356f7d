"""The notebook's own cells, in a real kernel."""

import os
import re
import signal
import sys
import time

import nbformat
import psutil
import pytest
from jupyter_client import BlockingKernelClient, write_connection_file

from tests.api.conftest import UNTIL_ASKED_TO_STOP
from tests.harness.jobs import PATIENCE, ROOT, Fault, result_of, status_of, wait_for
from yolo_accel.runs.lease import EXPIRY


class Runtime:
    def __init__(self, start, folder, faults=()):
        file, _ = write_connection_file(str(folder / f"kernel-{time.time_ns()}.json"), ip="127.0.0.1", key=b"test")
        # A kernel that sees pytest's variable handles its output otherwise than a user's does.
        environment = {"IPYTHONDIR": str(folder / "ipython"), "PYTEST_CURRENT_TEST": None}
        self.job = start(sys.executable, "-m", "ipykernel_launcher", "-f", file, faults=faults, env=environment)
        self.client = BlockingKernelClient(connection_file=file)
        self.client.load_connection_file()
        self.client.start_channels(hb=False)
        self.client.wait_for_ready(PATIENCE)  # or a quick cell may end before its output has a listener

    def run(self, cell, when=None, then=None):
        """Gives the name of the cell's error, if any. `then` is called once, `when` those words have been shown."""
        self.output, self.shown = "", []

        def hear(message):
            nonlocal when
            self.output += message["content"].get("text", "") + "\n".join(message["content"].get("traceback", []))
            self.shown += [message["content"]["data"]] if "data" in message["content"] else []
            if when and when in self.output:
                when = None
                then()

        reply = self.client.execute_interactive(cell, output_hook=hear, timeout=PATIENCE, stop_on_error=False)
        return reply["content"].get("ename")

    def lines(self):
        """As a notebook shows them: what follows a carriage return is written over its line."""
        lines = []
        for line in self.output.split("\n"):
            lines.append("")
            for part in line.split("\r"):
                lines[-1] = (part + lines[-1][len(part) :]).rstrip()
        return lines

    def interrupt(self):
        os.killpg(self.job.process.pid, signal.SIGINT)


class Disconnected(Exception):
    pass


@pytest.fixture
def runtime(start, tmp_path):
    runtimes = []

    def runtime(faults=()):
        runtimes.append(Runtime(start, tmp_path, faults))
        return runtimes[-1]

    yield runtime
    for one in runtimes:
        one.client.stop_channels()


def cells_with(**settings):
    notebook = nbformat.read(ROOT / "recipes/train.ipynb", as_version=4)
    nbformat.validate(notebook)
    training, *rest = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    for name, value in settings.items():
        training, count = re.subn(rf"(?m)^{name} = .*", f"{name} = {value!r}", training)
        assert count == 1
    return training, rest


def test_the_training_cell_goes_on_after_an_interrupt_and_a_disconnect(runtime, tmp_path, keywords, undisturbed):
    options, run = dict(keywords), tmp_path / "yolo-accel-runs/first"
    training, later_cells = cells_with(DATA=options.pop("data"), OPTIONS=options)
    first = runtime([Fault(UNTIL_ASKED_TO_STOP, step=6), Fault("pause()", step=13)])

    assert first.run(training, when="step 6/20", then=first.interrupt) == "KeyboardInterrupt", first.output
    assert not psutil.Process(first.job.process.pid).children()
    wait_for(lambda: len(first.job.processes()) == 1, 10)
    assert (status_of(run)["state"], status_of(run)["step"]) == ("interrupted", 7)
    assert "No GPU was found, so this run uses the CPU." in first.lines()
    assert "Stopped as asked, and saved step 7 of 20." in first.lines()
    assert "\repoch 2/5 █" in first.output and not any("so far" in line for line in first.lines())

    def disconnect():
        first.job.kill()
        raise Disconnected

    with pytest.raises(Disconnected):
        first.run(training, when="step 13/20", then=disconnect)
    assert "from step 7" in first.output
    (lease,) = (run / "lease").iterdir()
    lease.write_text(re.sub(r'"host":"[^"]*"', '"host":"old-runtime"', lease.read_text()))
    second = runtime()
    assert second.run("pass") is None
    os.utime(lease, (time.time() - EXPIRY + 3,) * 2)

    assert second.run(training) is None, second.output
    assert "old-runtime had the run a moment ago" in second.output and "from step 13" in second.output
    assert [line[:9] for line in second.lines() if line.startswith("epoch")] == ["epoch 4/5", "epoch 5/5"]
    assert len(second.lines()) < 16, second.lines()
    assert result_of(run) == result_of(undisturbed(1))

    written = {path: path.stat().st_mtime_ns for path in run.glob("*/*.safetensors")}
    assert second.run(training) is None and "has finished" in second.output
    assert written == {path: path.stat().st_mtime_ns for path in run.glob("*/*.safetensors")}
    (predicting,) = later_cells
    assert second.run(predicting) is None, second.output
    assert sum("image/png" in shown for shown in second.shown) == 4
