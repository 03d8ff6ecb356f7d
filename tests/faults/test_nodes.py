"""Several nodes on loopback, each with its own launcher and folders."""

import shutil
import signal
import socket
import sys
import time

import pytest

from tests.harness import tiny
from tests.harness.jobs import (
    ACCELERATE,
    CLI,
    ROOT,
    TORCHRUN,
    Fault,
    free_port,
    incidents_of,
    result_of,
    status_of,
    wait_for,
)


@pytest.fixture
def by_hand(train, tmp_path):
    """Starts one rank with the variables that a script would set."""
    port = free_port()

    def by_hand(rank, *options, ranks=2, port=port, **settings):
        env = {"RANK": str(rank), "WORLD_SIZE": str(ranks), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
        return train(*options, under=[sys.executable], env=env, **settings)

    return by_hand


@pytest.fixture
def node(train):
    port = free_port()

    def node(number, *options, **settings):
        place = ["--nnodes", 2, "--node-rank", number, "--master-addr", "127.0.0.1", "--master-port", port]
        return train(*options, under=[*TORCHRUN, *place], **settings)

    return node


def test_the_config_for_several_nodes_restarts_after_a_crash(train, run, undisturbed):
    launcher = [
        *ACCELERATE,
        "--config_file",
        ROOT / "accelerate_configs/several_nodes.yaml",
        "--main_process_port",
        free_port(),
    ]
    faults = [Fault("ctypes.string_at(0)", 1, step=6)]
    jobs = [train(under=[*launcher, "--machine_rank", number], faults=faults) for number in range(2)]
    for job in jobs:
        assert job.finish().output.count("crashed with SIGSEGV") == 1
    assert [(incident["kind"], incident["rank"]) for incident in incidents_of(run)] == [("crash", 1)]
    assert result_of(run) == result_of(undisturbed(2))


@pytest.mark.parametrize(
    ("lost", "number"),
    [
        (1, signal.SIGKILL),
        (0, signal.SIGSTOP),  # which also freezes the store
        pytest.param(0, signal.SIGKILL, marks=pytest.mark.slow),
        pytest.param(1, signal.SIGSTOP, marks=pytest.mark.slow),
    ],
)
def test_a_node_that_is_killed_or_cut_off_is_named_by_the_other(node, start, run, undisturbed, lost, number):
    faults = [Fault("time.sleep(2); (folder / 'ready').touch(); pause()", lost, step=6)]
    jobs = [node(n, "--stall-timeout", 8, faults=faults) for n in range(2)]
    wait_for((jobs[lost].folder / "ready").exists)
    jobs[lost].signal_all(signal.SIGSTOP)
    jobs[lost].signal_all(number)
    cut = time.time()
    survivor = jobs[1 - lost]
    assert survivor.said(f"(rank {lost}) is gone or cut off") - cut < 15
    if (lost, number) == (0, signal.SIGSTOP):  # torchrun itself now waits on the frozen store; our ranks do not
        wait_for(lambda: len(survivor.processes()) == 1, 20)
        jobs[lost].kill()
    assert survivor.finish(1).ended - cut < 40
    jobs[lost].kill()
    start(*CLI, "resume", run).finish()
    assert result_of(run) == result_of(undisturbed(2))


def test_nodes_need_no_shared_folder_to_name_a_frozen_rank(node, run, tmp_path, tiny_data):
    elsewhere = ("--out", tmp_path / "other", "--data", shutil.copytree(tiny_data, tmp_path / "copy"))
    first = node(0, "--stall-timeout", 6)
    second = node(1, "--stall-timeout", 6, *elsewhere, faults=[Fault("hold_the_gil()", 1, step=6)])
    for job in (first, second):
        assert "Rank 1 on" in job.finish(1).output
    assert "in hold_the_gil" in incidents_of(run, "stall")[0]["message"]


def test_a_rank_that_never_comes_is_named(by_hand, run):
    jobs = [by_hand(rank, "--stall-timeout", 4, ranks=3) for rank in range(2)]
    for job in jobs:
        assert "Rank 2 of 3 never joined" in job.finish(1).output
    assert status_of(run)["state"] == "failed"


def test_a_node_that_never_comes_ends_the_launcher_of_our_config(train):
    config = ROOT / "accelerate_configs/several_nodes.yaml"
    job = train(
        under=[*ACCELERATE, "--config_file", config, "--main_process_port", free_port(), "--rdzv_conf", "timeout=3"]
    )
    assert "1/2 clients joined" in job.finish(1).output


def test_a_port_in_use_is_named(by_hand):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is in use" in by_hand(0, port=port).finish(2).output


@pytest.mark.parametrize("what", ["options", "data", "versions"])
def test_ranks_that_differ_are_refused_with_the_difference(by_hand, run, tmp_path, what):
    options, faults, words = {
        "options": (["--seed", 7], [], "seed is not set on rank 0 and 7 on rank 1"),
        "data": (
            ["--data", tiny.write_data(tmp_path / "other", train=17)],
            [],
            "train images is 18 on rank 0 and 17 on rank 1",
        ),
        "versions": (
            [],
            [Fault("import accelerate; accelerate.__version__ = '0.9'", 1, "rendezvous")],
            "0.9 on rank 1",
        ),
    }[what]
    for job in [by_hand(0), by_hand(1, *options, faults=faults)]:
        assert job.finish(2).output.count(words) == 1
    assert not (run / "checkpoints").exists()
