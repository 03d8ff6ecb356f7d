import sys

import pytest

from yolo_accel.config import validated

UNTIL_ASKED_TO_STOP = "while not watch.asked_to_stop: time.sleep(0.02)"  # a fault's code


@pytest.fixture(scope="session")
def keywords(tiny_options):
    """The tiny run's options, as `fit` takes them."""
    flags = {flag[2:].replace("-", "_"): str(value) for flag, value in zip(*[iter(tiny_options)] * 2, strict=True)}
    return {key: getattr(validated(flags), key) for key in flags}


@pytest.fixture
def script(start, tmp_path, keywords):
    """Runs a user's program, which has no `__main__` guard, with the tiny run's options as TINY."""

    def script(code, under=(sys.executable,), **settings):
        (path := tmp_path / "program.py").write_text(f"import yolo_accel\nTINY = {keywords}\n{code}")
        return start(*under, path, **settings)

    return script
