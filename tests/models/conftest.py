import pytest

from tests.models.files import write_libreyolo


@pytest.fixture(scope="session")
def libreyolo_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("libreyolo") / "LibreYOLO9t.pt"
    write_libreyolo(path, "t")
    return path
