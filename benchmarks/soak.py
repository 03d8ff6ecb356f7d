"""Hit one two-rank run with seeded random faults, and compare its end with that of an undisturbed run.

    python -m benchmarks.soak [--faults 30] [--seed 0]

The faults come from outside, at random moments: in a step, a validation or a save.
"""

import argparse
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from tests.harness import tiny
from tests.harness.jobs import CLI, Job, incidents_of, result_of, status_of, wait_for

FAULTS = {
    "kill a rank": 8,
    "crash a rank": 4,
    "freeze a rank": 5,
    "kill the launcher": 2,
    "kill everything": 3,
    "flip a bit": 2,
    "cut a checkpoint": 2,
}
SIGNALS = {"kill a rank": signal.SIGKILL, "crash a rank": signal.SIGSEGV, "freeze a rank": signal.SIGSTOP}
EPOCHS_PER_FAULT = 8


def newest_step(run: Path) -> int:
    return max((int(path.name[5:]) for path in run.glob("checkpoints/step-*")), default=0)


def ranks_of(job: Job) -> list[psutil.Process]:
    return sorted(
        (p for p in job.processes() if "yolo_accel.train" in p.cmdline()[2:4]), key=lambda p: p.environ()["RANK"]
    )


def damage(run: Path, fault: str, chance: random.Random) -> None:
    path = chance.choice(sorted(max(run.glob("checkpoints/step-*")).glob("*.safetensors")))
    content = bytearray(path.read_bytes())
    position = chance.randrange(len(content))
    content[position] ^= 1
    path.write_bytes(content if fault == "flip a bit" else content[:position])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--faults", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    chance, began = random.Random(args.seed), time.monotonic()
    faults = chance.choices(list(FAULTS), list(FAULTS.values()), k=args.faults)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        whole, run, env = folder / "whole", folder / "soaked", {"YOLO_ACCEL_CACHE": name}
        options = tiny.options(tiny.write_data(folder / "data"), tiny.write_weights(folder / "tiny.safetensors"))
        epochs = EPOCHS_PER_FAULT * (args.faults + 1)
        options += ["--processes", 2, "--epochs", epochs, "--close-mosaic", epochs // 3, "--save-every-steps", 3]
        Job([*CLI, "train", *options, "--out", whole], folder, env=env).finish(patience=3600)

        command = [*CLI, "train", *options, "--stall-timeout", 6, "--out", run, "--resume"]
        job = Job(command, folder, env=env)
        try:
            for number, fault in enumerate(faults, 1):
                target = max(number * EPOCHS_PER_FAULT * tiny.STEPS_PER_EPOCH, newest_step(run) + 3)
                wait_for(lambda target=target: newest_step(run) >= target)
                time.sleep(chance.uniform(0, 0.15))
                print(f"{number:3}: {fault}, after step {newest_step(run)}", flush=True)
                if fault in SIGNALS:
                    ranks = ranks_of(job)
                    chance.choice(ranks).send_signal(SIGNALS[fault])
                    psutil.wait_procs(ranks, 60)
                    continue
                if fault == "kill the launcher":
                    job.process.kill()
                    job.require_no_leftovers()
                job.kill()
                if fault in ("flip a bit", "cut a checkpoint"):
                    damage(run, fault, chance)
                job = Job(command, folder, env=env)
            job.finish()
        finally:
            job.kill()

        ours, expected = result_of(run), result_of(whole)
        different = [key for key in ours | expected if ours.get(key) != expected.get(key)]
        print(f"Faults: {dict(Counter(faults))}")
        print(f"Incidents: {dict(Counter(incident['kind'] for incident in incidents_of(run)))}")
        print(
            f"{status_of(run)['step']} steps, {status_of(run)['restarts']} restarts, {time.monotonic() - began:.0f} s"
        )
    print(f"DIFFERENT from the undisturbed run: {different}" if different else "The same bits as the undisturbed run.")
    sys.exit(bool(different))


if __name__ == "__main__":
    main()
