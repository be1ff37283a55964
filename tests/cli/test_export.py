"""`runroster export`."""

import json
from decimal import Decimal

from runroster.db import tables
from support import teams
from support.commands import Commands

LISTS = {
    "sessions": tables.mappings,
    "turns": tables.turns,
    "tasks": tables.tasks,
    "messages": tables.messages,
    "approvals": tables.approvals,
}


async def test_an_export_has_every_row_of_its_conversation_and_no_other(team, sql, printed):
    await team.plan(*(teams.task(f"t{number}", "ann") for number in range(210)))
    await team.ask("plan")
    await team.finish(await team.start("bob"))
    respawn = {"sessionId": "new-ann", "memberId": "ann", "replacesSessionId": "r1-ann"}
    await team.do("mapWorkerSessions", workers=[respawn])
    await team.do("mapSubagentSession", sessionId="helper", parentSessionId="new-ann")
    await team.do("cancelRun")
    await teams.create(team.api, sql, "r2", continuedFromRunId="r1")
    await teams.create(team.api, sql, "elsewhere", "other")
    await sql.execute(
        """INSERT INTO agent_org_sessions (session_id, conversation_id, parent_session_id)
        SELECT 'legacy-' || n, CASE WHEN n > 0 THEN 'c' ELSE 'other' END, 'c' FROM generate_series(0, 120) n"""
    )

    exported = printed("export", "c")

    first, second = exported["runs"]
    assert (first["runId"], second["continuedFrom"]) == ("r1", {"runId": "r1"})
    for field, table in LISTS.items():
        key = f"{field[:-1]}_id"
        stored = await sql.fetch(f"SELECT {key} FROM {table.name} WHERE run_id = 'r1' ORDER BY position")
        assert [node[f"{field[:-1]}Id"] for node in first[field]] == [row[0] for row in stored] != []
    assert first["sessions"][1]["replacedBy"] == {"sessionId": "new-ann"}
    assert [each["sessionId"] for each in exported["unmappedSessions"]] == sorted(
        f"legacy-{number}" for number in range(1, 121)
    )
    assert [event["sequence"] for event in exported["events"]] == list(
        range(1, exported["lastEventSequence"] + 1)
    )


async def test_long_texts_and_exact_numbers_come_whole_also_beyond_one_answer(team, runroster):
    metadata = {"big": 2**70 + 1, "fine": Decimal("0.1234567890123456789012345")}
    text = "é" * 200_000
    for number in range(90):
        await team.send(f"m{number}", text=text, metadata=metadata)
    (run,) = json.loads(runroster.output("export", "c"), parse_float=Decimal)["runs"]
    assert [(message["text"], message["metadata"]) for message in run["messages"]] == [(text, metadata)] * 90


async def test_an_export_shows_one_moment_whatever_is_written_or_deleted_meanwhile(team, runroster, started):
    for number in range(3):
        await team.send(f"long-{number}", text="x" * 200_000)
    await team.plan(*(teams.task(f"t{number}", "ann") for number in range(150)))
    before = runroster.output("export", "c")

    # The pipe holds less than one of those messages, so the export waits there until it is read.
    process = started("export", "c")
    beginning = process.stdout.readline()
    await team.read_all()
    await team.send("later")
    await team.api.do("deleteConversation", conversationId="c", cancelLiveRun=True)

    assert process.poll() is None
    assert beginning + process.stdout.read() == before
    assert process.wait(60) == 0


async def test_an_export_that_loses_its_connection_fails_and_is_not_valid_json(team, started):
    await team.send("long", text="x" * 200_000)
    process = started("export", "c")
    beginning = process.stdout.readline()
    await team.sql.execute(
        """SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity
        WHERE datname = current_database() AND state = 'idle in transaction'"""
    )
    output = beginning + process.stdout.read()
    assert (process.wait(60), process.stderr.read().count("\n")) == (1, 1)
    assert output.count("{") > output.count("}")


def test_an_export_works_behind_a_pooler(pooled_url):
    runroster = Commands(database_url=pooled_url)
    runroster.output("demo")
    assert len(json.loads(runroster.output("export", "demo"))["runs"]) == 4
