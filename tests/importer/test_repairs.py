"""assignLegacySession, deleteSession and dismissAnomaly."""

import asyncio

import pytest

from runroster.db.cleanup import purge
from support import clients, costs, databases, local
from support.legacy import anomalies


@pytest.fixture
async def imported(legacy, api, database_url):
    """`w` is ambiguous between r1 and the live r2, and `orphan` has no root."""
    legacy.team("root", "r1", w="writer", mapped="editor")
    legacy.run("r2", "root", "running")
    legacy.turn("mapped", "r1")
    legacy.turn("w", "r2", "stale")
    legacy.session("orphan", "gone", "writer")
    for parent in ("w", "orphan"):
        for name, run_id in [("silent", None), ("agrees", "r1"), ("differs", "r2")]:
            legacy.session(f"{parent}-{name}", parent)
            legacy.turn(f"{parent}-{name}", run_id)
    legacy.session("busy", "root")
    legacy.turn("busy", "r2", "running", turn_intent_id="t")
    legacy.team("other", "theirs")
    await legacy.load(database_url)


async def purged(sql):
    await databases.until(lambda: sql.fetchval("SELECT count(*) = 0 FROM agent_org_deletions"))


@pytest.mark.parametrize("parent", ["w", "orphan"])
async def test_assigning_a_parent_carries_along_all_but_those_whose_turns_disagree(imported, api, parent):
    await api.do("assignLegacySession", sessionId=parent, runId="r1", memberId="writer")
    owners = [await api.owner(f"{parent}-{name}") for name in ("silent", "agrees", "differs")]
    assert owners == [("r1", "PARENT_WALK"), ("r1", "PARENT_WALK"), (None, "AMBIGUOUS")]


async def test_evidence_outlives_the_run_that_it_names(imported, api, sql):
    await api.do("deleteRun", runId="r1")
    await purged(sql)
    await api.do("assignLegacySession", sessionId="w", runId="r2", memberId="writer")
    assert await api.owner("w-agrees") == (None, "AMBIGUOUS")


async def test_assigning_again_changes_nothing(imported, api):
    input = {"sessionId": "w", "runId": "r1", "memberId": "writer"}
    answers = [await api.do("assignLegacySession", "changed session { role }", **input) for _ in range(2)]
    assert answers == [{"changed": changed, "session": {"role": "WORKER"}} for changed in (True, False)]
    events = (await api.conversation("root", "events { nodes { kind } }"))["events"]["nodes"]
    assert events == [{"kind": "CONVERSATION_IMPORTED"}, {"kind": "SESSION_MAPPED"}]


@pytest.mark.parametrize(
    ("name", "input", "code"),
    [
        ("assignLegacySession", {"sessionId": "nobody", "runId": "r1"}, "NOT_FOUND"),
        ("assignLegacySession", {"sessionId": "w", "runId": "nothing"}, "NOT_FOUND"),
        ("assignLegacySession", {"sessionId": "w", "runId": "theirs"}, "RUN_NOT_IN_CONVERSATION"),
        ("assignLegacySession", {"sessionId": "w", "runId": "r1", "memberId": "editor"}, "MEMBER_TAKEN"),
        ("assignLegacySession", {"sessionId": "w", "runId": "r1", "memberId": "coordinator"}, "MEMBER_TAKEN"),
        ("assignLegacySession", {"sessionId": "mapped", "runId": "r2"}, "SESSION_ALREADY_MAPPED"),
        ("assignLegacySession", {"sessionId": "mapped", "runId": "r1"}, "SESSION_ALREADY_MAPPED"),
        ("assignLegacySession", {"sessionId": "root", "runId": "r1"}, "SESSION_ALREADY_MAPPED"),
        ("assignLegacySession", {"sessionId": "busy", "runId": "r1"}, "TURN_IN_PROGRESS"),
        ("mapWorkerSessions", {"runId": "r2", "workers": clients.workers(w="m")}, "SESSION_ALREADY_MAPPED"),
        ("deleteSession", {"sessionId": "nobody"}, "NOT_FOUND"),
        ("deleteSession", {"sessionId": "mapped"}, "SESSION_ALREADY_MAPPED"),
        ("deleteSession", {"sessionId": "root"}, "SESSION_ALREADY_MAPPED"),
        ("deleteSession", {"sessionId": "busy"}, "TURN_IN_PROGRESS"),
        ("dismissAnomaly", {"anomalyId": "nothing"}, "NOT_FOUND"),
    ],
)
async def test_a_refused_repair_changes_nothing(imported, api, sql, name, input, code):
    before = await databases.snapshot(sql)
    assert (await api.refusal(name, **input))["code"] == code
    assert await databases.snapshot(sql) == before


