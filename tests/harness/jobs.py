"""Real training jobs for tests: started through a real launcher, with faults injected, and checked for leftovers."""

import hashlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
CLI = [sys.executable, "-m", "yolo_accel"]
MODULE = ["-m", "yolo_accel.train"]
ACCELERATE = [sys.executable, "-m", "accelerate.commands.accelerate_cli", "launch"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
PATIENCE = 240  # seconds; only a hang takes this long

# A shell's background job ignores Ctrl-C, and the launchers would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@dataclass(frozen=True)
class Fault:
    """`code` runs in the rank as it enters the phase. sitecustomize.py has what it may call."""

    code: str
    rank: int | None = 0
    phase: str = "step"
    step: int | None = None
    once: bool = True


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_for(condition, seconds=PATIENCE):
    give_up = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up, f"still waiting after {seconds} s"
        time.sleep(0.03)
    return result


class Job:
    def __init__(self, command, folder, faults=(), env=None, cwd=None, stdin=subprocess.DEVNULL):
        self.folder = Path(tempfile.mkdtemp(prefix="job-", dir=folder))
        paths = [str(Path(__file__).parent / "site"), str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
        own = {
            "TEST_JOB": str(self.folder),
            "TEST_FAULTS": json.dumps([asdict(fault) for fault in faults]),
            "PYTHONPATH": os.pathsep.join(paths),
            "CUDA_VISIBLE_DEVICES": "",
            "HF_HUB_OFFLINE": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            "TMPDIR": str(self.folder),
        }
        env = {name: value for name, value in (os.environ | own | (env or {})).items() if value is not None}
        self.lines = []  # (time, text)
        self.process = subprocess.Popen(
            [str(part) for part in command],
            env=env,
            cwd=cwd or folder,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def output(self):
        return "".join(text for _, text in self.lines)

    def finish(self, expected=0, patience=PATIENCE):
        """Wait for the end, and require this exit status and that nothing is left behind."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        self.ended = time.time()
        self._reader.join(10)
        assert self.process.returncode == expected, self.output
        self.require_no_leftovers()
        return self

    def require_no_leftovers(self):
        wait_for(lambda: not self.processes(), 10)

    def fired(self, number=0, rank=0):
        """Wait for a fault. Gives the rank's process id, and the time."""
        mark = self.folder / f"fired-{number}-{rank}"
        wait_for(lambda: (mark.exists() and mark.read_text()) or self.process.poll() is not None)
        assert mark.exists(), self.output
        pid, when = mark.read_text().split()
        return int(pid), float(when)

    def said(self, words):
        """Wait for a line. Gives the time at which it came."""
        wait_for(lambda: words in self.output or not self._reader.is_alive())
        assert words in self.output, self.output
        return next(when for when, text in self.lines if words in text)

    def release(self):
        (self.folder / "released").touch()

    def processes(self):
        """Everything that this job has started, known by the variable that it inherited."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TEST_JOB") == str(self.folder):
                    found.append(process)
        return found

    def signal_all(self, number):
        for process in self.processes():
            with suppress(psutil.Error):
                process.send_signal(number)

    def kill(self):
        """kill -9 of every process, with none given the time to react."""
        while self.processes():
            self.signal_all(signal.SIGSTOP)
            self.signal_all(signal.SIGKILL)
        self.process.wait()

    def _read(self):
        for line in self.process.stdout:
            self.lines.append((time.time(), line))


def status_of(run):
    return json.loads((run / "status.json").read_text())


def incidents_of(run, kind=None):
    return [incident for incident in status_of(run)["incidents"] if kind in (None, incident["kind"])]


def metrics_of(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def result_of(run):
    """All that a run has computed, without its times."""
    newest = max((run / "checkpoints").glob("step-*"))
    files = {path.name: path.read_bytes() for path in [*newest.glob("*.safetensors"), *(run / "weights").iterdir()]}
    state = json.loads((newest / "state.json").read_text())
    times = ("elapsed_s", "images_per_s", "seconds")
    timeless = [{k: v for k, v in line.items() if k not in times} for line in metrics_of(run)]
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    return digests | {key: state[key] for key in ("step", "best_ap", "best_epoch")} | {"metrics": timeless}
