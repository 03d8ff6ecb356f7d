"""Healthy runs must raise no alarm and exit promptly, also with two busy loops on every core.

python -m benchmarks.healthy [--runs 20]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.harness import tiny
from tests.harness.jobs import ACCELERATE, CLI, MODULE, TORCHRUN, Job, incidents_of
from yolo_accel.distributed.machine import count_cores

WAYS = {
    "yolo-accel, 1": [*CLI, "train"],
    "yolo-accel, 2": [*CLI, "train", "--processes", 2],
    "accelerate, 1": [*ACCELERATE, *MODULE],
    "accelerate, 2": [*ACCELERATE, "--multi_gpu", "--num_processes", 2, "--main_process_port", 0, *MODULE],
    "torchrun, 2": [*TORCHRUN, "--standalone", "--nproc-per-node", 2, *MODULE],
}
EXIT_WITHIN = 5  # seconds after the last output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=20)
    runs, failures, load = parser.parse_args().runs, 0, []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        options = tiny.options(tiny.write_data(folder / "data"), tiny.write_weights(folder / "tiny.safetensors"))
        try:
            for number in range(runs):
                if number == runs // 2:
                    load = [
                        subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2 * count_cores())
                    ]
                way, run = list(WAYS)[number % len(WAYS)], folder / str(number)
                job = Job([*WAYS[way], *options, "--out", run], folder, env={"YOLO_ACCEL_CACHE": name}).finish()
                alarms, lag = [incident["kind"] for incident in incidents_of(run)], job.ended - job.lines[-1][0]
                failures += bool({"stall", "crash"} & set(alarms)) or lag > EXIT_WITHIN
                print(
                    f"{way:<14} {'loaded' if load else 'idle':<7} exit after {lag:4.1f} s   incidents: {alarms}",
                    flush=True,
                )
        finally:
            for process in load:
                process.kill()
    print(f"{runs - failures} of {runs} runs raised no stall or crash, and exited within {EXIT_WITHIN} s.")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
