import os
from pathlib import Path
from typing import NamedTuple

import pytest
from filelock import FileLock

from tests.harness import tiny
from tests.harness.jobs import CLI, MODULE, Job
from yolo_accel.cli import main

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # some tests import onnxruntime themselves


@pytest.fixture(scope="session", autouse=True)
def cache_folder(tmp_path_factory):
    """Tests never touch the cache of the person who runs them."""
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("YOLO_ACCEL_CACHE", str(folder))
        yield folder


@pytest.fixture(scope="session")
def assets():
    """The folder of real data sets and reference files."""
    if "YOLO_ACCEL_TEST_ASSETS" not in os.environ:
        pytest.skip("YOLO_ACCEL_TEST_ASSETS does not name the folder of real data")
    return Path(os.environ["YOLO_ACCEL_TEST_ASSETS"]).resolve()


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """One folder for all of pytest-xdist's workers."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    return tiny.write_data(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def tiny_options(tiny_data, tmp_path_factory):
    return tiny.options(tiny_data, tiny.write_weights(tmp_path_factory.mktemp("weights") / "tiny.safetensors"))


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


class Ended(NamedTuple):
    status: int
    stdout: str
    stderr: str


@pytest.fixture
def command(capfd, monkeypatch, tmp_path):
    """Runs `yolo-accel` in this process, which saves importing torch each time, and requires an exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # so that the command leaves this process's threads alone

    def command(*arguments, status=0):
        capfd.readouterr()
        with pytest.raises(SystemExit) as exit:
            main(list(map(str, arguments)))
        ended = Ended(exit.value.code or 0, *capfd.readouterr())
        assert ended.status == status, ended.stderr
        return ended

    return command


@pytest.fixture
def start(tmp_path):
    """Starts a command. Whatever a failed test leaves running is ended."""
    jobs = []

    def start(*command, **settings):
        jobs.append(Job(command, tmp_path, **settings))
        return jobs[-1]

    yield start
    for job in jobs:
        job.kill()


@pytest.fixture
def train(start, tiny_options, run):
    """Starts the tiny run: by default as `yolo-accel train`, or else `under` a launcher."""

    def train(*options, under=None, **settings):
        program = [*under, *MODULE] if under else [*CLI, "train"]
        return start(*program, *tiny_options, "--out", run, *options, **settings)

    return train


@pytest.fixture(scope="session")
def undisturbed(tiny_options, shared_folder):
    """The folder of the tiny run on so many processes, with nothing done to it."""

    def undisturbed(processes, *options):
        run = shared_folder / "_".join(map(str, ["undisturbed", processes, *options]))
        with FileLock(f"{run}.lock"):
            if not run.exists():
                Job(
                    [*CLI, "train", *tiny_options, "--processes", processes, "--out", run, *options], shared_folder
                ).finish()
        return run

    return undisturbed
