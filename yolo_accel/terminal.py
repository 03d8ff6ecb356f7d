"""What a person reads. Users' text stays text: no markup, and no control characters."""

import os
import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TextIO
from urllib.parse import unquote

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_SECRET_VARIABLE = re.compile(r"TOKEN(?!IZER)|KEY|SECRET|PASSW|CREDENTIAL", re.I)
_SECRET_IN_QUERY = re.compile(rf"([?&][\w.-]*(?:{_SECRET_VARIABLE.pattern})\w*=)([^&\s]+)", re.I)
_SHORTEST_SECRET = 6  # shorter values are switches, such as `false`
USERINFO = re.compile(r"(?<=://)([^/\s:]+:\S+|[^/\s]+)@")  # a password may hold a bare slash


def plain(text: str) -> str:
    """Spell out control characters, so that a file's name cannot drive the terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def without_secrets(text: str) -> str:
    """For a library's words: hide the passwords and tokens that addresses and variables hold."""
    secrets = {value.strip() for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)}
    values = " ".join(os.environ.values())
    secrets |= {form for _, secret in _SECRET_IN_QUERY.findall(values) for form in (secret, unquote(secret))}
    for userinfo in USERINFO.findall(values):
        user, _, password = userinfo.partition(":")
        secrets |= {password or user, unquote(password or user)}
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***") if len(secret) >= _SHORTEST_SECRET else text
    return _SECRET_IN_QUERY.sub(r"\1***", USERINFO.sub("***@", text))


def say(text: str, stream: TextIO | None = None) -> None:
    """Tell the user, on standard error: standard output is kept for results."""
    stream = stream or sys.stderr
    # On a terminal the line may hold a progress bar, which redraws itself below.
    clear_line = "\r\x1b[K" if stream.isatty() else ""
    with suppress(OSError):  # a closed terminal must not cost the checkpoint that follows it
        stream.write(f"{clear_line}{plain(text)}\n")
        stream.flush()


def quoted(path: str | os.PathLike[str]) -> str:
    """For a command that the user may paste. With forward slashes, a plain path suits Windows' shells too."""
    return shlex.quote(os.fspath(path).replace(os.sep, "/"))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Aligned columns: the first to the left, the rest to the right."""
    lines = [list(header), *([plain(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]).rstrip() for line in lines
    )


def duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    return f"{seconds:.0f} s" if seconds < 120 else f"{minutes} min" if minutes < 120 else f"{seconds / 3600:.1f} h"
