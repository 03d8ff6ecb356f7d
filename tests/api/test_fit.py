"""`fit` and `resume`, called by real programs."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from msgspec.structs import replace

import yolo_accel
from tests.api.conftest import UNTIL_ASKED_TO_STOP
from tests.harness.jobs import ACCELERATE, TORCHRUN, Fault, metrics_of, result_of, status_of
from tests.harness.tiny import EPOCHS, write_data
from yolo_accel.distributed.launch import environment_for_own_ranks
from yolo_accel.runs.folder import Run

EVERY_EPOCH = list(range(1, EPOCHS + 1))


def epochs_in(job):
    return [int(line.split()[-1]) for line in job.output.splitlines() if line.startswith("callback")]


def test_fit_twice_in_one_busy_process_on_one_rank_and_on_two_and_from_a_thread(script, tmp_path, undisturbed):
    job = script("""
import json, os, signal, threading, torch
from concurrent.futures import ThreadPoolExecutor
torch.set_num_threads(2)
torch.ones(512, 512) @ torch.ones(512, 512)  # after this, a forked child would hang
signal.signal(signal.SIGTERM, lambda *_: None)
def surroundings():
    return dict(os.environ), os.getcwd(), [signal.getsignal(number) for number in signal.valid_signals()]
def fit(**options):
    seen, thread = [], threading.current_thread()
    def note(metrics):
        assert threading.current_thread() is thread
        seen.append(metrics)
    run = yolo_accel.fit(**TINY, callbacks=[note], **options)
    assert run.finished and seen == run.history
    assert all(map(os.path.isfile, (run.weights, run.last_weights, run.report)))
    return run
before = surroundings()
first = fit(devices="cpu")
second = ThreadPoolExecutor().submit(fit, processes=2).result()
assert surroundings() == before
print(json.dumps([[str(run.folder), str(run.weights), run.metrics, run.history] for run in (first, second)]))
""", env={"CUDA_VISIBLE_DEVICES": "-1"}).finish()  # fmt: skip
    for processes, (folder, weights, best, history) in enumerate(json.loads(job.output.splitlines()[-1]), 1):
        run = tmp_path / f"runs/train{processes}"
        assert (Path(folder), Path(weights), history) == (run, run / "weights/best.safetensors", metrics_of(run))
        assert result_of(run) == result_of(undisturbed(processes))
        assert yolo_accel.Metrics.__required_keys__ <= best.keys() <= yolo_accel.Metrics.__annotations__.keys()
        assert best["epoch"] == result_of(run)["best_epoch"]
    assert job.output.count("No GPU was found, so this run uses the CPU.") == 1  # the first asked for the CPU
    assert not list(job.folder.glob("yolo-accel-*"))


def test_callbacks_get_each_epoch_once_across_their_own_error_a_resume_and_a_restart(script, run, undisturbed):
    job = script(
        f"""
import os, time
def enough(metrics):
    if metrics["epoch"] == 1:
        while not os.path.exists(os.environ["TEST_JOB"] + "/late"):
            time.sleep(0.02)
        raise ZeroDivisionError("enough")
def show(metrics):
    print("callback", metrics["epoch"], flush=True)
try:
    yolo_accel.fit(**TINY | {{"save_every_steps": 0}}, out={str(run)!r}, callbacks=[enough, show])
except ZeroDivisionError as error:
    print(*error.__notes__, flush=True)
yolo_accel.resume({str(run)!r}, callbacks=[enough, show])
""",
        # The stop comes an epoch late. Then a crash loses the fourth epoch, after the callbacks have had it.
        faults=[
            Fault(f"(folder / 'late').touch()\n{UNTIL_ASKED_TO_STOP}", step=9),
            Fault("pause(); die(signal.SIGKILL)", step=17),
        ],
    )
    job.said("callback 4")
    job.release()
    job.finish()
    assert f"To go on: yolo_accel.resume({str(run)!r})" in job.output
    assert job.output.count("epoch 4/5") == 2
    assert epochs_in(job) == EVERY_EPOCH
    assert result_of(run) == result_of(undisturbed(1))


@pytest.mark.slow  # the notebook's test interrupts one rank
def test_ctrl_c_saves_two_ranks_and_ends_them_before_it_is_raised(script, run):
    job = script(
        f"""
import psutil
try:
    yolo_accel.fit(**TINY, out={str(run)!r}, processes=2)
except KeyboardInterrupt:
    print("children:", psutil.Process().children(recursive=True))
""",
        faults=[Fault(UNTIL_ASKED_TO_STOP, step=6)],
    )
    job.fired()
    os.killpg(job.process.pid, signal.SIGINT)
    job.finish()
    assert "children: []" in job.output
    assert status_of(run)["state"] == "interrupted"
    assert (run / f"checkpoints/step-{status_of(run)['step']:08}").exists() and status_of(run)["step"] > 6


@pytest.mark.slow
def test_two_jobs_at_once_each_with_its_own_time_limit_and_paths_and_numbers_as_programs_hold_them(script, tmp_path):
    script("""
import pathlib, numpy
from concurrent.futures import ThreadPoolExecutor
def fit(name, limit):
    return yolo_accel.fit(**TINY | {"epochs": numpy.int64(2)}, out=pathlib.Path("~", name), time_limit=limit)
