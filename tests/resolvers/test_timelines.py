"""What a timeline screen asks about one Run, each in one request."""

import asyncio
from datetime import datetime, timedelta

import pytest

from runroster.resolvers import global_ids
from support import databases, lineups, teams
from support.teams import task

RESPAWN = [{"sessionId": "ann2", "memberId": "ann", "replacesSessionId": "r1-ann"}]


async def test_turn_tells_its_time_in_the_queue_from_its_time_at_work(team, sql):
    await team.start("ann", queued=True)
    assert await team.nodes("turns", "startedAt") == [{"startedAt": None}]
    await databases.move_clock(sql, 3600)
    await team.finish(await team.start("ann"))
    (turn,) = await team.nodes("turns", "createdAt startedAt finishedAt")
    created, started, finished = map(datetime.fromisoformat, turn.values())
    assert created + timedelta(hours=1) <= started <= finished


async def test_old_link_to_a_replaced_worker_shows_its_name_turns_mail_and_tasks(team, api):
    await team.plan(task("k", "ann"), task("other", "bob"))
    await team.send("m", "bob", fromMemberId="ann")
    await team.send("other", "bob")
    await team.start("ann")
    await team.do("mapSubagentSession", sessionId="helper", parentSessionId="r1-ann")
    await team.do("mapWorkerSessions", workers=RESPAWN)
    await team.do("startTurn", sessionId="ann2", turnId="other")
    selection = """memberId replacedBy { sessionId replacedBy { sessionId } } turns { nodes { turnId memberId } }
        ownerRun { messages(fromMemberId: "ann") { nodes { messageId } }
            tasks(ownerMemberId: "ann") { nodes { taskId } } }"""
    assert await api.session("r1-ann", selection) == {
        "memberId": "ann",
        "replacedBy": {"sessionId": "ann2", "replacedBy": None},
        "turns": {"nodes": [{"turnId": "t", "memberId": "ann"}]},
        "ownerRun": {"messages": {"nodes": [{"messageId": "m"}]}, "tasks": {"nodes": [{"taskId": "k"}]}},
    }
    assert await api.session("helper", "memberId") == {"memberId": None}


async def test_member_has_an_id_of_its_run_which_a_respawn_keeps(team, api, sql):
    async def anns_id(team):
        return next(
            each["id"] for each in await team.get("members { id memberId }") if each["memberId"] == "ann"
        )

    first = await anns_id(team)
    await team.do("mapWorkerSessions", workers=RESPAWN)
    await team.do("cancelRun")
    assert await anns_id(team) == first != await anns_id(await teams.create(api, sql, "r2"))
    found = await api.query(
        "query($id: ID!) { node(id: $id) { ... on Member { session { sessionId } } } }", id=first
    )
    assert found == {"node": {"session": {"sessionId": "ann2"}}}


async def test_run_is_found_by_its_chat_message_and_has_its_own_events(team, api, sql):
    await team.do("cancelRun")
    later = await teams.create(api, sql, "r2", originatingMessageId="chat-7")
    await team.do("updateRun", metadataPatch={"cost": 1})
    found = await api.conversation(
        "c", 'a: run(originatingMessageId: "chat-7") { runId } b: run(originatingMessageId: "x") { runId }'
    )
    assert found == {"a": {"runId": "r2"}, "b": None}
    stored = await team.events()
    for each in (team, later):
        own = [
            {"sequence": event["sequence"]}
            for event in stored
            if event["details"].get("runId") == each.run_id
        ]
        assert await each.nodes("events", "sequence") == own
    assert await team.nodes("events(kind: RUN_UPDATED)", "sequence") == [{"sequence": stored[-1]["sequence"]}]


