"""Trackers that behave, and that do not."""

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
