"""The page keeps up with a run through its faults, and is never one of them."""

import os

from tests.harness.jobs import ACCELERATE, CLI, Fault, incidents_of, result_of, status_of, wait_for
from tests.report.scenes import text_of


def exhibits_of(run):
    return {path.name: path.read_bytes() for path in (run / "report-data").iterdir()}


def test_through_a_kill_a_crash_and_a_resume(train, start, run, undisturbed):
    page = run / "report.html"
    job = train(faults=[Fault("pause()", step=9)])
    job.fired()
    wait_for(lambda: page.exists() and "2 of 5 epochs" in (text := text_of(page)) and "The weights after" in text)
    assert "running" in text_of(page) and "At step" in text_of(page)
    wait_for(lambda: status_of(run)["step"] == 9)
    job.kill()
    start(*CLI, "report", run).finish()
    assert "The run was killed at step 9 of 20" in text_of(page) and f"yolo-accel resume {run}" in text_of(page)

    (run / "report-data/best.json").unlink()  # as if the kill had come before it was written
    crash = Fault("the('Exhibits').finish(); raise ValueError('<b>no</b> good')", step=9)
    train("--resume", under=ACCELERATE, faults=[crash]).finish(1)
    assert "The run failed at step 9 of 20" in text_of(page) and "ValueError: <b>no</b> good" in text_of(page)
    assert "The weights after epoch" in text_of(page)

    start(*CLI, "resume", run).finish()
    assert exhibits_of(run) == exhibits_of(undisturbed(1))
    assert "finished" in text_of(page) and "1 incident and 0 restarts" in text_of(page)


def test_a_report_that_fails_or_hangs_costs_the_run_nothing(train, run, undisturbed):
    broken = (
        "from yolo_accel.training import exhibits\n"
        "exhibits.analyse = lambda *_: 1 / 0\n"
        "exhibits.pictures.as_jpeg = lambda _: time.sleep(1000)"
    )
    job = train(faults=[Fault(broken, phase="model"), Fault("pause()", phase="preflight")])
    job.fired(1)
    (run / "report-data").mkdir()
    os.mkfifo(run / "report-data/best.json")  # reading it never returns
    job.release()
    job.finish()
    assert job.output.count("the report will lack a part (ZeroDivisionError") == 1
    assert not (run / "report.html").exists() and not incidents_of(run)
    assert result_of(run) == result_of(undisturbed(1))
