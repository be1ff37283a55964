"""`import --refresh`."""

import asyncio
import json
import shutil

import pytest

from runroster.db.engine import connections
from runroster.importer import importer
from runroster.migrations.runner import migrate
from support import databases, lineups, sockets
from support.legacy import LATER, anomalies, follow, history, left_behind

FEED = 'subscription { conversationEvents(conversationId: "c", afterSequence: 1) { sequence kind } }'


@pytest.fixture
async def changed(legacy, database_url):
    """The Conversation `c`, which the file has carried on since it was imported."""
    legacy.team("c", "r1", "running", w="writer", removed="editor", a="twin", b="twin")
    legacy.turn("w", "r1", "running", turn_intent_id="t")
    legacy.mail("r1", "writer")
    legacy.task("draft", "r1")
    legacy.approval("plan", "r1", "draft", "writer")
    legacy.team("same", "theirs")
    await legacy.load(database_url)
    legacy.execute("UPDATE agent_org_runs SET status = 'completed' WHERE id = 'r1'")
    legacy.execute("UPDATE agent_sessions SET name = 'Renamed' WHERE session_id = 'c'")
    legacy.execute("DELETE FROM agent_sessions WHERE session_id IN ('removed', 'a', 'b')")
    legacy.run("r2", "c", "running", created_at=LATER)
    legacy.session("next", "c", "writer")
    legacy.turn("next", "r2")
    return legacy


@pytest.fixture
def as_first_import(sql, empty_database_url):
    """Checks that the database holds what importing the file into an empty one gives."""

    async def check(legacy):
        await migrate(empty_database_url)
        await legacy.load(empty_database_url)
        fresh = await connections.connect(empty_database_url)
        try:
            assert await history(sql) == await history(fresh)
        finally:
            await fresh.close()

    return check


async def test_a_refresh_ends_as_a_first_import_would(changed, sql, database_url, as_first_import):
    before = await databases.snapshot(sql)
    dry = await changed.load(database_url, refresh=True, dry_run=True)
    assert await databases.snapshot(sql) == before
    report = await changed.load(database_url, refresh=True)
    assert (report, report.conversations, report.refreshed, report.open_anomalies) == (dry, 1, 1, {})
    await as_first_import(changed)
    after = await databases.snapshot(sql)
    assert (await changed.load(database_url, refresh=True)).conversations == 0
    assert await databases.snapshot(sql) == after


async def test_a_refresh_retires_no_id_and_the_conversation_works_on(changed, api, database_url):
    await changed.load(database_url, refresh=True)
    await api.do("mapWorkerSessions", runId="r2", workers=[{"sessionId": "removed", "memberId": "editor"}])
    await api.do("cancelRun", runId="r2")
    assert await api.do("createRun", "run { number }", conversationId="c", runId="r3") == {
        "run": {"number": 3}
    }
    assert await api.owner("w") == ("r1", "EXACT_MAPPING")


async def test_a_subscriber_hears_of_a_refresh_as_the_next_event(changed, api, database_url):
    async with sockets.connect(api.url, api.token) as socket:
        feed = await socket.subscribe(FEED)
        await changed.load(database_url, refresh=True)
        assert (await feed.next())["data"]["conversationEvents"] == {
            "sequence": 2,
            "kind": "CONVERSATION_IMPORTED",
        }
        await api.do("pauseRun", runId="r2")
        assert (await feed.next())["data"]["conversationEvents"] == {
            "sequence": 3,
            "kind": "RUN_STATUS_CHANGED",
        }


def test_the_command_mends_a_copy_that_lacked_its_wal(legacy, runroster, tmp_path):
    legacy.team("c", "r1")
    legacy.save()
    legacy.execute("PRAGMA journal_mode = WAL")
    legacy.run("r2", "c")
    runroster.output("import", shutil.copy(legacy.save(), tmp_path / "stale.db"))
    with runroster.start("import", legacy.path) as process:
        assert "Import again with --refresh" in process.communicate()[0]
    assert process.returncode == 3
    assert (
        json.loads(runroster.output("import", legacy.path, "--refresh", "--dry-run", "--json"))["refreshed"]
        == 1
    )
    assert runroster.output("import", legacy.path, "--refresh").startswith(
        "Conversations imported: 1 (1 refreshed)"
    )
    assert len(json.loads(runroster.output("timeline", "c", "--json"))["runs"]) == 2


WRITES = {
    "updateConversation": {"conversationId": "c", "title": "Ours"},
    "finishTurn": {"sessionId": "w", "turnId": "t", "outcome": "COMPLETED"},
    "sendGroupMessage": {"runId": "r1", "messageId": "m", "text": "Ours"},
    "assignLegacySession": {"sessionId": "a", "runId": "r1"},
    "deleteSession": {"sessionId": "a"},
    # It changes nothing, but must still be known when it is retried.
    "resumeRun": {"runId": "r1", "requestId": "once"},
}


