import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def cache_folder(tmp_path_factory):
    """Tests never touch the cache of the person who runs them."""
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("YOLO_ACCEL_CACHE", str(folder))
        yield folder


@pytest.fixture(scope="session")
def assets():
    """The folder of real data sets and reference files."""
    if "YOLO_ACCEL_TEST_ASSETS" not in os.environ:
        pytest.skip("YOLO_ACCEL_TEST_ASSETS does not name the folder of real data")
    return Path(os.environ["YOLO_ACCEL_TEST_ASSETS"]).resolve()
