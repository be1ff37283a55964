import asyncio

import pytest

from support import databases, histories
from support.clients import mutation, workers


@pytest.fixture(autouse=True)
async def run(api):
    await histories.conversation(api)
    await histories.live_run(api, "r1", w1="writer")


def respawn(session_id, member_id, replaced):
    return [{"sessionId": session_id, "memberId": member_id, "replacesSessionId": replaced}]


async def test_an_old_worker_keeps_its_run_and_cannot_join_the_next(api, refused):
    assert await api.owner("c") == ("r1", "LIVE_RUN")
    await api.do("cancelRun", runId="r1")
    mapped = {"code": "SESSION_ALREADY_MAPPED", "sessionId": "w1", "ownerRunId": "r1"}
    assert await refused("createRun", conversationId="c", runId="r2", workers=workers(w1="writer")) == mapped
    await histories.live_run(api, "r2", w2="writer")
    assert await refused("mapWorkerSessions", runId="r2", workers=workers(new="a", w1="b")) == mapped
    assert await refused("mapSubagentSession", runId="r2", sessionId="w1", parentSessionId="w2") == mapped
    assert [await api.owner(name) for name in ("c", "w1", "w2")] == [
        ("r2", "LIVE_RUN"),
        ("r1", "EXACT_MAPPING"),
        ("r2", "EXACT_MAPPING"),
    ]
    for run_id, worker in (("r1", "w1"), ("r2", "w2")):
        found = await api.run(run_id, "sessions { nodes { sessionId } }")
        assert found["sessions"]["nodes"] == [{"sessionId": "c"}, {"sessionId": worker}]


async def test_a_session_that_exists_in_any_role_cannot_be_mapped(api, sql, refused):
    await histories.conversation(api, "other")
    await histories.unmapped(sql, {"legacy": "c"})
    await api.do("mapSubagentSession", runId="r1", sessionId="sub", parentSessionId="w1")
    for name, owner in (("c", None), ("other", None), ("legacy", None), ("sub", "r1")):
        refusal = await refused("mapWorkerSessions", runId="r1", workers=workers(**{name: "critic"}))
        assert refusal == {"code": "SESSION_ALREADY_MAPPED", "sessionId": name, "ownerRunId": owner}


async def test_a_member_id_names_one_session(refused):
    for team, member_id in (
        ({"a": "writer"}, "writer"),
        ({"a": "coordinator"}, "coordinator"),
        ({"a": "x", "b": "x"}, "x"),
    ):
        refusal = await refused("mapWorkerSessions", runId="r1", workers=workers(**team))
        assert refusal == {"code": "MEMBER_TAKEN", "memberId": member_id}
    twice = workers(a="x") + workers(a="y")
    assert await refused("mapWorkerSessions", runId="r1", workers=twice) == {
        "code": "INVALID_INPUT",
        "field": "workers",
    }


async def test_mapping_is_replayed_even_after_the_run_ended_but_nothing_new_joins(api, refused):
    subagent = {"runId": "r1", "sessionId": "sub", "parentSessionId": "w2", "title": "Search"}
    assert await api.do("mapWorkerSessions", runId="r1", workers=workers(w1="writer", w2="critic")) == {
        "changed": True
    }
    created = await api.do(
        "mapSubagentSession", "session { role title parent { parent { sessionId } } }", **subagent
    )
    assert created["session"] == {
        "role": "SUBAGENT",
        "title": "Search",
        "parent": {"parent": {"sessionId": "c"}},
    }
    await api.do("cancelRun", runId="r1")
    assert await api.do("mapWorkerSessions", runId="r1", workers=workers(w2="critic")) == {"changed": False}
    assert await api.do("mapSubagentSession", **subagent) == {"changed": False}
    conflict = {"code": "IDEMPOTENCY_CONFLICT", "field": "sessionId"}
    assert await refused("mapWorkerSessions", runId="r1", workers=workers(w2="other")) == conflict
    assert await refused("mapSubagentSession", **subagent | {"parentSessionId": "w1"}) == conflict
    terminal = {"code": "RUN_TERMINAL", "status": "CANCELLED"}
    assert await refused("mapWorkerSessions", runId="r1", workers=workers(w3="late")) == terminal
    assert await refused("mapSubagentSession", **subagent | {"sessionId": "late"}) == terminal
    assert (await histories.events(api, 3))[:-1] == [
        ("SESSION_MAPPED", {"runId": "r1", "sessionId": "w2", "role": "WORKER", "memberId": "critic"}),
        ("SESSION_MAPPED", {"runId": "r1", "sessionId": "sub", "role": "SUBAGENT"}),
    ]


async def test_a_subagents_parent_is_in_the_same_run(api, refused):
    await api.do("cancelRun", runId="r1")
    await histories.live_run(api, "r2")
    for parent in ("w1", "unknown", "sub"):
        refusal = await refused("mapSubagentSession", runId="r2", sessionId="sub", parentSessionId=parent)
        assert refusal == {"code": "SESSION_NOT_IN_RUN", "field": "parentSessionId"}


