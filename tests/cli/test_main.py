"""What all commands have in common."""

import re
import socket
import subprocess
import sys

import pytest
from graphql import build_schema

from runroster.cli.main import main
from runroster.cli.terminal import plain
from support.commands import Commands


@pytest.fixture
def unreachable():
    """Commands whose database refuses connections: its port is bound, but nothing listens."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield Commands(database_url=f"postgres://app:hunter2@127.0.0.1:{bound.getsockname()[1]}/db")


def test_help_describes_every_command(unreachable):
    listed = unreachable.output("--help").partition("Commands:\n")[2].partition("\n\n")[0]
    assert re.findall(r"^  (\S+) +[A-Z]", listed, re.MULTILINE) == sorted(main.commands)
    assert "..." not in listed


def test_help_loads_no_heavy_library():
    script = "import sys, runroster.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", script], text=True).split()
    assert {"asyncpg", "graphql", "rattler", "rich", "sqlalchemy", "starlette"} & set(loaded) == set()


def test_schema_prints_sdl_without_a_database(unreachable):
    assert "ownerRun" in build_schema(unreachable.output("schema")).type_map["Session"].fields


@pytest.mark.parametrize("command", ["serve --port 0", "migrate", "token list", "timeline demo"])
def test_an_unreachable_database_is_one_line_without_the_password(unreachable, command):
    message = unreachable.failure(*command.split())
    assert message.startswith("Cannot connect to the database at 127.0.0.1 port ")
    assert message.endswith(": connection refused.")
    assert "hunter2" not in message


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("sevre", "No such command 'sevre'"),
        ("--verbose", "No such option"),
        ("serve --port 70000", "'--port'"),
        ("token create ci", "Missing option '--role'"),
        ("token create ci --role boss", "--role must be one of reader, user, worker, coordinator, admin."),
        ("token create ci --role user --tenant a --conversation c", "a token has one scope."),
        ("token create ci --role user --tenant=", "--tenant must not be empty."),
        ("token create ci --role user --expires-in soon", "--expires-in must be a length of time"),
        ("import sessions.db --tenant=", "--tenant must not be empty."),
        ("runs --status done", "--status must be starting, running, paused, completed, failed, cancelled,"),
        ("runs --status=", "--status must be"),
        ("runs --tenant=", "--tenant must not be empty."),
        ("runs --since 01/03/2027", "--since must be like 1h, 7d, 2027-01-03"),
        ("runs --since 1h --until 2h", "--since must be further back than --until."),
        ("runs --status failed --quiet-for 1h", "--quiet-for lists only live Runs"),
        ("prune --yes", "Missing option '--inactive-for'"),
        ("prune --yes --inactive-for 90", "--inactive-for must be a length of time"),
        ("prune --yes --inactive-for 6m", "could mean minutes or months: write 6min or 6mo."),
        ("prune --yes --inactive-for 1d --tenant=", "--tenant must not be empty."),
        ("restore /missing/backup", "There is no file /missing/backup."),
        ("backup /missing/backup", "The folder /missing does not exist or is not writable."),
    ],
)
def test_a_mistyped_command_is_one_line(unreachable, command, cause):
    assert cause in unreachable.failure(*command.split())


def test_migrating_again_changes_nothing(empty_database_url):
    runroster = Commands(database_url=empty_database_url)
    assert runroster.output("migrate") == "Migrated the database.\n"
    assert runroster.output("migrate") == "The database is up to date.\n"


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("Café 日本語 👩‍💻 [bold]C:\\x", "Café 日本語 👩‍💻 [bold]C:\\x"),
        ("\x1b]0;title\x07\x9b2J", r"\x1b]0;title\x07\x9b2J"),
        ("one\r\ntwo\u2028", r"one\r\ntwo\u2028"),
        ("\u202etxt\ud83d", r"\u202etxt\ud83d"),
    ],
)
def test_plain_spells_out_only_what_a_terminal_would_act_on(text, printed):
    assert plain(text) == printed
