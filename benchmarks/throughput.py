"""Images a second and peak memory, beside Ultralytics: yolov9t, no weights, every layer trained.

    python benchmarks/throughput.py DATA_FOLDER --peer-python PYTHON_WITH_ULTRALYTICS

The first epoch, which fills caches on both sides, is left out of the speed. Memory is the proportional set size of
the whole process tree.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from peer import offline_environment

PEER = """
import json, os, sys, time, torch
from ultralytics import YOLO

data, out, model, epochs, imgsz, batch = sys.argv[1:4] + [int(n) for n in sys.argv[4:]]
clock = {}

def log_epoch(trainer):
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    with open(out + "/metrics.jsonl", "a") as file:
        speed = len(trainer.train_loader.dataset) / (time.perf_counter() - clock["began"])
        print(json.dumps({"images_per_s": speed}), file=file)

os.makedirs(out)
yolo = YOLO(model + ".yaml")
# It holds torch to one thread on the CPU.
yolo.add_callback("on_train_start", lambda _: torch.set_num_threads(len(os.sched_getaffinity(0))))
yolo.add_callback("on_train_epoch_start", lambda _: clock.update(began=time.perf_counter()))
yolo.add_callback("on_train_epoch_end", log_epoch)
sizes = {"epochs": epochs, "imgsz": imgsz, "batch": batch}
yolo.train(data=data, pretrained=False, close_mosaic=0, plots=False, project=out, **sizes)
"""


def measure(command: list[object], out: Path, env: dict[str, str]) -> tuple[float, list[float]]:
    """Images a second, and the peak memory in MB of each epoch."""
    metrics, peaks = out / "metrics.jsonl", {}
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(
            list(map(str, command)), stdout=log, stderr=subprocess.STDOUT, env=os.environ | env, cwd=out.parent
        )
        while process.poll() is None:
            epoch = len(metrics.read_text().splitlines()) if metrics.exists() else 0
            with suppress(psutil.Error):
                used = sum(one.memory_full_info().pss for one in [process, *process.children(recursive=True)])
                peaks[epoch] = max(peaks.get(epoch, 0), used / 1e6)
            time.sleep(0.5)
        if process.returncode:
            log.seek(0)
            sys.exit(log.read()[-3000:])
    speeds = [json.loads(line)["images_per_s"] for line in metrics.read_text().splitlines()]
    return (len(speeds) - 1) / sum(1 / speed for speed in speeds[1:]), [peaks.get(n, 0) for n in range(len(speeds))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder with a data.yaml")
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--model", default="yolov9t")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--imgsz", type=int, default=320)
    parser.add_argument("--batch-size", type=int, default=16)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data = shutil.copytree(args.data, folder / "data", copy_function=shutil.copyfile)  # the peer writes into it
        env = offline_environment(folder)
        sizes = {"--epochs": args.epochs, "--imgsz": args.imgsz, "--batch-size": args.batch_size}
        ours = [sys.executable, "-m", "yolo_accel", "train", "--data", data, "--model", args.model, "--weights", "none"]
        ours += ["--close-mosaic", 0, "--out", folder / "ours", *(part for pair in sizes.items() for part in pair)]
        peer = [args.peer_python, "-c", PEER, data / "data.yaml", folder / "peer", args.model, *sizes.values()]
        results = {
            "yolo-accel": measure(ours, folder / "ours", env),
            "Ultralytics": measure(peer, folder / "peer", env),
        }

    for side, (speed, peaks) in results.items():
        print(f"{side:<12} {speed:7.1f} images/s   peak MB by epoch: {' '.join(f'{peak:.0f}' for peak in peaks)}")
    (our_speed, our_peaks), (their_speed, their_peaks) = results.values()
    print(f"{our_speed / their_speed:.2f} times the speed, in {max(our_peaks) / max(their_peaks):.2f} times the memory")


if __name__ == "__main__":
    main()
