"""What the report costs, in CPU time: in a real run with default settings, and on large generated validations.

python -m benchmarks.report [options of `yolo-accel train`]
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.harness.jobs import CLI, Fault, Job, wait_for
from tests.report.scenes import crowded, matched
from yolo_accel.report import stored
from yolo_accel.report.analysis import analyse
from yolo_accel.report.record import Record
from yolo_accel.runs.folder import Run

# It runs inside the rank, as training begins.
BEGIN = """
import threading
exhibits, spent = the("Exhibits"), {"analyses": [], "endings": []}
def timed(name, method, clock):
    def timed_method():
        began, result = clock(), method()
        spent[name].append(clock() - began)
        drawing = next(thread for thread in threading.enumerate() if thread.name == "report")
        drawn = time.clock_gettime(time.pthread_getcpuclockid(drawing.ident))
        totals = {"pictures": drawn, "rank": time.process_time()}
        (folder / "costs").write_text(json.dumps(spent | totals))
        return result
    return timed_method
exhibits.for_checkpoint = timed("analyses", exhibits.for_checkpoint, time.process_time)
exhibits.finish = timed("endings", exhibits.finish, time.monotonic)
"""


def page_cost(run: Run) -> float:
    began = time.process_time()
    from yolo_accel.report.page import write_report

    write_report(Record.of(run, run.status(), "finished"), run.report)
    return time.process_time() - began


def of_a_run(run: Run) -> None:
    command = [*CLI, "train", *(sys.argv[1:] or ["demo"]), "--out", run.path]
    env, pages = {"CUDA_VISIBLE_DEVICES": None, "HF_HUB_OFFLINE": None}, set()
    job = Job(command, run.path.parent, [Fault(BEGIN, phase="data")], env, cwd=Path.cwd())

    def has_ended() -> bool:
        pages.update(path.stat().st_mtime_ns for path in run.path.glob("report.html"))
        return job.process.poll() is not None

    wait_for(has_ended, 86400)
    costs = json.loads((job.finish().folder / "costs").read_text())
    first, later = page_cost(run), page_cost(run)
    parts = {
        "analyses": sum(costs["analyses"]),
        "pictures": costs["pictures"],
        "pages": first + later * (len(pages) - 1),
    }
    print(", ".join(f"{name} {seconds:.2f} s" for name, seconds in parts.items()), f"({len(pages)} pages)")
    print(f"{sum(parts.values()) / costs['rank']:.2%} of the rank's {costs['rank']:.0f} s")
    print(f"At the end: {costs['analyses'][-1] + costs['endings'][0] + later:.2f} s")


def of_a_large_validation(run: Run, classes: int, images: int = 5000, unsure: int = 284) -> None:
    (truth, sure), random, count = crowded(classes, images), np.random.default_rng(0), images * unsure
    boxes, scores = random.uniform(5, 50, (count, 4)), random.uniform(0.001, 0.05, count)
    rows = np.vstack([sure, np.column_stack([np.arange(count) % images, boxes, scores, np.arange(count) % classes])])
    matching = matched([str(number) for number in range(classes)], truth, rows[rows[:, 0].argsort(kind="stable")])
    began = time.process_time()
    stored.write(run, stored.BEST, analyse(matching, 1))
    print(
        f"{images} images, {len(rows):,} detections, {classes} classes: analysis {time.process_time() - began:.2f} s,"
        f" page {page_cost(run):.2f} s and {run.report.stat().st_size / 1e6:.1f} MB"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        run = Run(Path(name, "run"))
        of_a_run(run)
        for classes in (80, 1200):
            of_a_large_validation(run, classes)


if __name__ == "__main__":
    main()
