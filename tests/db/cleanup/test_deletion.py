"""A deletion's first commit, with no purge behind it unless the test runs one."""

import asyncio

import pytest

from runroster.db.cleanup import purge
from runroster.resolvers import global_ids
from support import databases, histories
from support.clients import mutation, workers

EVERYTHING = """runId status originatingMessageId members { memberId status session { ownerRun { runId } } }
    sessions { nodes { id parent { id } } } turns { nodes { id status } } messages { nodes { id } }
    tasks { nodes { id } } approvals { nodes { id } } view { unreadMessages openTasks }"""


@pytest.fixture
def api(local):
    return local


@pytest.fixture(autouse=True)
async def history(api):
    await histories.conversation(api, labels=["l"])
    await histories.busy_run(api, "r1", originatingMessageId="m1")
    await api.do("cancelRun", runId="r1")
    await histories.busy_run(api, "r2", continuedFromRunId="r1")
    await histories.conversation(api, "other", labels=["l"])
    await histories.busy_run(api, "o1", "other")


async def before_and_after_the_purge(api):
    yield
    assert await purge.step(api.database)
    while await purge.step(api.database):
        pass
    yield


async def node_ids(api, run_id):
    lists = " ".join(
        f"{name} {{ nodes {{ id }} }}" for name in ("sessions", "turns", "messages", "tasks", "approvals")
    )
    run = await api.run(run_id, f"id {lists}")
    ids = {run.pop("id"), *(node["id"] for found in run.values() for node in found["nodes"])}
    assert await existing(api, ids) == ids
    return ids


async def existing(api, ids):
    found = await api.query(
        "{" + " ".join(f'n{n}: node(id: "{id}") {{ id }}' for n, id in enumerate(ids)) + "}"
    )
    return {node["id"] for node in found.values() if node}


async def listed(api):
    found = await api.query("""{
        all: runs { nodes { id: runId } } cancelled: runs(status: [CANCELLED]) { nodes { id: runId } }
        conversations { nodes { id: conversationId } }
        labelled: conversations(label: "l") { nodes { id: conversationId } }
    }""")
    return [[node["id"] for node in page["nodes"]] for page in found.values()]


async def test_a_deleted_run_is_gone_from_every_read_at_once_and_harms_no_other(api, sql):
    await histories.unmapped(sql, {"legacy": "r1-s"})
    ids = await node_ids(api, "r1")
    others = [await api.run(name, EVERYTHING) for name in ("r2", "o1")]
    logged = await histories.events(api)
    deleted = {"deletedId": (await api.run("r1", "id"))["id"], "changed": True}
    assert await api.do("deleteRun", "deletedId changed", runId="r1") == deleted
    async for _ in before_and_after_the_purge(api):
        assert await existing(api, ids) == {global_ids.encode("Session", "c")}
        assert await api.run("r1", "id") is None
        assert await api.query('{ sessions(sessionIds: ["r1-w", "r1-s"]) { id } }') == {
            "sessions": [None, None]
        }
        assert await api.owner("legacy") in (None, (None, "PARENT_MISSING"))
        assert await listed(api) == [["o1", "r2"], [], ["other", "c"], ["other", "c"]]
        assert await api.conversation("c", "runCount runs { nodes { number continuedFrom { id } } }") == {
            "runCount": 1,
            "runs": {"nodes": [{"number": 2, "continuedFrom": None}]},
        }
        assert [await api.run(name, EVERYTHING) for name in ("r2", "o1")] == others
        assert await api.do("deleteRun", "deletedId changed", runId="r1") == deleted | {"changed": False}
        assert await histories.events(api) == [*logged, ("RUN_DELETED", {"runId": "r1"})]
        mapped = await api.conversation("c", "events(first: 3) { nodes { run { id } session { id } } }")
        assert mapped["events"]["nodes"][2] == {"run": None, "session": None}
    assert await api.owner("legacy") is None


async def test_a_deleted_runs_legacy_session_takes_its_turns_in_other_runs_at_once(api, sql):
    turns = "turns { nodes { id session { sessionId } } }"
    own = await api.run("r2", turns)
    await histories.unmapped(sql, {"assigned": "c"})
    await histories.raw_turn(sql, "assigned", "t", "r2", "COMPLETED")
    await api.do("assignLegacySession", sessionId="assigned", runId="r1")
    ids = {global_ids.encode("Turn", "assigned", "t")}
    assert await existing(api, ids) == ids
    await api.do("deleteRun", runId="r1")
    async for _ in before_and_after_the_purge(api):
        assert await api.run("r2", turns) == own
        assert await existing(api, ids) == set()
        refused = await api.refusal("finishTurn", sessionId="assigned", turnId="t", outcome="COMPLETED")
        assert refused["code"] == "NOT_FOUND"


