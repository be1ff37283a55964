import json

import pytest

from support import legacy as legacy_files
from support import teams


@pytest.fixture
async def team(local, sql):
    """As everywhere, but with no server: these tests block their event loop while a command runs."""
    return await teams.create(local, sql)


@pytest.fixture
def printed(runroster):
    """What a command prints with --json."""
    return lambda *arguments: json.loads(runroster.output(*arguments, "--json"))


@pytest.fixture
def started(runroster):
    """Starts a command. One that still runs when the test ends is killed."""
    processes = []

    def start(*arguments):
        processes.append(runroster.start(*arguments))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def legacy(tmp_path):
    file = legacy_files.File(tmp_path / "sessions.db")
    yield file
    file.connection.close()
