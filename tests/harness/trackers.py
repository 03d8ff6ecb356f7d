"""Trackers that behave, and that do not."""

import ctypes
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

from accelerate.tracking import GeneralTracker


class Writes(GeneralTracker):
    name, requires_logging_directory, tracker = "test", True, None

    def __init__(self, run_name, logging_dir):
        super().__init__()
        self.path, self.lines = Path(logging_dir, "tracked"), []

    def store_init_configuration(self, values):
        pass

    def log(self, values, step):
        self.lines.append(f"{step}:{values['ap']}")

    def finish(self):
        self.path.write_text("\n".join([*self.lines, "finished"]))


class Prompts(Writes):
    def start(self):
        input()


class Raises(Writes):
    def log(self, values, step):
        raise ConnectionError("the server is down")


class BlocksInFinish(Writes):
    def finish(self):
        time.sleep(1000)


class LeavesAThread(Writes):
    def start(self):
        threading.Thread(target=time.sleep, args=(1000,), daemon=False).start()


class Slow(Writes):
    """It needs longer at the end than the rest of the teardown is given."""

    def log(self, values, step):
        time.sleep(0.8)
        super().log(values, step)

    def finish(self):
        time.sleep(2)
        super().finish()


class Crashes(Writes):
    def log(self, values, step):
        print("signing in with", os.environ["SOME_TOKEN"])
        ctypes.string_at(0)


class Prints(Writes):
    def log(self, values, step):
        print("got step", step)


class StartsAService(Writes):
    def start(self):
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(1000)"], start_new_session=True)
        print("service started")
