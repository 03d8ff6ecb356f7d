"""The board, and what an observer reads from it."""

import os
import subprocess
import sys
import tempfile
import time

import pytest

from yolo_accel.distributed.board import LITTER_AFTER, Board, Hello, remove_litter
from yolo_accel.distributed.launch import new_launch
from yolo_accel.distributed.observer import Observer
from yolo_accel.distributed.watch import outcome_of
from yolo_accel.processes import ProcessId


@pytest.fixture
def process(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        yield process
        process.kill()


def board_of(pid, job=0, age=0):
    board = Board(new_launch("supervised", pid, job))
    board.open()
    os.utime(board.launch.folder, (time.time() - age,) * 2)
    return board


def observer_of(process):
    board = board_of(process.pid)
    board.attempt.post("hello-0", Hello(ProcessId.of(process.pid), None))
    return Observer(board, 0)


def test_only_an_old_board_whose_launcher_is_gone_is_litter(process, tmp_path):
    old = LITTER_AFTER + 60
    board_of(process.pid, 0, old)
    kept = [board_of(process.pid, 1), board_of(os.getpid(), 0, old)]
    process.kill(), process.wait()
    remove_litter()
    assert set(tmp_path.iterdir()) == {board.launch.folder for board in kept}


@pytest.mark.parametrize(("kills", "death"), [([0, 0, 1], "OOM"), ([1, 1, 1], "SIGKILL")])
def test_the_kernel_s_kill_counts_even_if_the_rank_is_slow_to_die(process, monkeypatch, kills, death):
    count = 0
    monkeypatch.setattr("yolo_accel.distributed.observer._oom_kills", lambda: count)
    observer = observer_of(process)
    for count in kills:  # noqa: B007
        observer.slot.beats += 10
        assert not observer.view().died_of and not observer.view().died_of
    process.kill(), process.wait()
    assert observer.view().died_of == death


def test_a_crash_in_windows_words_is_named(process):
    observer = observer_of(process)
    observer.board.stacks(0).write_text(
        "Windows fatal exception: access violation\n\n"
        'Current thread 0x00001 (most recent call first):\n  File "a.py", line 1 in decode\n'
    )
    process.kill(), process.wait()
    assert (observer.view().died_of, observer.view().stack) == ("SIGSEGV", '  File "a.py", line 1 in decode')


def test_a_library_s_error_takes_no_secret_into_the_run(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "not-a-real-token")
    assert outcome_of(ValueError("refused: not-a-real-token"), False).message == "ValueError: refused: ***"
