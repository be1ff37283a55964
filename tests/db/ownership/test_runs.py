import asyncio
from collections import Counter

import pytest

from support import histories
from support.clients import mutation, workers


@pytest.fixture(autouse=True)
async def conversation(api):
    await histories.conversation(api)


async def create_at_once(api, inputs):
    query = mutation("createRun", "changed run { runId }")
    answers = await asyncio.gather(*(api.send(query, {"input": input}) for input in inputs))
    won = [answer["data"]["createRun"] for answer in answers if "errors" not in answer]
    return won, [error["extensions"] for answer in answers for error in answer.get("errors", ())]


async def test_a_run_is_committed_with_its_coordinator_and_workers(api):
    await api.do("createRun", conversationId="c", runId="r1", workers=workers(w2="writer", w1="critic"))
    run = await api.run("r1", "number status approvalPolicy members { memberId role session { sessionId } }")
    assert run == {
        "number": 1,
        "status": "RUNNING",
        "approvalPolicy": "COORDINATOR",
        "members": [
            {"memberId": "coordinator", "role": "COORDINATOR", "session": {"sessionId": "c"}},
            {"memberId": "writer", "role": "WORKER", "session": {"sessionId": "w2"}},
            {"memberId": "critic", "role": "WORKER", "session": {"sessionId": "w1"}},
        ],
    }
    assert await histories.events(api, 1) == [
        ("RUN_CREATED", {"runId": "r1", "number": 1, "status": "RUNNING"}),
        ("SESSION_MAPPED", {"runId": "r1", "sessionId": "w2", "role": "WORKER", "memberId": "writer"}),
        ("SESSION_MAPPED", {"runId": "r1", "sessionId": "w1", "role": "WORKER", "memberId": "critic"}),
    ]


async def test_of_twenty_simultaneous_runs_one_wins_and_the_rest_are_told_which(api):
    inputs = [{"conversationId": "c", "runId": f"r{n}", "workers": workers(w="writer")} for n in range(20)]
    (winner,), refusals = await create_at_once(api, inputs)
    assert refusals == [{"code": "LIVE_RUN_EXISTS", "liveRunId": winner["run"]["runId"]}] * 19
    assert await api.conversation("c", "runCount lastEventSequence") == {
        "runCount": 1,
        "lastEventSequence": 3,
    }


async def test_twenty_simultaneous_calls_with_one_message_get_the_same_run(api):
    won, refusals = await create_at_once(api, [{"conversationId": "c", "originatingMessageId": "m"}] * 20)
    assert refusals == []
    run_id = (await api.conversation("c", "liveRun { runId }"))["liveRun"]["runId"]
    outcomes = Counter((answer["run"]["runId"], answer["changed"]) for answer in won)
    assert outcomes == {(run_id, True): 1, (run_id, False): 19}


async def test_either_id_replays_a_run_even_after_it_ended_and_another_began(api, refused):
    both = {"runId": "r1", "originatingMessageId": "m1"}
    rest = {
        "conversationId": "c",
        "goal": "Plan",
        "workers": workers(w1="writer"),
        "metadata": {"a": 1, "b": 2},
    }
    await api.do("createRun", **both, **rest)
    await api.do("cancelRun", runId="r1")
    await histories.live_run(api, "r2")
    logged = await histories.events(api)
    for ids in (both, {"runId": "r1"}, {"originatingMessageId": "m1"}):
        replay = await api.do(
            "createRun", "changed run { runId status }", **ids, **rest | {"metadata": {"b": 2, "a": 1}}
        )
        assert replay == {"changed": False, "run": {"runId": "r1", "status": "CANCELLED"}}
    assert await histories.events(api) == logged
    await histories.conversation(api, "other")
    for other in (
        {"goal": "Other"},
        {"starting": True},
        {"approvalPolicy": "USER"},
        {"workers": workers(w1="critic")},
        {"metadata": None},
        {"continuedFromRunId": "r2"},
        {"conversationId": "other"},
        {"originatingMessageId": "m2"},
        {"runId": "r3"},
    ):
        assert (await refused("createRun", **both | rest | other))["code"] == "IDEMPOTENCY_CONFLICT", other


async def test_an_originating_message_id_is_unique_only_in_its_conversation(api):
    await histories.conversation(api, "other")
    for name in ("c", "other"):
        assert await api.do("createRun", conversationId=name, originatingMessageId="m") == {"changed": True}


async def test_a_run_needs_an_id_and_a_predecessor_of_its_own_conversation(api, refused):
    await histories.conversation(api, "other")
    await histories.ended_run(api, "foreign", "other")
    assert await refused("createRun", conversationId="c") == {"code": "INVALID_INPUT", "field": "runId"}
    for predecessor, code in (
        ("foreign", "RUN_NOT_IN_CONVERSATION"),
        ("none", "NOT_FOUND"),
        ("r", "NOT_FOUND"),
    ):
        refusal = await refused("createRun", conversationId="c", runId="r", continuedFromRunId=predecessor)
        assert refusal == {"code": code, "field": "continuedFromRunId"}


async def test_numbers_are_never_reused_and_refusals_take_none(api):
    await histories.ended_run(api, "r1")
    await histories.live_run(api, "r2")
    await api.refusal("createRun", conversationId="c", runId="refused")
    await api.do("cancelRun", runId="r2")
    await api.do("deleteRun", runId="r2")
    await api.do("createRun", conversationId="c", runId="r3", continuedFromRunId="r1")
    assert await api.conversation("c", "runCount latestRun { number continuedFrom { number } }") == {
        "runCount": 2,
        "latestRun": {"number": 3, "continuedFrom": {"number": 1}},
    }


async def test_conversations_that_race_for_a_run_id_have_one_winner(api):
    names = [f"c{n}" for n in range(8)]
    for name in names:
        await histories.conversation(api, name)
    won, refusals = await create_at_once(api, [{"conversationId": name, "runId": "r"} for name in names])
    assert len(won) == 1
    assert refusals == [{"code": "IDEMPOTENCY_CONFLICT", "field": "runId", "runId": "r"}] * 7
