"""`python -m yolo_accel.train` is `yolo-accel train`, for launchers that take a module."""

import sys

from yolo_accel.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
