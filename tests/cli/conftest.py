import pytest

from support.commands import Commands


@pytest.fixture
def runroster(database_url):
    """Commands on a migrated database with nothing in it."""
    return Commands(database_url=database_url)
