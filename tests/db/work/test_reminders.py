import pytest

from support import teams
from support.teams import task, turn_of


@pytest.mark.parametrize(
    ("name", "input", "also"),
    [
        ("resumeRun", {}, []),
        ("sendGroupMessage", {"messageId": "go", "text": "Go", "toMemberId": "bob"}, [("bob", "go")]),
    ],
)
async def test_resume_mails_members_with_unfinished_work_and_no_mail(team, name, input, also):
    await team.plan(
        task("a", "ann"), task("b", "ann"), task("blocked", "bob", ["a"]), task("c", "coordinator")
    )
    await team.read_all()
    await team.send("m", "coordinator")
    await team.do("pauseRun")
    await team.do(name, **input)
    assert await team.unread() == [("coordinator", "m"), *also, ("ann", "RUN_RESUMED")]


@pytest.mark.parametrize(
    ("policy", "mail"), [("COORDINATOR", [("coordinator", "RUN_RESUMED")]), ("USER", [])]
)
async def test_approval_is_unfinished_work_only_for_a_coordinator_who_decides(api, sql, policy, mail):
    team = await teams.create(api, sql, approvalPolicy=policy)
    await team.ask("p")
    await team.read_all()
    await team.do("pauseRun")
    await team.do("resumeRun")
    assert await team.unread() == mail


async def test_failed_turn_returns_its_members_tasks_and_mails_only_that_member(team):
    await team.plan(task("a", "ann"), task("done", "ann"), task("b", "bob"))
    for task_id, status in [("a", "IN_PROGRESS"), ("done", "COMPLETED"), ("b", "IN_PROGRESS")]:
        await team.move(task_id, status)
    await team.read_all()
    await team.do("mapSubagentSession", sessionId="r1-sub", parentSessionId="r1-ann")
    for member, outcome in [
        ("ann", "COMPLETED"),
        ("ann", "CANCELLED"),
        ("sub", "FAILED"),
        ("coordinator", "FAILED"),
    ]:
        await team.finish(await team.start(member, outcome), outcome)
    assert (await team.statuses("task"))["a"] == "IN_PROGRESS"
    assert await team.unread() == [("ann", "SUBAGENT_FAILED")]
    await team.read_all()
    await team.finish(await team.start("ann"), "FAILED")
    assert await team.statuses("task") == {"a": "PENDING", "done": "COMPLETED", "b": "IN_PROGRESS"}
    assert await team.unread() == [("ann", "TURN_FAILED")]
    assert await team.woken() == [("ann", 1)]


async def test_failed_wake_returns_tasks_and_adds_no_mail(team):
    await team.plan(task("a", "ann"))
    (wake,) = await team.claim()
    await team.move("a", "IN_PROGRESS")
    await team.finish(turn_of(wake), "FAILED")
    assert await team.get('task(taskId: "a") { status ownerMemberId }') == {
        "status": "PENDING",
        "ownerMemberId": "ann",
    }
    assert await team.unread() == [("ann", "TASK_READY")]


@pytest.mark.parametrize(
    ("own_task", "has_mail", "mail"),
    [
        (task("a", "ann"), False, [("ann", "WORKER_RESPAWNED")]),
        (task("a", "ann"), True, [("ann", "m")]),
        (task("a", "ann", ["b"]), False, []),
    ],
)
async def test_a_respawned_worker_with_unfinished_work_is_woken(team, own_task, has_mail, mail):
    await team.plan(own_task, task("b", "bob"))
    await team.read_all()
    if has_mail:
        await team.send("m")
    workers = [{"sessionId": "new", "memberId": "ann", "replacesSessionId": "r1-ann"}]
    await team.do("mapWorkerSessions", workers=workers)
    await team.repeats("mapWorkerSessions", workers=workers)
    assert await team.unread() == mail
    assert [turn_of(wake)["sessionId"] for wake in await team.claim()] == ["new"] * len(mail)
