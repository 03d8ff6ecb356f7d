"""What the watchdog and the checkpoints cost, in a real run with default settings.

    python -m benchmarks.overheads [options of `yolo-accel train`]

The watchdog's cost is CPU time: the monitor's process, the heartbeat's thread, and the loop's own marks.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from tests.harness.jobs import CLI, Fault, Job, metrics_of

# It runs inside the rank, as training begins.
BEGIN = """
import psutil, threading, timeit
saver, monitor = the("Saver"), psutil.Process(watch._monitor.pid)
heartbeat = next(thread for thread in threading.enumerate() if thread.name == "heartbeat")
def spent():
    beats = time.clock_gettime(time.pthread_getcpuclockid(heartbeat.ident))
    return {"monitor": sum(monitor.cpu_times()[:2]), "heartbeat": beats, "wall": time.monotonic()}
def marks():
    watch.tick(), watch.tick()
    with watch.waiting("all-reduce", count=0), watch.reading("image.jpg"):
        pass
first, write, saves, marking = spent(), saver._write, [], timeit.timeit(marks, number=1000) / 1000
def timed_write():
    began = time.monotonic()
    write()
    saves.append(time.monotonic() - began)
    totals = {key: value - first[key] for key, value in spent().items()}
    (folder / "costs").write_text(json.dumps(totals | {"saves": saves, "marks": marking}))
saver._write = timed_write
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        command, began = [*CLI, "train", *(sys.argv[1:] or ["demo"]), "--out", Path(name, "run")], time.monotonic()
        env = {"CUDA_VISIBLE_DEVICES": None, "HF_HUB_OFFLINE": None}
        job = Job(command, name, [Fault(BEGIN, phase="data")], env, cwd=Path.cwd()).finish(patience=86400)
        costs, last = json.loads((job.folder / "costs").read_text()), metrics_of(Path(name, "run"))[-1]
    wall, saves = costs["wall"], costs["saves"][:-1]
    print(
        f"{time.monotonic() - began:.0f} s, {wall:.0f} of them training: AP {last['ap']:.3f}, AP50 {last['ap50']:.3f}"
    )
    print(f"Monitor {costs['monitor'] / wall:.2%} and heartbeat {costs['heartbeat'] / wall:.2%} of one core")
    print(f"Marks: {costs['marks'] * 1e6:.0f} us, in a step of {wall / last['step'] * 1e3:.0f} ms")
    print(f"Checkpoints: {len(saves)} on the way, {sum(saves) / wall:.2%} of the time; last {costs['saves'][-1]:.2f} s")


if __name__ == "__main__":
    main()