async def test_of_two_conversations_that_want_one_orphan_one_gets_it(imported, api):
    document = clients.mutation("assignLegacySession")
    run_ids = ("r1", "theirs")
    answers = await asyncio.gather(
        *(api.send(document, {"input": {"sessionId": "orphan", "runId": run_id}}) for run_id in run_ids)
    )
    codes = [answer["errors"][0]["extensions"]["code"] if "errors" in answer else "won" for answer in answers]
    assert sorted(codes) == ["SESSION_ALREADY_MAPPED", "won"]
    assert await api.owner("orphan") == (run_ids[codes.index("won")], "EXACT_MAPPING")


@pytest.mark.parametrize("session_id", ["w", "orphan"])
async def test_a_deleted_session_leaves_its_children_and_retires_its_id(imported, api, session_id):
    changes = [await api.do("deleteSession", sessionId=session_id) for _ in range(2)]
    assert changes == [{"changed": True}, {"changed": False}]
    assert await api.owner(f"{session_id}-silent") == (None, "PARENT_MISSING")
    assert (await api.refusal("createConversation", conversationId=session_id))["code"] == "ID_RETIRED"
    assert (await api.conversation("root", "events { nodes { kind } }"))["events"]["nodes"][1:] == (
        [{"kind": "SESSION_DELETED"}] if session_id == "w" else []
    )


async def test_an_assigned_session_is_deleted_with_its_run_although_it_had_turns_in_another(
    imported, api, sql
):
    await api.do("assignLegacySession", sessionId="w", runId="r1", memberId="writer")
    await api.do("deleteRun", runId="r1")
    await purged(sql)
    assert [await api.owner(key) for key in ("w", "w-silent", "w-differs")] == [
        None,
        None,
        (None, "AMBIGUOUS"),
    ]


async def test_nothing_that_was_deleted_here_comes_back(imported, legacy, api, sql, database_url):
    await api.do("deleteSession", sessionId="orphan")
    await api.do("deleteRun", runId="theirs")
    await api.do("deleteConversation", conversationId="root", cancelLiveRun=True)
    assert not (await legacy.load(database_url)).imported
    await purged(sql)
    before = await databases.snapshot(sql)
    report = await legacy.load(database_url)
    assert (report.imported, report.open_anomalies, await anomalies(api)) == ({}, {}, [])
    assert await databases.snapshot(sql) == before

    legacy.execute("UPDATE agent_org_runs SET root_session_id = 'moved' WHERE id = 'theirs'")
    assert (await legacy.load(database_url)).open_anomalies == {"ROLE_CONFLICT": 1}
    assert await api.run("theirs", "runId") is None


async def test_assigning_and_purging_a_wide_tree_read_each_session_a_few_times(legacy, sql, database_url):
    legacy.team("root", "r1")
    legacy.session("orphan", "gone", "writer")
    for number in range(500):
        legacy.session(f"child-{number}", "orphan")
    await legacy.load(database_url)
    async with local.client(database_url, costs.ExplainedDatabase) as api:
        await api.do("assignLegacySession", sessionId="orphan", runId="r1")
        await api.do("deleteRun", runId="r1")
        while await purge.step(api.database):
            pass
        assert costs.above(api.database.take_plans(), rows=2000, pages=20_000) == set()
    assert await sql.fetchval("SELECT array_agg(session_id) FROM agent_org_sessions") == ["root"]
