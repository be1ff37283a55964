"""The pytest plugin. Every pytest run in this environment loads it, so it imports nothing of the server's.

The servers run in another process, where a test's event loop, frozen clock and warning filters cannot reach them.
"""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import pytest

from . import Server

_Ask = Callable[[], dict[str, Any]]


@pytest.fixture(scope="session")
def _runroster_host() -> Iterator[_Ask]:
    """Gives a function that takes `host.py` through its next step."""
    command = [sys.executable, "-P", "-m", f"{__package__}.host"]
    # In a session of its own, Ctrl-C reaches only pytest, which then ends the host by closing its input.
    host = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, start_new_session=True
    )

    # More than one only after a test's time-out has cut a wait short.
    unanswered = 0

    def ask() -> dict[str, Any]:
        nonlocal unanswered
        assert host.stdin and host.stdout
        with suppress(BrokenPipeError):
            host.stdin.write(b"\n")
        unanswered, line = unanswered + 1, b""
        while unanswered:
            line, unanswered = host.stdout.readline(), unanswered - 1
        if not line:
            pytest.fail("Runroster is not running. The first such failure has the cause on stderr.", False)
        return json.loads(line)

    with host:
        yield ask


@pytest.fixture
def runroster_server(_runroster_host: _Ask) -> Iterator[Server]:
    """A Runroster for this test alone, on an empty database, with its `url` and `tokens` by role."""
    # If a time-out cut the last test's set-up short, the first step only closes that test's server.
    while not (opened := _runroster_host()):
        pass
    yield Server(**opened)
    _runroster_host()