async def test_subjects_are_what_each_event_changed(team, api):
    await api.do("updateConversation", conversationId="c", title="New")
    await team.plan(task("k", "ann"))
    await team.ask("a", taskId="k")
    await team.do(
        "acknowledgeMessages",
        messageIds=[(await team.nodes("messages(last: 1)", "messageId"))[0]["messageId"]],
    )
    await team.fail_wakes(3)
    await team.do("updateRun", metadataPatch={"cost": 1})
    await team.do("mapWorkerSessions", workers=RESPAWN)
    await team.do("cancelRun")
    selection = "events(first: 100) { nodes { kind subjects { __typename } } }"
    found = {}
    for event in (await api.conversation("c", selection))["events"]["nodes"]:
        found.setdefault(event["kind"], set()).add(" ".join(each["__typename"] for each in event["subjects"]))
    assert found == {
        "CONVERSATION_CREATED": {"Conversation Session"},
        "CONVERSATION_UPDATED": {"Conversation Session"},
        "RUN_CREATED": {"Run Conversation Session RunView Member"},
        "RUN_STATUS_CHANGED": {"Run Conversation Session RunView Member Member Member"},
        "RUN_UPDATED": {"Run"},
        "SESSION_MAPPED": {"Session Run RunView Member", "Session Session Run RunView Member"},
        "TURN_STATUS_CHANGED": {"Turn Session RunView Member"},
        "MESSAGE_SENT": {"Message RunView Member"},
        "MESSAGES_READ": {"Message RunView Member"},
        "TASK_CHANGED": {"Task RunView"},
        "APPROVAL_CHANGED": {"Approval Task RunView", "Approval RunView"},
        "WAKES_EXHAUSTED": {"Session RunView Member"},
    }
    await team.do("deleteRun")
    (event,) = (await api.conversation("c", "events(last: 1) { nodes { deletedId } }"))["events"]["nodes"]
    assert event == {"deletedId": global_ids.encode("Run", "r1")}


@pytest.fixture(params=["Conversation", "Run", "task"])
async def patchable(request, team):
    """Functions that patch and read one object's metadata."""
    await team.plan(task("k"))
    name, ids, path = {
        "Conversation": ("updateConversation", {"conversationId": "c"}, "conversation"),
        "Run": ("updateRun", {"runId": "r1"}, None),
        "task": ("updateTask", {"runId": "r1", "taskId": "k"}, 'task(taskId: "k")'),
    }[request.param]

    async def read():
        return (
            await team.get("metadata")
            if name == "updateRun"
            else (await team.get(f"{path} {{ metadata }}"))["metadata"]
        )

    return lambda patch, **more: team.api.do(name, **ids, metadataPatch=patch, **more), read


async def test_patch_merges_as_rfc_7396_says_and_keeps_other_writers_keys(patchable):
    patch, read = patchable
    await asyncio.gather(*(patch({"cost": {f"w{n}": n}}) for n in range(8)))
    assert await read() == {"cost": {f"w{n}": n for n in range(8)}}
    await patch({"cost": 2**70, "tags": [1, {"a": None}], "trace": {"id": "x", "gone": None}})
    await patch({"tags": [2], "trace": {"id": None}, "missing": None}, requestId="once")
    assert await read() == {"cost": 2**70, "tags": [2], "trace": {}}
    assert await patch({"tags": [2]}) == {"changed": False}
    await patch({"tags": None})
    assert await patch({"tags": [2], "trace": {"id": None}, "missing": None}, requestId="once") == {
        "changed": False
    }


async def test_patches_cannot_grow_metadata_past_its_limit(patchable):
    patch, read = patchable
    await patch({"a": "x" * 200_000})
    assert await lineups.outcome(patch({"b": "x" * 200_000})) == "LIMIT_EXCEEDED"
    assert list(await read()) == ["a"]


async def test_turn_records_its_trace_at_the_start_and_its_cost_at_the_end(team):
    turn = await team.start("ann", metadata={"trace": "abc"})
    finish = {**turn, "outcome": "COMPLETED", "metadataPatch": {"cost": 3}}
    for changed in (True, False):
        answer = await team.api.do("finishTurn", "changed turn { metadata }", **finish)
        assert answer == {"changed": changed, "turn": {"metadata": {"trace": "abc", "cost": 3}}}


async def test_title_labels_and_metadata_come_from_one_update(api, team):
    async def write():
        for n in range(40):
            versions = {"title": f"{n:é>1000}", "labels": [str(n)], "metadata": {"n": f"{n:é>100000}"}}
            await api.do("updateConversation", conversationId="c", **versions)

    writing, seen = asyncio.create_task(write()), set()
    while not writing.done():
        found = await api.conversation("c", "title labels metadata")
        if found["title"]:
            assert [found["title"].lstrip("é")] == [found["metadata"]["n"].lstrip("é")] == found["labels"]
            seen.add(found["title"])
    await writing
    assert len(seen) > 1
