"""The fixture, in the pytest runs of a project that has only installed the package."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support.commands import processes_of, until

ASK = """
import json, urllib.request

def ask(server, role, query):
    headers = {"Authorization": f"Bearer {server.tokens[role]}", "Content-Type": "application/json"}
    request = urllib.request.Request(server.url, json.dumps({"query": query}).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)["data"]
"""


@pytest.fixture
def scratch():
    """Where the project's run keeps its temporary files. As root, PostgreSQL's user must be able to pass."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o711)
        yield Path(folder)


@pytest.fixture
def start(tmp_path, scratch):
    def start(tests, **environment):
        (tmp_path / "test_project.py").write_text(tests)
        return subprocess.Popen(
            [sys.executable, "-m", "pytest", "-q", "-W", "error", "-p", "no:asyncio"],
            cwd=tmp_path,
            env=os.environ | {"TMPDIR": str(scratch)} | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    return start


def test_a_run_that_does_not_use_it_loads_no_server_and_starts_nothing(start):
    tests = """
import sys, psutil

def test_untouched():
    loaded = {name for name in sys.modules if name.startswith(("runroster", "asyncpg", "sqlalchemy", "uvicorn"))}
    assert loaded == {"runroster", "runroster.testing", "runroster.testing.plugin"}
    assert psutil.Process().children() == []
"""
    assert "1 passed" in (output := start(tests).communicate(timeout=100)[0]), output


def test_each_test_gets_an_empty_server_and_nothing_is_left_behind(start, scratch):
    tests = """
import socket, pytest
from urllib.parse import urlsplit
earlier, left_open = [], []

@pytest.mark.parametrize("_", range(3))
def test_own_server(runroster_server, _):
    for role in ("reader", "user", "worker", "coordinator", "admin"):
        assert ask(runroster_server, role, "{ viewer { role } }") == {"viewer": {"role": role.upper()}}
    create = 'mutation { createConversation(input: {conversationId: "c"}) { changed } }'
    assert ask(runroster_server, "admin", create) == {"createConversation": {"changed": True}}
    assert runroster_server.tokens["admin"] not in earlier
    earlier.append(runroster_server.tokens["admin"])
    left_open.append(socket.create_connection(("127.0.0.1", urlsplit(runroster_server.url).port)))
    left_open[-1].sendall(b"POST /graphql HTTP/1.1\\r\\n")

def test_what_was_left_open_has_been_closed():
    for connection in left_open:
        with connection, pytest.raises(ConnectionError):
            connection.recv(1) or connection.sendall(b"x" * 10_000_000)
"""
    own_database = {
        "RUNROSTER_DATABASE_URL": f"postgresql:///own?host={scratch}",
        "PGTARGETSESSIONATTRS": "standby",
    }
    output = start(ASK + tests, **own_database).communicate(timeout=100)[0]
    assert "4 passed" in output, output
    assert (list(scratch.iterdir()), processes_of(scratch)) == ([], [])


def test_a_set_up_that_times_out_does_not_spoil_the_next_test(start):
    tests = """
import signal, pytest

def test_times_out(request):
    request.getfixturevalue("_runroster_host")
    signal.signal(signal.SIGALRM, lambda *_: pytest.xfail("Too slow"))
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    request.getfixturevalue("runroster_server")

def test_next(runroster_server):
    assert ask(runroster_server, "user", "{ viewer { name } }") == {"viewer": {"name": "user"}}
"""
    assert "1 passed, 1 xfailed" in (output := start(ASK + tests).communicate(timeout=100)[0]), output


def test_a_killed_run_leaves_no_postgres_behind(start, scratch):
    tests = """
import os, signal

def test_killed(runroster_server):
    os.kill(os.getpid(), signal.SIGKILL)
"""
    with start(tests) as process:
        assert process.wait(100) == -9
    until(lambda: not list(scratch.iterdir()) and not processes_of(scratch))


def test_a_postgres_that_cannot_start_fails_the_test_with_the_cause(start, scratch):
    tests = "def test_any(runroster_server): pass"
    output = start(tests, RUNROSTER_POSTGRES_BIN=str(scratch)).communicate(timeout=100)[0]
    assert "1 error" in output and "RUNROSTER_POSTGRES_BIN" in output and "Traceback" not in output, output
