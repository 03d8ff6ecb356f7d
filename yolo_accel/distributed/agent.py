"""Accelerate's launcher, as the supervisor runs it: `python -m yolo_accel.distributed.agent N -m MODULE ...`.

It ignores the user's default Accelerate config, and says nothing of a failure, since the monitor has said it better.
"""

import logging
import os
import sys
from contextlib import redirect_stderr

from yolo_accel.config import built_in
from yolo_accel.imports import heavy_imports


def main(processes: str, *program: str) -> None:
    with heavy_imports():
        from accelerate.commands.launch import launch_command, launch_command_parser

    logging.disable(logging.ERROR)
    config = built_in("accelerate_configs") / "several_gpus.yaml"
    options = ["--config_file", str(config), "--num_processes", processes, "--max_restarts", "0", "--quiet"]
    with open(os.devnull, "w") as nowhere, redirect_stderr(nowhere):  # noqa: PTH123
        launch_command(launch_command_parser().parse_args([*options, *program]))


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # unloading torch takes a second
