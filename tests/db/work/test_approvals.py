import pytest

from support import teams
from support.teams import request, task

APPROVE = {"approvalId": "p", "decision": "APPROVE"}
DECIDED = "approval { status feedback decidedBy }"


@pytest.mark.parametrize(
    ("policy", "decider", "other", "asked"),
    [
        ("COORDINATOR", "coordinator", "user", [("coordinator", "APPROVAL_REQUESTED")]),
        ("USER", "user", "coordinator", []),
    ],
)
async def test_policy_names_who_decides_and_admin_always_may(server, api, sql, policy, decider, other, asked):
    team = await teams.create(api, sql, approvalPolicy=policy)
    await team.ask("p")
    assert await team.unread() == asked
    for role in (other, "reader"):
        assert await team.through(await server.client(role)).code("decideApproval", **APPROVE) == "FORBIDDEN"
    decided = await team.through(await server.client(decider, "judge")).do(
        "decideApproval", DECIDED, **APPROVE
    )
    assert decided["approval"] == {"status": "APPROVED", "feedback": None, "decidedBy": "judge"}
    assert await team.unread() == [("ann", "APPROVAL_DECIDED")]
    await team.ask("q")
    await team.do("decideApproval", approvalId="q", decision="APPROVE")
    assert await team.statuses("approval") == {"p": "APPROVED", "q": "APPROVED"}


async def test_automatic_policy_approves_at_once(api, sql):
    team = await teams.create(api, sql, approvalPolicy="AUTOMATIC")
    await team.plan(task("a", "ann"))
    await team.read_all()
    asked = await team.do("requestApproval", DECIDED, **request("p", taskId="a"))
    assert asked["approval"] == {"status": "APPROVED", "feedback": None, "decidedBy": "system"}
    assert await team.statuses("task") == {"a": "COMPLETED"}
    assert await team.unread() == [("ann", "APPROVAL_DECIDED"), ("coordinator", "TASK_COMPLETED")]
    await team.repeats("requestApproval", **request("p", taskId="a"))
    assert await team.code("decideApproval", **APPROVE) == "APPROVAL_NOT_PENDING"


async def test_approving_completes_the_task_with_the_plan_and_frees_the_next(team):
    await team.plan(task("a", "ann"), task("b", "bob", ["a"]))
    await team.ask("p", taskId="a", content="x" * 5000)
    await team.ask("rival", "bob", taskId="a")
    await team.read_all()
    await team.do("decideApproval", **APPROVE)
    assert await team.get('task(taskId: "a") { status output }') == {
        "status": "COMPLETED",
        "output": "x" * 5000,
    }
    assert await team.statuses("approval") == {"p": "APPROVED", "rival": "CANCELLED"}
    assert await team.unread() == [
        ("ann", "APPROVAL_DECIDED"),
        ("bob", "APPROVAL_CANCELLED"),
        ("coordinator", "TASK_COMPLETED"),
        ("bob", "TASK_READY"),
    ]


async def test_requesting_changes_needs_feedback_and_leaves_the_task_open(team):
    await team.plan(task("a", "ann"))
    await team.ask("p", taskId="a")
    await team.read_all()
    changes = {"approvalId": "p", "decision": "REQUEST_CHANGES"}
    for feedback in (None, "", " \n"):
        refusal = await team.refusal("decideApproval", **changes, feedback=feedback)
        assert refusal == {"code": "INVALID_INPUT", "field": "feedback"}
    await team.do("decideApproval", **changes, feedback="Shorter")
    assert await team.statuses("approval") == {"p": "CHANGES_REQUESTED"}
    assert await team.statuses("task") == {"a": "PENDING"}
    assert await team.nodes("messages(unreadOnly: true)", "toMemberId text") == [
        {"toMemberId": "ann", "text": "Approval p needs changes: Shorter"}
    ]


