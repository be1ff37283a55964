import pytest

from support.legacy import File


@pytest.fixture
def legacy(tmp_path):
    """An empty legacy file, alone in its folder."""
    folder = tmp_path / "orgii"
    folder.mkdir()
    file = File(folder / "sessions.db")
    yield file
    file.connection.close()
