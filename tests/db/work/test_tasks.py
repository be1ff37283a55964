from support import teams
from support.teams import task

FIELDS = "taskId subject description ownerMemberId status blockedBy output"


async def test_tasks_come_back_in_the_order_given_and_may_name_later_ones(team):
    odd = 'b, {"é"}'
    tasks = [task("z", "ann", [odd, "a", odd]) | {"description": "Last"}, task(odd), task("a")]
    created = (await team.do("createTasks", f"tasks {{ {FIELDS} }}", tasks=tasks))["tasks"]
    assert created[0] == {
        "taskId": "z",
        "subject": "Do z",
        "description": "Last",
        "ownerMemberId": "ann",
        "status": "PENDING",
        "blockedBy": [odd, "a"],
        "output": None,
    }
    assert [(node["taskId"], node["blockedBy"]) for node in created[1:]] == [(odd, []), ("a", [])]
    assert await team.nodes("tasks", FIELDS) == created


async def test_one_bad_task_refuses_the_whole_batch(team):
    for bad, code, field in [
        ([task("a", after=["a"])], "INVALID_INPUT", "blockedBy"),
        (
            [task("a", after=["b"]), task("b", after=["c"]), task("c", after=["a"])],
            "INVALID_INPUT",
            "blockedBy",
        ),
        ([task("a", after=["unknown"])], "NOT_FOUND", "blockedBy"),
        ([task("a", "eve")], "NOT_FOUND", "ownerMemberId"),
        ([task("good")], "INVALID_INPUT", "tasks"),
        ([task("a") | {"subject": "x" * 1001}], "LIMIT_EXCEEDED", "subject"),
    ]:
        refusal = await team.refusal("createTasks", tasks=[task("good", "ann"), *bad])
        assert (refusal["code"], refusal["field"]) == (code, field)


async def test_run_holds_a_thousand_tasks(team):
    for start in range(0, 1000, 250):
        await team.plan(*(task(f"t{number}") for number in range(start, start + 250)))
    assert await team.code("createTasks", tasks=[task("more")]) == "LIMIT_EXCEEDED"
    await team.repeats("createTasks", tasks=[task("t0")])


async def test_creation_replays_after_an_edit_and_after_the_end(team):
    await team.plan(task("a", "ann"))
    await team.move("a", "IN_PROGRESS", ownerMemberId="bob")
    await team.do("cancelRun")
    await team.repeats("createTasks", tasks=[task("a", "ann")])
    assert await team.code("createTasks", tasks=[task("a", "bob")]) == "IDEMPOTENCY_CONFLICT"
    assert await team.code("createTasks", tasks=[task("b")]) == "RUN_TERMINAL"
    assert await team.code("updateTask", taskId="a", status="COMPLETED") == "RUN_TERMINAL"


async def test_work_needs_an_owner_and_no_open_blocker(team):
    await team.plan(task("a"), task("b"), task("c", "ann", ["a", "b"]))
    assert await team.code("updateTask", taskId="a", status="IN_PROGRESS") == "TASK_BLOCKED"
    for status in ("IN_PROGRESS", "COMPLETED"):
        refusal = await team.refusal("updateTask", taskId="c", status=status)
        assert refusal == {"code": "TASK_BLOCKED", "blockers": ["a", "b"]}
    await team.move("a", "IN_PROGRESS", ownerMemberId="bob")
    assert await team.code("updateTask", taskId="a", ownerMemberId=None) == "TASK_BLOCKED"
    assert await team.code("updateTask", taskId="a", ownerMemberId="eve") == "NOT_FOUND"
    assert await team.code("updateTask", taskId="unknown", status="CANCELLED") == "NOT_FOUND"
    await team.move("a", "COMPLETED")
    await team.move("b", "CANCELLED")
    await team.move("c", "IN_PROGRESS")
    assert await team.statuses("task") == {"a": "COMPLETED", "b": "CANCELLED", "c": "IN_PROGRESS"}


async def test_completed_and_cancelled_are_final(team):
    for status in ("COMPLETED", "CANCELLED"):
        await team.plan(task(status))
        await team.move(status, status, output="x" * 5000)
        await team.repeats("updateTask", taskId=status, status=status, output="x" * 5000)
        for change in ({"status": "PENDING"}, {"output": "Other"}, {"ownerMemberId": "ann"}):
            refusal = await team.refusal("updateTask", taskId=status, **change)
            assert refusal == {"code": "INVALID_TRANSITION", "status": status}


async def test_update_keeps_what_is_left_out_and_clears_what_is_null(team):
    await team.plan(task("a", "ann"))
    await team.do("updateTask", taskId="a", output="x" * 5000)
    selection = "tasks { status ownerMemberId output }"
    (kept,) = (await team.do("updateTask", selection, taskId="a", status=None, ownerMemberId=None))["tasks"]
    assert kept == {"status": "PENDING", "ownerMemberId": None, "output": "x" * 5000}
    assert (await team.do("updateTask", selection, taskId="a", output=None))["tasks"][0]["output"] is None


async def test_late_retry_of_an_update_does_not_undo_a_later_one(team):
    await team.plan(task("a", "ann"))
    await team.move("a", "IN_PROGRESS", requestId="q")
    await team.move("a", "PENDING")
    await team.repeats("updateTask", taskId="a", status="IN_PROGRESS", requestId="q")
    assert (
        await team.code("updateTask", taskId="a", status="COMPLETED", requestId="q") == "IDEMPOTENCY_CONFLICT"
    )


async def test_owner_is_messaged_once_when_a_task_becomes_ready(team):
    await team.plan(task("a"), task("b"), task("c", "ann", ["a", "b"]), task("d", after=["b"]))
    await team.do("updateTask", taskId="c", ownerMemberId="bob")
    await team.move("a", "COMPLETED")
    assert await team.unread() == []
    await team.move("b", "CANCELLED")
    assert await team.nodes("messages", "sender toMemberId metadata") == [
        {"sender": "SYSTEM", "toMemberId": "bob", "metadata": {"notice": "TASK_READY", "taskId": "c"}}
    ]
    await team.read_all()
    await team.move("c", "IN_PROGRESS")
    await team.do("updateTask", taskId="d", ownerMemberId="ann")
    await team.plan(task("e", "coordinator", ["a"]))
    assert await team.unread() == [("ann", "TASK_READY"), ("coordinator", "TASK_READY")]


async def test_only_a_workers_completed_task_messages_the_coordinator(team):
    await team.plan(task("own", "coordinator"), task("dropped", "ann"), task("done", "ann"))
    await team.read_all()
    await team.move("own", "COMPLETED")
    await team.move("dropped", "CANCELLED")
    assert await team.unread() == []
    await team.move("done", "COMPLETED")
    assert await team.unread() == [("coordinator", "TASK_COMPLETED")]


async def test_turn_that_outlives_a_pause_hands_in_its_work(api, sql):
    team = await teams.create(api, sql, starting=True)
    await team.plan(task("a", "ann"))
    await team.do("startRun")
    turn = await team.start("ann")
    await team.do("pauseRun")
    await team.move("a", "COMPLETED", output="Done", asTurn=turn)
    assert await team.get('task(taskId: "a") { status output }') == {"status": "COMPLETED", "output": "Done"}
    assert await team.get("status") == "PAUSED"