stopped, whole = ThreadPoolExecutor().map(fit, ["stopped", "whole"], [0, 1e6])
assert whole.finished and not stopped.finished and stopped.metrics is None and stopped.weights.is_file()
""", env={"HOME": str(tmp_path)}).finish()  # fmt: skip
    assert [status_of(tmp_path / name)["state"] for name in ("stopped", "whole")] == ["interrupted", "finished"]


@pytest.mark.slow
def test_a_handler_of_the_caller_s_that_raises_saves_the_run_and_a_second_ctrl_c_does_not_wait(script, run):
    job = script(
        f"""
import signal, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
try:
    yolo_accel.fit(**TINY, out={str(run)!r})
except SystemExit:
    yolo_accel.resume({str(run)!r})
""",
        faults=[Fault(UNTIL_ASKED_TO_STOP, step=6), Fault("pause()", step=9)],
    )
    job.fired()
    job.process.terminate()
    job.said("saved step 7 of 20")
    job.fired(1)
    job.process.send_signal(signal.SIGINT)
    job.said("Interrupt again")
    job.process.send_signal(signal.SIGINT)
    assert "Stopped at once" in job.finish(-signal.SIGINT).output


def test_a_fault_is_raised_with_its_diagnosis_and_a_second_job_is_kept_out_of_the_folder(script, run):
    job = script(
        f"""
import contextlib, io, pickle
def intrude(metrics):
    try:
        yolo_accel.resume({str(run)!r})
    except yolo_accel.UserError as error:
        print(error.cause, flush=True)
try:
    with contextlib.redirect_stderr(io.StringIO()) as heard:
        yolo_accel.fit(**TINY, out={str(run)!r}, callbacks=[intrude])
except yolo_accel.TrainingError as error:
    error = pickle.loads(pickle.dumps(error))
    assert "epoch 1/5" in heard.getvalue() and "\\r" not in heard.getvalue()
    print("raised", [incident.kind for incident in error.incidents], error)
""",
        faults=[Fault("pause()", step=5), Fault("raise OSError('the cable is out')", step=6, once=False)],
    )
    job.said(f"{run} is in use by process {job.process.pid}")
    job.release()
    before, _, error = job.finish().output.partition("raised ['crash', 'crash'] Rank 0")
    assert "epoch 1/5" not in before
    assert "step, step 6" in error and "OSError: the cable is out" in error and "yolo_accel.resume(" in error
    assert "so another restart would not help" in error


def test_a_finished_run_is_returned_as_it_is_but_not_for_other_data(undisturbed, run, keywords, tmp_path):
    shutil.copytree(undisturbed(1), run)
    before, seen = result_of(run), []
    again = yolo_accel.fit(
        **keywords | {"data": shutil.copytree(keywords["data"], tmp_path / "copy")},
        out=run,
        resume=True,
        callbacks=[seen.append],
    )
    assert again.finished and again.history == metrics_of(run) and again.config.epochs == EPOCHS
    assert yolo_accel.resume(again) == again
    with pytest.raises(yolo_accel.UserError, match="The data has changed"):
        yolo_accel.resume(run, write_data(tmp_path / "other", seed=1))
    assert (result_of(run), seen) == (before, [])


def test_a_finished_run_notices_data_that_has_changed_in_place_and_does_not_need_it(undisturbed, run, tmp_path):
    shutil.copytree(undisturbed(1), run)
    data = write_data(tmp_path / "data", seed=1)
    Run(run).write_config(replace(Run(run).config(), data=str(data)))
    with pytest.raises(yolo_accel.UserError, match="The data has changed"):
        yolo_accel.fit(data, out=run, resume=True)
    shutil.rmtree(tmp_path / "data")
    assert yolo_accel.fit(data, out=run, resume=True).finished


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"epoch": 3}, "Did you mean `epochs`"),
        ({"epochs": 0}, "`epochs` cannot be 0"),
        ({"callbacks": print}, "not a list of functions"),
        ({"data": [1, 2]}, "not a path, a Dataset or a DatasetDict"),
        ({"data": None}, "No data was given"),
        ({"recipe": "nonesuch"}, "There is no recipe"),
    ],
)
def test_a_mistake_in_the_arguments_is_raised_before_anything_is_made(run, options, words):
    with pytest.raises(yolo_accel.UserError, match=words):
        yolo_accel.fit(**{"data": "demo", "out": run} | options)
    assert not run.exists()


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_launcher_s_variables_do_not_reach_the_ranks_and_several_callers_are_refused(monkeypatch, run, ranks):
    launcher = dict.fromkeys(("RANK", "LOCAL_RANK", "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS"), "0")
    launcher |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(ranks))
    launcher |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1", "TORCHELASTIC_RUN_ID": "none"}
    before = dict(os.environ)
    for name, value in launcher.items():
        monkeypatch.setenv(name, value)
    if ranks == 1:
        assert environment_for_own_ranks().keys() | {"OMP_NUM_THREADS"} == before.keys() | {"OMP_NUM_THREADS"}
    else:
        with pytest.raises(yolo_accel.UserError, match=r"(?s)rank 0 of a launcher's 2.*plain `python`"):
            yolo_accel.fit("demo", out=run)
    assert dict(os.environ) == before | launcher and not run.exists()


@pytest.mark.slow
@pytest.mark.parametrize("launcher", [[*TORCHRUN, "--standalone", "--local-addr", "127.0.0.1"], ACCELERATE])
def test_a_program_that_is_a_launcher_s_only_process_trains_as_any_other(script, run, undisturbed, launcher):
    script(f"yolo_accel.fit(**TINY, out={str(run)!r}, processes=2)", under=launcher).finish()
    assert result_of(run) == result_of(undisturbed(2))
