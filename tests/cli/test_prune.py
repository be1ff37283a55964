"""`runroster prune`."""

import asyncio
import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest

from runroster.db.cleanup import pruning
from runroster.db.engine import transactions
from runroster.db.times import SECOND
from support import commands, databases, lineups, teams
from support.local import ADMIN

WEEK = 7 * 86_400


@pytest.fixture
def remaining(sql):
    async def ids():
        return [
            row[0]
            for row in await sql.fetch("SELECT conversation_id FROM agent_org_conversations ORDER BY 1")
        ]

    return ids


@pytest.fixture
async def history(local, sql):
    """`ended` and `empty` have been inactive for a week. So has `live`, which has a live Run."""
    await local.do("createConversation", conversationId="ended", tenant="acme")
    await (await teams.create(local, sql, "r1", "ended")).do("cancelRun")
    await local.do("createConversation", conversationId="empty")
    await local.do("createConversation", conversationId="recent", tenant="acme")
    await (await teams.create(local, sql, "r2", "live")).do("pauseRun")
    await databases.move_clock(sql, WEEK)
    await local.do("updateConversation", conversationId="recent", title="In use")


async def listed(local, seconds):
    ((now,),) = await local.database.fetch(pruning.clock())
    return [
        row async for page in pruning.inactive(local.database, now - seconds * SECOND, None) for row in page
    ]


async def test_without_yes_it_only_lists(history, sql, started):
    before = await databases.snapshot(sql)
    table, summary = started("prune", "--inactive-for", "6d").communicate(timeout=60)
    rows = [line.split() for line in table.splitlines()[1:]]
    assert [[*row[:3], row[-1]] for row in rows] == [
        ["ended", "acme", "1", "LISTED"],
        ["empty", "-", "0", "LISTED"],
    ]
    assert summary.startswith("Would delete 2 Conversations, inactive since ")
    assert await databases.snapshot(sql) == before


async def test_with_yes_the_rows_are_gone_with_no_server_running(history, sql, printed, remaining):
    (entry,) = printed("prune", "--inactive-for", "6d", "--tenant", "acme", "--yes")
    assert (entry["conversationId"], entry["outcome"]) == ("ended", "DELETED")
    assert await remaining() == ["empty", "live", "recent"]
    assert await sql.fetchval("SELECT array_agg(run_id) FROM agent_org_runs") == ["r2"]
    assert printed("prune", "--inactive-for", "8d", "--yes") == []


async def test_a_conversation_that_comes_into_use_after_it_was_listed_is_kept(
    history, local, sql, database_url, started, remaining
):
    async with lineups.holding(database_url, "agent_org_conversations WHERE conversation_id = 'ended'"):
        process = started("prune", "--inactive-for", "6d", "--yes", "--json")
        await lineups.until_waiting(sql, 1)
        await local.do("updateConversation", conversationId="empty", title="Back again")
    output, summary = await asyncio.to_thread(process.communicate, timeout=60)
    assert [(entry["conversationId"], entry["outcome"]) for entry in json.loads(output)] == [
        ("ended", "DELETED"),
        ("empty", "KEPT"),
    ]
    assert summary == "Deleted 1 Conversation. Kept 1 that came into use meanwhile.\n"
    assert await remaining() == ["empty", "live", "recent"]


@pytest.mark.parametrize(
    ("rival", "fields"), [("createRun", {"runId": "new"}), ("updateConversation", {"title": "New"})]
)
async def test_a_write_that_gets_the_lock_first_saves_its_conversation(
    local, sql, database_url, rival, fields
):
    await local.do("createConversation", conversationId="c")
    await databases.move_clock(sql, WEEK)
    (row,) = await listed(local, 60)
    lineups.DATABASES.add(local.database)
    write = local.do(rival, conversationId="c", **fields)
    outcomes = await lineups.race(
        database_url, sql, write, pruning.delete_unless_changed(local.database, ADMIN, row)
    )
    assert outcomes == [{"changed": True}, False]
    assert await local.conversation("c", "conversationId")


async def test_a_conversation_that_stays_locked_is_kept(local, sql, database_url, monkeypatch):
    monkeypatch.setattr(transactions, "LOCK_SECONDS", 0.1)
    await local.do("createConversation", conversationId="c")
    (row,) = await listed(local, 0)
    async with lineups.holding(database_url):
        assert not await pruning.delete_unless_changed(local.database, ADMIN, row)


async def test_the_latest_event_counts_where_the_stored_time_trails_it(team, local, sql):
    await team.do("cancelRun")
    await sql.execute(
        "UPDATE agent_org_conversations SET last_activity_at = last_activity_at - interval '1 h'"
    )
    assert await listed(local, 1800) == []


async def test_a_turn_that_outlives_its_run_keeps_the_conversation_while_its_lease_lasts(team, local, sql):
    await team.start("ann", leaseSeconds=3600)
    await team.do("cancelRun")
    await databases.move_clock(sql, 3000)
    assert await listed(local, 60) == []
    await databases.move_clock(sql, 1000)
    assert [row["conversation_id"] for row in await listed(local, 60)] == ["c"]


async def test_many_pages_of_equally_old_conversations_are_listed_once_each(local, sql, monkeypatch):
    monkeypatch.setattr(pruning, "PAGE_SIZE", 3)
    for name in "abcdefg":
        await local.do("createConversation", conversationId=name)
    await sql.execute("UPDATE agent_org_conversations SET last_activity_at = '2020-01-01'")
    assert [row["conversation_id"] for row in await listed(local, 0)] == list("abcdefg")


async def test_the_bar_goes_to_a_terminal_and_leaves_the_output_whole(history, runroster):
    screen, terminal = pty.openpty()
    command = [commands.PROGRAM, "prune", "--inactive-for", "6d", "--yes", "--json"]
    environment = runroster.environment | {"TERM": "xterm"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        # Reading a terminal whose other side has closed is an error.
        with open(screen, "rb", buffering=0) as reader, suppress(OSError):
            while chunk := reader.read(4096):
                shown += chunk
        assert len(json.loads(process.stdout.read())) == 2
    assert b"Deleting" in shown
