"""What the commands that stream have in common: how they end, and that users' text stays text."""

import fcntl
import signal
import termios
from array import array

import pytest

from support import commands, databases, teams

COMMANDS = ["timeline c", "runs", "events c", "export c", "prune --inactive-for 1d"]
# An id can hold no control character, but it can hold these.
HOSTILE_ID = "a\u202e[red]\u2028b"


@pytest.fixture
async def much(local, sql):
    """Enough for each command to print more than a pipe holds."""
    await local.do("createConversation", conversationId="c")
    await sql.execute(
        """SET session_replication_role = replica;
        CREATE TEMPORARY TABLE made AS SELECT n, n || repeat('x', 200) AS id FROM generate_series(1, 1000) n;
        INSERT INTO agent_org_runs (run_id, conversation_id, number, status, completed_at)
            SELECT id, 'c', n, 'FAILED', now() FROM made;
        INSERT INTO agent_org_events (conversation_id, sequence, kind, actor)
            SELECT 'c', n + 1, 'CONVERSATION_UPDATED', id FROM made;
        INSERT INTO agent_org_conversations (conversation_id, last_activity_at) SELECT id, '2020-01-01' FROM made"""
    )


def is_nearly_full(pipe):
    waiting = array("i", [0])
    fcntl.ioctl(pipe, termios.FIONREAD, waiting)
    return waiting[0] > 50_000


@pytest.mark.parametrize("command", COMMANDS)
async def test_a_closed_pipe_ends_a_command_without_a_word(much, started, command):
    process = started(*command.split())
    process.stdout.readline()
    process.stdout.close()
    assert (process.wait(60), process.stderr.read()) == (1, "")


@pytest.mark.parametrize("command", COMMANDS)
async def test_ctrl_c_ends_a_command_without_a_word_even_while_nobody_reads(much, started, command):
    process = started(*command.split())
    commands.until(lambda: is_nearly_full(process.stdout))
    process.send_signal(signal.SIGINT)
    assert (process.wait(60), process.stderr.read()) == (-signal.SIGINT, "")


async def test_a_quiet_feed_ends_when_its_reader_does(team, started):
    process = started("events", "c", "--follow")
    for _ in range(4):
        process.stdout.readline()
    process.stdout.close()
    assert (process.wait(20), process.stderr.read()) == (1, "")


@pytest.mark.parametrize("command", COMMANDS)
async def test_users_text_stays_text(local, sql, runroster, command):
    for conversation_id in ("c", HOSTILE_ID):
        await local.do("createConversation", conversationId=conversation_id, tenant=HOSTILE_ID)
    team = await teams.create(local, sql, HOSTILE_ID, goal="\x1b[2J\x9b\x7f")
    await team.do("cancelRun")
    await databases.move_clock(sql, 2 * 86_400)
    for output in (runroster.output(*command.split()), runroster.output(*command.split(), "--json")):
        assert r"a\u202e[red]\u2028b" in output
        assert output.replace("\n", "").isprintable()