async def test_approval_is_decided_once(server, team):
    await team.ask("p")
    await team.do("decideApproval", **APPROVE)
    await team.repeats("decideApproval", **APPROVE)
    stale = {"code": "APPROVAL_NOT_PENDING", "status": "APPROVED"}
    assert (
        await team.refusal("decideApproval", approvalId="p", decision="REQUEST_CHANGES", feedback="No")
        == stale
    )
    assert (
        await team.through(await server.client("coordinator")).refusal("decideApproval", **APPROVE) == stale
    )
    assert await team.refusal("cancelApproval", approvalId="p") == stale
    await team.do("cancelRun")
    await team.repeats("decideApproval", **APPROVE)


async def test_request_needs_a_live_run_and_decision_a_started_one(api, sql):
    team = await teams.create(api, sql, starting=True)
    await team.ask("p")
    assert await team.code("decideApproval", **APPROVE) == "RUN_NOT_RUNNING"
    await team.do("startRun")
    await team.do("pauseRun")
    await team.ask("q")
    await team.ask("while-paused")
    await team.do("decideApproval", approvalId="while-paused", decision="APPROVE")
    assert (await team.get("status"), await team.claim()) == ("PAUSED", [])
    await team.do("failRun")
    assert await team.statuses("approval") == {"p": "CANCELLED", "q": "CANCELLED", "while-paused": "APPROVED"}
    assert await team.code("decideApproval", **APPROVE) == "RUN_TERMINAL"
    assert await team.code("requestApproval", **request("late")) == "RUN_TERMINAL"
    await team.repeats("requestApproval", **request("p"))


async def test_bad_request_is_refused(team):
    await team.plan(task("open"), task("blocked", after=["open"]), task("closed"))
    await team.move("closed", "CANCELLED")
    await team.ask("p", taskId="open")
    for bad, code in [
        (request("q", "eve"), "NOT_FOUND"),
        (request("q", taskId="unknown"), "NOT_FOUND"),
        (request("q", taskId="blocked"), "TASK_BLOCKED"),
        (request("q", taskId="closed"), "INVALID_TRANSITION"),
        (request("q", taskId="open", content="x" * 200_001), "LIMIT_EXCEEDED"),
        (request("p"), "IDEMPOTENCY_CONFLICT"),
    ]:
        assert await team.code("requestApproval", **bad) == code
    assert await team.code("decideApproval", approvalId="unknown", decision="APPROVE") == "NOT_FOUND"
    assert await team.code("cancelApproval", approvalId="unknown") == "NOT_FOUND"


async def test_new_request_supersedes_only_the_members_own_for_that_task(team):
    await team.plan(task("a"), task("b"))
    await team.ask("p", taskId="a")
    await team.ask("bobs", "bob", taskId="a")
    await team.ask("other-task", taskId="b")
    await team.ask("no-task-1")
    await team.ask("no-task-2")
    await team.ask("new", taskId="a")
    await team.repeats("requestApproval", **request("p", taskId="a"))
    assert await team.nodes("approvals(status: SUPERSEDED)", "approvalId") == [{"approvalId": "p"}]
    assert (await team.view())["pendingApprovals"] == 5
    refusal = await team.refusal("decideApproval", **APPROVE)
    assert refusal == {"code": "APPROVAL_NOT_PENDING", "status": "SUPERSEDED"}


async def test_request_is_cancelled_by_name_or_by_closing_its_task(team):
    await team.plan(task("a"), task("b"))
    for approval_id, task_id in [("p", None), ("on-a", "a"), ("on-b", "b"), ("stays", None)]:
        await team.ask(approval_id, taskId=task_id)
    await team.do("cancelApproval", approvalId="p")
    await team.repeats("cancelApproval", approvalId="p")
    await team.move("a", "COMPLETED")
    await team.move("b", "CANCELLED")
    cancelled = dict.fromkeys(["p", "on-a", "on-b"], "CANCELLED")
    assert await team.statuses("approval") == cancelled | {"stays": "PENDING"}
    assert await team.code("decideApproval", **APPROVE) == "APPROVAL_NOT_PENDING"
