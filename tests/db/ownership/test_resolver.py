import json

import pytest

from support import histories
from support.clients import Refused


@pytest.fixture(autouse=True)
async def conversation(api):
    await histories.conversation(api)


async def test_each_step_for_a_root_beats_those_below_it(api):
    assert await api.owner("c") == (None, "NO_RUN")
    await histories.ended_run(api, "r1")
    assert await api.owner("c") == ("r1", "ONLY_RUN")
    await histories.live_run(api, "r2")
    assert await api.owner("c") == ("r2", "LIVE_RUN")
    assert await api.owner("c", "r1") == ("r1", "SELECTED_RUN")
    await api.do("queueTurn", runId="r2", sessionId="c", turnId="t")
    assert await api.owner("c", "r1") == ("r2", "ACTIVE_TURN")
    await api.do("cancelRun", runId="r2")
    assert await api.owner("c") == (None, "SELECTION_REQUIRED")


@pytest.mark.parametrize("deleted", ["r1", "r2"])
async def test_the_run_that_a_deletion_leaves_is_not_the_only_run(api, deleted):
    await histories.ended_run(api, "r1")
    await histories.ended_run(api, "r2")
    await api.do("deleteRun", runId=deleted)
    assert await api.owner("c") == (None, "SELECTION_REQUIRED")


async def test_a_turn_beats_a_mapping_and_a_mapping_beats_selection_and_parents(api, sql):
    await histories.ended_run(api, "r1", w1="writer")
    await histories.live_run(api, "r2", w2="writer")
    await histories.unmapped(sql, {"assigned": "w2", "working": "w1"})
    assert await api.owner("assigned") == ("r2", "PARENT_WALK")
    await api.do("assignLegacySession", sessionId="assigned", runId="r1")
    assert await api.owner("assigned", "r2") == ("r1", "EXACT_MAPPING")
    assert await api.owner("w1", "unknown") == ("r1", "EXACT_MAPPING")
    await api.do("startTurn", runId="r2", sessionId="w2", turnId="t")
    assert await api.owner("w2") == ("r2", "ACTIVE_TURN")
    await histories.raw_turn(sql, "working", "t", "r2", "RUNNING")
    assert await api.owner("working") == ("r2", "ACTIVE_TURN")


async def test_a_root_refuses_a_selection_that_is_not_its_own(api):
    await histories.conversation(api, "other")
    await histories.ended_run(api, "foreign", "other")
    await histories.ended_run(api, "deleted")
    await api.do("deleteRun", runId="deleted")
    for selected in ("foreign", "deleted", "unknown"):
        with pytest.raises(Refused) as refusal:
            await api.owner("c", selected)
        assert refusal.value.extensions == {"code": "RUN_NOT_IN_CONVERSATION", "field": "selectedRunId"}


async def test_each_end_of_the_parent_walk_has_its_own_answer_alone_and_in_a_batch(api, sql):
    await histories.ended_run(api, "r1", w1="writer")
    await histories.live_run(api, "r2")
    parents = {"a": "b", "b": "a", "tail": "a", "self": "self", "stale": "gone", "lost": None, "alone": None}
    parents |= {"disputed": "w1", "below": "disputed", "child": "c"}
    await histories.unmapped(sql, parents | histories.chain("w1", 17))
    await sql.execute(
        "UPDATE agent_org_sessions SET ambiguous = session_id = 'disputed', parent_missing = session_id = 'lost'"
    )
    expected = {
        "hop1": ("r1", "PARENT_WALK"),
        "hop16": ("r1", "PARENT_WALK"),
        "hop17": (None, "DEPTH_EXCEEDED"),
        **dict.fromkeys(("a", "tail", "self"), (None, "PARENT_CYCLE")),
        **dict.fromkeys(("stale", "lost"), (None, "PARENT_MISSING")),
        **dict.fromkeys(("disputed", "below", "child"), (None, "AMBIGUOUS")),
        "alone": (None, "NO_RUN"),
    }
    assert {name: await api.owner(name, "r2") for name in expected} == expected
    batch = await api.query(
        f"{{ sessions(sessionIds: {json.dumps([*expected, 'unknown'])}) {{ ownership {{ source unresolved }} }} }}"
    )
    *found, unknown = batch["sessions"]
    assert unknown is None
    outcomes = [session["ownership"]["source"] or session["ownership"]["unresolved"] for session in found]
    assert outcomes == [outcome for _, outcome in expected.values()]


async def test_a_walk_to_the_root_gives_its_run_at_import_and_never_a_newer_one(api, sql):
    await histories.ended_run(api, "r1")
    await sql.execute("UPDATE agent_org_conversations SET legacy_run_id = 'r1'")
    await histories.unmapped(sql, histories.chain("c", 2))
    await histories.live_run(api, "r2")
    assert await api.owner("hop2") == ("r1", "PARENT_WALK")
    await api.do("deleteRun", runId="r1")
    assert await api.owner("hop2") == (None, "NO_RUN")
