import pytest

from support import teams
from support.teams import message, request, task

FIELDS = "message { messageId sender fromMemberId toMemberId text metadata readAt run { runId } } changed"


async def test_group_message_is_the_users_and_goes_to_the_coordinator(server, team):
    user = team.through(await server.client("user"))
    sent = await user.do("sendGroupMessage", FIELDS, messageId="m", text="a\0b", metadata={"k": [1]})
    assert sent == {
        "changed": True,
        "message": {
            "messageId": "m",
            "sender": "USER",
            "fromMemberId": None,
            "toMemberId": "coordinator",
            "text": "a\ufffdb",
            "metadata": {"k": [1]},
            "readAt": None,
            "run": {"runId": "r1"},
        },
    }


async def test_group_message_resumes_a_paused_run_but_its_retry_does_not(team):
    await team.do("pauseRun")
    sent = await team.do("sendGroupMessage", "message { run { status pausedBy } }", messageId="m", text="Go")
    assert sent["message"]["run"] == {"status": "RUNNING", "pausedBy": None}
    assert await team.woken() == [("coordinator", 1)]
    await team.do("pauseRun")
    await team.repeats("sendGroupMessage", messageId="m", text="Go")
    assert await team.code("sendGroupMessage", messageId="n", text="Go", toMemberId="eve") == "NOT_FOUND"


async def test_members_write_in_any_live_run_and_never_resume_it(api, sql):
    team = await teams.create(api, sql, starting=True)
    assert await team.code("sendGroupMessage", messageId="m", text="Go") == "RUN_NOT_RUNNING"
    await team.send("starting")
    assert await team.get("status") == "STARTING"
    await team.do("startRun")
    await team.do("pauseRun")
    sent = (await team.do("sendMessage", FIELDS, **message("paused", fromMemberId="bob")))["message"]
    assert (sent["sender"], sent["fromMemberId"], sent["toMemberId"]) == ("MEMBER", "bob", "ann")
    assert await team.get("status") == "PAUSED"
    assert await team.unread() == [("ann", "starting"), ("ann", "paused")]


async def test_terminal_run_takes_no_message_and_keeps_its_history(api, sql):
    for ending, status in [
        ("completeRun", "COMPLETED"),
        ("failRun", "FAILED"),
        ("cancelRun", "CANCELLED"),
        ("abandonRun", "ABANDONED"),
    ]:
        team = await teams.create(api, sql, run_id=status)
        await team.send("old")
        await team.read_all()
        await team.do(ending)
        terminal = {"code": "RUN_TERMINAL", "status": status}
        assert await team.refusal("sendGroupMessage", messageId="m", text="More") == terminal
        assert await team.refusal("sendMessage", **message("m")) == terminal
        await team.repeats("sendMessage", **message("old"))
        await team.repeats("acknowledgeMessages", messageIds=["old"])
        assert await team.nodes("messages", "messageId text") == [{"messageId": "old", "text": "Hi"}]


async def test_message_id_with_other_input_is_a_conflict(team):
    await team.send("m")
    for other in ({"text": "Bye"}, {"toMemberId": "bob"}, {"fromMemberId": "bob"}, {"metadata": {"k": 1}}):
        assert await team.code("sendMessage", **message("m", **other)) == "IDEMPOTENCY_CONFLICT"
    code = await team.code("sendGroupMessage", messageId="m", toMemberId="ann", text="Hi")
    assert code == "IDEMPOTENCY_CONFLICT"


async def test_bad_message_is_refused_by_its_field(team):
    for field, value, code in [
        ("toMemberId", "eve", "NOT_FOUND"),
        ("toMemberId", "Ann", "NOT_FOUND"),
        ("fromMemberId", "eve", "NOT_FOUND"),
        ("text", "x" * 200_001, "LIMIT_EXCEEDED"),
        ("metadata", [1], "INVALID_INPUT"),
        ("messageId", "a\nb", "INVALID_INPUT"),
    ]:
        refusal = await team.refusal("sendMessage", **message("m", **{field: value}))
        assert (refusal["code"], refusal["field"]) == (code, field)
    await team.send("m", text="é" * 200_000)
    assert await team.get('message(messageId: "m") { text }') == {"text": "é" * 200_000}


async def test_acknowledging_marks_all_the_named_messages_or_none(team):
    for message_id, to in [("m1", "ann"), ("m2", "bob"), ("m3", "ann")]:
        await team.send(message_id, to)
    assert await team.code("acknowledgeMessages", messageIds=["m1", "unknown"]) == "NOT_FOUND"
    assert await team.do("acknowledgeMessages", messageIds=["m2", "m1", "m2"]) == {"changed": True}
    await team.repeats("acknowledgeMessages", messageIds=["m1"])
    assert await team.unread() == [("ann", "m3")]
    to_ann = await team.nodes('messages(toMemberId: "ann")', "messageId readAt")
    assert [(node["messageId"], node["readAt"] is None) for node in to_ann] == [("m1", False), ("m3", True)]
    assert await team.woken() == [("ann", 1)]
    await team.do("cancelRun")
    assert await team.code("acknowledgeMessages", messageIds=["m3"]) == "RUN_TERMINAL"


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("sendMessage", message("m1", fromMemberId="ann"), message("m2", fromMemberId="ann")),
        ("createTasks", {"tasks": [task("b")]}, {"tasks": [task("c")]}),
        ("updateTask", {"taskId": "a", "output": "1", "requestId": "q"}, {"taskId": "a", "output": "2"}),
        ("requestApproval", request("p1"), request("p2")),
    ],
)
async def test_write_as_a_turn_needs_that_turn_to_be_running(team, name, first, second):
    await team.plan(task("a", "ann"))
    turn = await team.start("ann", queued=True)
    assert await team.code(name, **first, asTurn=turn) == "INVALID_TRANSITION"
    assert await team.code(name, **first, asTurn=turn | {"turnId": "unknown"}) == "NOT_FOUND"
    await team.start("ann")
    assert await team.do(name, **first, asTurn=turn) == {"changed": True}
    await team.api.do("recoverConversation", conversationId="c")
    ended = {"code": "TURN_ENDED", "turnId": "t", "status": "FAILED"}
    assert await team.refusal(name, **second, asTurn=turn) == ended
    await team.repeats(name, **first, asTurn=turn)