async def test_a_respawned_worker_takes_over_and_the_old_one_is_fenced_off(api, refused):
    await api.do("startTurn", runId="r1", sessionId="w1", turnId="t1")
    await api.do("queueTurn", runId="r1", sessionId="w1", turnId="t2")
    await api.do("sendGroupMessage", runId="r1", messageId="m", text="Hi", toMemberId="writer")
    seen = len(await histories.events(api))
    successor = {"runId": "r1", "workers": respawn("w2", "writer", "w1")}
    done = await api.do(
        "mapWorkerSessions", "run { members { status unreadMessages session { sessionId } } }", **successor
    )
    assert done["run"]["members"][1:] == [
        {"status": "IDLE", "unreadMessages": 1, "session": {"sessionId": "w2"}}
    ]
    assert await api.do("mapWorkerSessions", **successor) == {"changed": False}
    assert await api.do("mapWorkerSessions", runId="r1", workers=workers(w1="writer")) == {"changed": False}
    old = {"runId": "r1", "sessionId": "w1"}
    assert await histories.events(api, seen) == [
        ("TURN_STATUS_CHANGED", old | {"turnId": "t1", "status": "CANCELLED"}),
        ("TURN_STATUS_CHANGED", old | {"turnId": "t2", "status": "CANCELLED"}),
        ("SESSION_MAPPED", {"runId": "r1", "role": "WORKER"} | successor["workers"][0]),
    ]
    assert await api.owner("w1") == ("r1", "EXACT_MAPPING")
    assert (await refused("startTurn", **old, turnId="t3"))["code"] == "SESSION_NOT_IN_RUN"
    assert (await refused("finishTurn", sessionId="w1", turnId="t1", outcome="COMPLETED"))[
        "code"
    ] == "TURN_ENDED"
    for team, code in (
        (respawn("w3", "writer", "w1"), "MEMBER_TAKEN"),
        (respawn("w3", "coordinator", "c"), "MEMBER_TAKEN"),
        (respawn("w3", "writer", "w2") + respawn("w4", "writer", "w2"), "MEMBER_TAKEN"),
        (respawn("w3", "critic", "w2"), "SESSION_NOT_IN_RUN"),
    ):
        assert (await refused("mapWorkerSessions", runId="r1", workers=team))["code"] == code


async def test_a_run_holds_256_members_and_can_still_respawn_one(api, refused):
    team = workers(**{f"s{n}": f"m{n}" for n in range(254)})
    await api.do("mapWorkerSessions", runId="r1", workers=team)
    full = {"code": "LIMIT_EXCEEDED", "field": "workers"}
    assert await refused("mapWorkerSessions", runId="r1", workers=workers(one="more")) == full
    await api.do("mapWorkerSessions", runId="r1", workers=respawn("w2", "writer", "w1"))
    assert len((await api.run("r1", "members { role }"))["members"]) == 256
    await api.do("cancelRun", runId="r1")
    team = workers(**{f"n{n}": f"m{n}" for n in range(256)})
    assert await refused("createRun", conversationId="c", runId="r2", workers=team) == full
    assert await api.do("createRun", conversationId="c", runId="r2", workers=team[1:]) == {"changed": True}


async def test_writes_of_any_kind_that_race_for_session_ids_have_one_winner(api, sql):
    for name in "abcd":
        await histories.conversation(api, name.upper())
    await histories.live_run(api, "ra", "A")
    await histories.live_run(api, "rb", "B")
    team = workers(**{f"x{n:02}": f"m{n}" for n in range(50)})
    rivals = [
        ("mapWorkerSessions", {"runId": "ra", "workers": team}),
        ("mapWorkerSessions", {"runId": "rb", "workers": team[::-1]}),
        ("createRun", {"conversationId": "C", "runId": "rc", "workers": team}),
        ("createRun", {"conversationId": "D", "runId": "rd", "workers": team[::-1]}),
        ("mapSubagentSession", {"runId": "r1", "sessionId": "x25", "parentSessionId": "c"}),
        ("createConversation", {"conversationId": "x25"}),
    ]
    # Each has found the ids free by the time it waits here, so all of them collide when they insert.
    async with sql.transaction():
        await sql.execute("LOCK agent_org_sessions IN SHARE MODE")
        answers = asyncio.gather(*(api.send(mutation(name), {"input": input}) for name, input in rivals))
        await databases.until(lambda: sql.fetchval("SELECT count(*) >= 6 FROM pg_locks WHERE NOT granted"))
    codes = [error["extensions"]["code"] for answer in await answers for error in answer.get("errors", ())]
    assert codes == ["SESSION_ALREADY_MAPPED"] * 5
