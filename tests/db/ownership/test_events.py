from support.teams import mail_of, task, turn_of

TEXT = "Private words"


async def test_events_tell_the_story_in_ids_and_statuses_without_text(server, team):
    start = len(await team.events())
    user = team.through(await server.client("user", "person"))
    await user.do("sendGroupMessage", messageId="m", text=TEXT, metadata={"k": TEXT})
    (wake,) = await team.claim()
    await team.do("createTasks", tasks=[task("a") | {"subject": TEXT, "description": TEXT}])
    await team.ask("p", taskId="a", title=TEXT, content=TEXT)
    await team.do("decideApproval", approvalId="p", decision="APPROVE", feedback=TEXT)
    await team.api.do("finishTurn", **turn_of(wake), outcome="COMPLETED", error=TEXT)
    await team.do("failRun", reason=TEXT)

    _, asked, decided = [node["messageId"] for node in await team.nodes("messages", "messageId")]
    approval = {"approvalId": "p", "memberId": "ann", "taskId": "a"}
    story = [
        ("MESSAGE_SENT", {"messageId": "m", "sender": "USER", "toMemberId": "coordinator"}),
        ("TURN_STATUS_CHANGED", turn_of(wake) | {"status": "RUNNING"}),
        ("TASK_CHANGED", {"taskId": "a", "status": "PENDING"}),
        ("APPROVAL_CHANGED", approval | {"status": "PENDING"}),
        ("MESSAGE_SENT", {"messageId": asked, "sender": "SYSTEM", "toMemberId": "coordinator"}),
        ("APPROVAL_CHANGED", approval | {"status": "APPROVED"}),
        ("MESSAGE_SENT", {"messageId": decided, "sender": "SYSTEM", "toMemberId": "ann"}),
        ("TASK_CHANGED", {"taskId": "a", "status": "COMPLETED"}),
        ("MESSAGES_READ", {"messageIds": [asked]}),
        ("TURN_STATUS_CHANGED", turn_of(wake) | {"status": "COMPLETED"}),
        ("MESSAGES_READ", {"messageIds": mail_of(wake)}),
        ("RUN_STATUS_CHANGED", {"status": "FAILED", "previous": "RUNNING"}),
    ]
    events = await team.events()
    assert [(event["kind"], event["details"]) for event in events[start:]] == [
        (kind, {"runId": "r1"} | details) for kind, details in story
    ]
    assert [event["actor"] for event in events[start:]] == ["person"] + [team.api.name] * 11
    assert [event["sequence"] for event in events] == list(range(1, start + 13))
    assert await team.api.conversation("c", "lastEventSequence") == {"lastEventSequence": start + 12}


async def test_long_details_come_back_whole(team):
    await team.plan(*(task(f"t{number}", "ann") for number in range(40)))
    (wake,) = await team.claim()
    await team.finish(turn_of(wake))
    (event,) = await team.events("MESSAGES_READ")
    assert event["details"] == {"runId": "r1", "messageIds": mail_of(wake)}
