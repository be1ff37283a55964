import asyncio
import re

from support import histories

DETAILS = "changed conversation { title labels metadata rootSession { title agentId role } }"
INPUT = {
    "conversationId": "c",
    "title": "Trip",
    "agentId": "planner",
    "labels": ["b", "a"],
    "metadata": {"n": 1},
}


async def test_a_new_conversation_has_a_root_and_no_run(api):
    assert await api.do("createConversation", DETAILS, **INPUT) == {
        "changed": True,
        "conversation": {
            "title": "Trip",
            "labels": ["b", "a"],
            "metadata": {"n": 1},
            "rootSession": {"title": "Trip", "agentId": "planner", "role": "COORDINATOR"},
        },
    }
    found = await api.conversation(
        "c", "createdAt runCount liveRun { id } latestRun { id } lastEventSequence"
    )
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}\+00:00", found.pop("createdAt"))
    assert found == {"runCount": 0, "liveRun": None, "latestRun": None, "lastEventSequence": 1}
    assert await api.conversation("c", "events { nodes { kind actor details } }") == {
        "events": {
            "nodes": [{"kind": "CONVERSATION_CREATED", "actor": api.name, "details": {"sessionId": "c"}}]
        }
    }
    assert await api.conversation("C", "id") is None


async def test_creation_is_replayed_by_its_original_input_even_after_an_edit(api, refused):
    await api.do("createConversation", **INPUT)
    await api.do("updateConversation", conversationId="c", title="Edited")
    replay = await api.do("createConversation", "changed conversation { title }", **INPUT)
    assert replay == {"changed": False, "conversation": {"title": "Edited"}}
    for other in ({"title": "Edited"}, {"agentId": None}, {"labels": ["a"]}, {"metadata": {"n": 2}}):
        conflict = {"code": "IDEMPOTENCY_CONFLICT", "field": "conversationId"}
        assert await refused("createConversation", **INPUT | other) == conflict


async def test_simultaneous_creations_make_one_conversation(api):
    for name in "abcde":
        answers = await asyncio.gather(*(api.do("createConversation", conversationId=name) for _ in range(8)))
        assert sorted(answer["changed"] for answer in answers) == [False] * 7 + [True]


async def test_a_worker_cannot_become_a_root(api, refused):
    await histories.conversation(api)
    await histories.ended_run(api, "r1", w1="writer")
    expected = {"code": "SESSION_ALREADY_MAPPED", "sessionId": "w1", "ownerRunId": "r1"}
    assert await refused("createConversation", conversationId="w1") == expected


async def test_an_update_keeps_what_is_left_out_and_clears_what_is_null(api):
    await api.do("createConversation", **INPUT)
    updated = await api.do("updateConversation", DETAILS, conversationId="c", title=None, labels=["x", "x"])
    assert updated["conversation"] == {
        "title": None,
        "labels": ["x"],
        "metadata": {"n": 1},
        "rootSession": {"title": None, "agentId": "planner", "role": "COORDINATOR"},
    }
    assert await api.do("updateConversation", conversationId="c", labels=["x"]) == {"changed": False}
    assert await histories.events(api, 1) == [("CONVERSATION_UPDATED", {"fields": ["title", "labels"]})]
    assert await api.query(
        '{ a: conversations(label: "a") { nodes { title } } x: conversations(label: "x") { nodes { title } } }'
    ) == {"a": {"nodes": []}, "x": {"nodes": [{"title": None}]}}


async def test_a_late_retry_of_an_update_does_not_undo_a_newer_one(api, refused):
    await histories.conversation(api)
    first = {"conversationId": "c", "title": "First", "requestId": "q1"}
    await api.do("updateConversation", **first)
    await api.do("updateConversation", conversationId="c", title="Second", requestId="q2")
    retry = await api.do("updateConversation", "changed conversation { title }", **first)
    assert retry == {"changed": False, "conversation": {"title": "Second"}}
    conflict = {"code": "IDEMPOTENCY_CONFLICT", "field": "requestId"}
    assert await refused("updateConversation", **first, labels=None) == conflict
