"""Shows yolo-accel's own modules, and no library, a system that lacks what Windows lacks."""

import builtins
import os
from pathlib import Path

MISSING_MODULES = {"fcntl", "grp", "pty", "pwd", "resource", "termios"}
MISSING_NAMES = {
    "os": "fork getpgid getuid killpg mkfifo nice sched_getaffinity setsid statvfs sysconf uname O_NOCTTY O_NONBLOCK",
    "signal": "SIGALRM SIGBUS SIGCHLD SIGCONT SIGHUP SIGKILL SIGPIPE SIGQUIT SIGSTOP SIGUSR1 SIGUSR2 alarm",
    "faulthandler": "register unregister",
    "select": "epoll poll",
    "mmap": "MAP_SHARED PROT_READ PROT_WRITE",
    "sys": "",
}
real_import, real_open, real_replace = builtins.__import__, Path.open, os.replace
refused = set()


class Lacking:
    def __init__(self, module):
        self.module = module

    def __getattr__(self, name):
        if name in MISSING_NAMES[self.module.__name__].split():
            raise AttributeError(f"module {self.module.__name__!r} has no attribute {name!r}")
        return "win32" if name == "platform" else getattr(self.module, name)


def import_(name, globals=None, *args, **kwargs):
    is_ours = ((globals or {}).get("__package__") or "").startswith("yolo_accel")
    if is_ours and name in MISSING_MODULES:
        raise ModuleNotFoundError(name)
    module = real_import(name, globals, *args, **kwargs)
    return Lacking(module) if is_ours and name in MISSING_NAMES else module


def open_(path, *args, **kwargs):
    if str(path).startswith(("/proc/", "/sys/")):
        raise FileNotFoundError(path)
    return real_open(path, *args, **kwargs)


def replace(source, target):
    """Each file is open in another program when it is first replaced."""
    if os.path.exists(target) and str(target) not in refused:  # noqa: PTH110
        refused.add(str(target))
        raise PermissionError(13, "The file is being used by another process", str(target))
    real_replace(source, target)


builtins.__import__, Path.open, os.replace = import_, open_, replace