@pytest.mark.parametrize(("name", "input"), WRITES.items(), ids=WRITES)
async def test_a_conversation_that_was_written_to_is_never_replaced(
    changed, local, sql, database_url, name, input
):
    await local.do(name, **input)
    before = await history(sql)
    report = await changed.load(database_url, refresh=True)
    assert (report.conversations, left_behind(report)["agent_org_runs", "WRITTEN_TO"]) == (0, 2)
    assert await history(sql) == before
    (anomaly,) = [found for found in report.listed if found.kind == "SOURCE_CHANGED"]
    assert "It has been written to here, so --refresh does not replace it." in anomaly.explanation


@pytest.mark.parametrize(
    ("name", "input"),
    [("deleteRun", {"runId": "theirs"}), ("deleteConversation", {"conversationId": "same"})],
)
async def test_a_refresh_brings_back_nothing_that_was_deleted(changed, local, database_url, name, input):
    await local.do(name, **input)
    changed.run("more", "same")
    assert (await changed.load(database_url, refresh=True)).refreshed == 1
    assert [await local.run(run_id, "runId") for run_id in ("theirs", "more")] == [None, None]


@pytest.mark.parametrize("name", ["updateConversation", "resumeRun"])
async def test_a_write_that_gets_the_lock_first_prevents_the_refresh(changed, api, sql, database_url, name):
    write = api.do(name, **WRITES[name])
    _, report = await lineups.race(database_url, sql, write, changed.load(database_url, refresh=True))
    assert (report.refreshed, await api.conversation("c", "runCount")) == (0, {"runCount": 1})


async def test_a_write_that_waits_for_the_refresh_applies_to_what_it_brought(changed, api, sql, database_url):
    report, paused, edited = await lineups.race(
        database_url,
        sql,
        changed.load(database_url, refresh=True),
        api.do("pauseRun", runId="r1"),
        api.do(
            "updateConversation",
            "conversation { runCount lastEventSequence }",
            conversationId="c",
            title="Ours",
        ),
    )
    assert (report.refreshed, paused) == (1, "RUN_TERMINAL")
    assert edited == {"conversation": {"runCount": 2, "lastEventSequence": 3}}


async def test_two_refreshes_at_once_replace_it_once(changed, api, database_url):
    reports = await asyncio.gather(*(changed.load(database_url, refresh=True) for _ in range(2)))
    assert sorted(report.refreshed for report in reports) == [0, 1]
    assert await api.conversation("c", "lastEventSequence") == {"lastEventSequence": 2}


async def test_a_replacement_that_the_database_refuses_leaves_ours_whole(changed, sql, database_url):
    await sql.execute("ALTER TABLE agent_org_turns ADD CONSTRAINT house_rule CHECK (run_id <> 'r2')")
    before = await history(sql)
    report = await changed.load(database_url, refresh=True)
    assert (report.refreshed, report.open_anomalies["UNREADABLE_ROW"]) == (0, 1)
    assert await history(sql) == before


async def test_what_holds_a_replacement_back_is_named_and_ours_stays(legacy, local, sql, database_url):
    legacy.team("c", "r1", "running")
    legacy.run("r2", "c", "running")
    for choice in ([], ["r2"]):
        await legacy.load(database_url, *choice)
    legacy.task("new", "r2")
    before = await history(sql)
    report = await legacy.load(database_url, refresh=True)
    assert report.open_anomalies == {"DUPLICATE_LIVE_RUNS": 1, "SOURCE_CHANGED": 1}
    assert (len(await anomalies(local)), await history(sql)) == (2, before)
    assert (await legacy.load(database_url, "r2", refresh=True)).refreshed == 1
    assert await anomalies(local) == []


async def test_each_change_after_a_refresh_is_reported_again(changed, local, database_url):
    await changed.load(database_url)
    await changed.load(database_url, refresh=True)
    assert [found["kind"] for found in await anomalies(local, resolved=True)] == ["SOURCE_CHANGED"]
    for session_id in "ab":
        changed.session(session_id, "c", "twin")
        changed.turn(session_id, "r1")
    assert (await changed.load(database_url)).open_anomalies == {"SOURCE_CHANGED": 1}
    assert (await changed.load(database_url, refresh=True)).open_anomalies == {"MEMBER_CONTESTED": 1}


async def test_a_dismissal_neither_prevents_a_refresh_nor_is_undone_by_it(legacy, local, database_url):
    legacy.run("r1", "gone")
    await legacy.load(database_url)
    legacy.task("new", "r1")
    assert (await legacy.load(database_url)).open_anomalies == {"ROOT_MISSING": 1, "SOURCE_CHANGED": 1}
    for anomaly in await anomalies(local):
        await follow(local, anomaly, "dismissAnomaly")
    report = await legacy.load(database_url, refresh=True)
    assert (report.refreshed, report.open_anomalies) == (1, {})