async def test_a_deleted_conversation_is_gone_from_every_read_at_once_and_harms_no_other(api, sql):
    await histories.unmapped(sql, {"legacy": "c"})
    await api.do("startTurn", runId="r2", sessionId="r2-w", turnId="running")
    ids = await node_ids(api, "r1") | await node_ids(api, "r2") | {global_ids.encode("Conversation", "c")}
    other = await api.run("o1", EVERYTHING)
    assert await api.do("deleteConversation", conversationId="c", cancelLiveRun=True) == {"changed": True}
    async for _ in before_and_after_the_purge(api):
        assert await existing(api, ids) == set()
        assert await api.conversation("c", "id") is None
        assert [await api.owner(name) for name in ("c", "r1-w", "r2-w", "legacy")] == [None] * 4
        assert await listed(api) == [["o1"], [], ["other"], ["other"]]
        assert await api.run("o1", EVERYTHING) == other
        assert await api.do("deleteConversation", conversationId="c") == {"changed": False}
        assert await api.do("deleteRun", runId="r2") == {"changed": False}
        for name, input in (
            ("createRun", {"conversationId": "c", "runId": "r3"}),
            ("updateConversation", {"conversationId": "c", "title": "Late"}),
            ("finishTurn", {"sessionId": "r2-w", "turnId": "running", "outcome": "COMPLETED"}),
            ("cancelRun", {"runId": "r2"}),
        ):
            assert (await api.refusal(name, **input))["code"] == "NOT_FOUND"


async def test_what_is_live_or_busy_or_mapped_is_not_deleted(api, refused):
    assert await refused("deleteRun", runId="r2") == {
        "code": "RUN_IS_LIVE",
        "liveRunId": "r2",
        "status": "RUNNING",
    }
    assert await refused("deleteConversation", conversationId="c") == {
        "code": "RUN_IS_LIVE",
        "liveRunId": "r2",
    }
    await api.do("startTurn", runId="r2", sessionId="c", turnId="t")
    await api.do("cancelRun", runId="r2")
    busy = {"code": "TURN_IN_PROGRESS", "sessionId": "c", "turnId": "t", "ownerRunId": "r2"}
    assert await refused("deleteRun", runId="r2") == busy
    for name in ("c", "r1-w"):
        assert (await refused("deleteSession", sessionId=name))["code"] == "SESSION_ALREADY_MAPPED"
    assert await api.do("deleteRun", runId="r1") == {"changed": True}


@pytest.mark.parametrize("deletion", ["deleteRun", "deleteConversation"])
async def test_deleted_ids_are_retired_in_every_conversation(api, refused, deletion):
    await histories.conversation(api, "idle")
    attempts = [
        ("createRun", {"conversationId": "other", "runId": "r1"}),
        ("createRun", {"conversationId": "idle", "runId": "new", "workers": workers(**{"r1-w": "x"})}),
        ("mapWorkerSessions", {"runId": "o1", "workers": workers(**{"r1-s": "x"})}),
        ("mapSubagentSession", {"runId": "o1", "sessionId": "r1-w", "parentSessionId": "other"}),
        ("createConversation", {"conversationId": "r1-w"}),
    ]
    if deletion == "deleteRun":
        await api.do(deletion, runId="r1")
        attempts += [("createRun", {"conversationId": "c", "originatingMessageId": "m1"})]
    else:
        await api.do(deletion, conversationId="c", cancelLiveRun=True)
        attempts += [("createConversation", {"conversationId": "c", "labels": ["l"]})]
    async for _ in before_and_after_the_purge(api):
        for name, input in attempts:
            assert await refused(name, **input) == {"code": "ID_RETIRED"}, input
    assert await api.do("createRun", conversationId="idle", originatingMessageId="m1") == {"changed": True}


async def test_the_roots_turn_id_from_a_deleted_run_is_free_before_the_purge_too(api):
    await api.do("deleteRun", runId="r1")
    await api.do("startTurn", runId="r2", sessionId="c", turnId="r1-t")
    async for _ in before_and_after_the_purge(api):
        assert await api.owner("c") == ("r2", "ACTIVE_TURN")


async def test_an_insert_that_waits_for_a_purge_finds_its_id_retired(api, sql):
    await api.do("deleteConversation", conversationId="c", cancelLiveRun=True)
    # Stops the purge after it deleted the workers and before it commits.
    await sql.execute("""
        CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
        CREATE TRIGGER hold AFTER DELETE ON agent_org_runs EXECUTE FUNCTION hold();
        SELECT pg_advisory_lock(1)""")

    def waiting(count):
        return databases.until(
            lambda: sql.fetchval("SELECT count(*) >= $1 FROM pg_locks WHERE NOT granted", count)
        )

    step = asyncio.ensure_future(purge.step(api.database))
    await waiting(1)
    insert = "INSERT INTO agent_org_sessions (session_id, conversation_id) VALUES ('r1-w', 'other')"
    raw = asyncio.ensure_future(databases.execute(api.database.url, insert))
    late = api.send(
        mutation("mapWorkerSessions"), {"input": {"runId": "o1", "workers": workers(**{"r2-w": "x"})}}
    )
    assert (await late)["errors"][0]["extensions"] == {"code": "ID_RETIRED"}
    await waiting(2)
    await sql.execute("SELECT pg_advisory_unlock(1)")
    assert await step
    with pytest.raises(Exception, match="session_id_is_not_retired"):
        await raw


async def test_a_deleted_legacy_session_leaves_its_children_and_retires_its_id(api, sql, refused):
    await histories.unmapped(sql, histories.chain("r1-w", 2))
    seen = len(await histories.events(api))
    assert [await api.do("deleteSession", sessionId="hop1") for _ in "12"] == [
        {"changed": True},
        {"changed": False},
    ]
    assert await histories.events(api, seen) == [("SESSION_DELETED", {"sessionId": "hop1"})]
    assert await api.owner("hop2") == (None, "PARENT_MISSING")
    assert await refused("mapWorkerSessions", runId="r2", workers=workers(hop1="x")) == {"code": "ID_RETIRED"}