@pytest.fixture
async def misplaced(legacy, database_url, monkeypatch):
    """The file now maps each of `a` and `b` to the other's Conversation, and an orphan too. Each unit is a batch."""
    monkeypatch.setattr(importer, "BATCH_BYTES", 1)
    legacy.team("one", "r1", a="writer")
    legacy.team("two", "r2", b="writer")
    legacy.session("orphan", "gone", "editor")
    legacy.session("sub", "orphan")
    await legacy.load(database_url)
    for mapping in [("r2", "writer", "a"), ("r1", "writer", "b"), ("r1", "editor", "orphan")]:
        legacy.mapping(*mapping)
    return legacy


async def test_sessions_move_between_conversations_and_out_of_the_orphans(
    misplaced, local, database_url, as_first_import
):
    dry = await misplaced.load(database_url, refresh=True, dry_run=True)
    report = await misplaced.load(database_url, refresh=True)
    assert (report, report.refreshed, await anomalies(local)) == (dry, 2, [])
    assert [(await local.owner(key))[0] for key in ("a", "b", "orphan", "sub")] == ["r2", "r1", "r1", "r1"]
    await as_first_import(misplaced)


OBSTACLES = {
    "updateConversation": {"conversationId": "two", "title": "Ours"},
    "deleteSession": {"sessionId": "orphan"},
    "assignLegacySession": {"sessionId": "orphan", "runId": "r2"},
}


@pytest.mark.parametrize(("name", "input"), OBSTACLES.items(), ids=OBSTACLES)
async def test_no_session_is_taken_from_a_conversation_that_stays(
    misplaced, local, sql, database_url, name, input
):
    await local.do(name, **input)
    before = await history(sql)
    report = await misplaced.load(database_url, refresh=True)
    assert (report.refreshed, report.open_anomalies["SOURCE_CHANGED"]) == (0, 2)
    assert {anomaly.kind for anomaly in report.listed} == {"SOURCE_CHANGED", "ROLE_CONFLICT"}
    assert await history(sql) == before


async def test_a_conversation_that_stays_holds_back_the_whole_chain_that_needs_its_sessions(
    legacy, local, database_url
):
    for n in range(4):
        legacy.team(f"c{n}", f"r{n}", **{f"w{n}": "writer"})
    await legacy.load(database_url)
    await local.do("updateConversation", conversationId="c0", title="Ours")
    for n in range(3):
        legacy.mapping(f"r{n + 1}", "editor", f"w{n}")
    for dry_run in (True, False):
        report = await legacy.load(database_url, refresh=True, dry_run=dry_run)
        assert (report.refreshed, report.open_anomalies) == (0, {"SOURCE_CHANGED": 4, "ROLE_CONFLICT": 3})


async def test_an_orphan_that_is_assigned_during_the_refresh_stays_assigned(
    misplaced, api, sql, database_url
):
    await api.do("createConversation", conversationId="ours")
    await api.do("createRun", conversationId="ours", runId="native")
    _, report = await lineups.race(
        database_url,
        sql,
        api.do("assignLegacySession", sessionId="orphan", runId="native"),
        misplaced.load(database_url, refresh=True),
        rows="agent_org_sessions WHERE session_id = 'orphan'",
    )
    assert (report.refreshed, await api.owner("orphan")) == (0, ("native", "EXACT_MAPPING"))


async def test_a_new_conversation_takes_in_the_orphans_of_a_stale_copy(legacy, local, database_url):
    legacy.session("w", "c", "writer")
    await legacy.load(database_url)
    legacy.team("c", "r1")
    (anomaly,) = (await legacy.load(database_url)).listed
    assert (anomaly.kind, "--refresh" in anomaly.explanation) == ("ROLE_CONFLICT", True)
    assert (await legacy.load(database_url, refresh=True)).conversations == 1
    assert (await local.owner("w"), await anomalies(local)) == (("r1", "EXACT_MAPPING"), [])


async def test_a_worker_that_has_lost_its_parent_becomes_an_orphan(
    legacy, database_url, as_first_import, monkeypatch
):
    monkeypatch.setattr(importer, "BATCH_BYTES", 1)
    legacy.session("w", "c", "writer")
    legacy.team("c", "r1")
    await legacy.load(database_url)
    legacy.execute("UPDATE agent_sessions SET parent_session_id = NULL")
    assert (await legacy.load(database_url, refresh=True)).open_anomalies == {"ORPHAN_WORKER": 1}
    await as_first_import(legacy)


async def test_a_refresh_works_behind_pgbouncer(legacy, pooled_url):
    await migrate(pooled_url)
    legacy.team("c", "r1")
    await legacy.load(pooled_url)
    legacy.run("r2", "c")
    assert (await legacy.load(pooled_url, refresh=True)).refreshed == 1
