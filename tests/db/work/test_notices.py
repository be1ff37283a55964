"""Notices tell a member what it would otherwise wait for in vain, and go when they are no longer wanted."""

import pytest

from support import databases
from support.teams import task, turn_of


async def test_member_is_told_when_its_subagents_lease_lapses(team, sql):
    await team.do("mapSubagentSession", sessionId="helper", parentSessionId="r1-ann")
    await team.do("mapSubagentSession", sessionId="deep", parentSessionId="helper")
    await team.do("startTurn", sessionId="deep", turnId="t", leaseSeconds=60)
    await databases.pass_time(sql, 61)
    assert await databases.until(team.unread) == [("ann", "SUBAGENT_FAILED")]
    assert await team.nodes("messages", "metadata") == [
        {"metadata": {"notice": "SUBAGENT_FAILED", "sessionId": "deep", "turnId": "t"}}
    ]


@pytest.mark.parametrize(
    ("name", "input"),
    [
        ("cancelApproval", {"approvalId": "a"}),
        ("updateTask", {"taskId": "k", "ownerMemberId": None}),
        ("updateTask", {"taskId": "k", "status": "CANCELLED"}),
    ],
)
async def test_member_is_told_when_someone_else_cancels_its_request(team, name, input):
    await team.plan(task("k", "ann"))
    await team.read_all()
    await team.ask("a", taskId="k")
    await team.do(name, **input)
    assert await team.unread() == [("ann", "APPROVAL_CANCELLED")]


async def test_member_that_cancels_its_own_request_is_told_nothing(team):
    await team.ask("a")
    await team.do("cancelApproval", approvalId="a", asTurn=await team.start("ann"))
    assert await team.unread() == []


async def test_news_of_a_cancellation_does_not_block_completion(team):
    await team.ask("a")
    await team.do("cancelApproval", approvalId="a")
    await team.do("completeRun")
    assert await team.unread() == []


@pytest.mark.parametrize(
    ("change", "left"),
    [
        ({"ownerMemberId": "bob"}, [("bob", "TASK_READY")]),
        ({"status": "CANCELLED"}, []),
        ({"status": "COMPLETED"}, [("coordinator", "TASK_COMPLETED")]),
    ],
)
async def test_nobody_is_woken_for_a_task_that_is_no_longer_theirs_to_do(team, change, left):
    await team.plan(task("k", "ann"))
    await team.do("updateTask", taskId="k", **change)
    assert await team.unread() == left
    assert await team.woken() == [(member, 1) for member, _ in left]


async def test_coordinator_is_not_woken_for_a_request_that_is_decided(team):
    await team.ask("a")
    await team.do("decideApproval", approvalId="a", decision="APPROVE")
    assert await team.unread() == [("ann", "APPROVAL_DECIDED")]


async def test_reminder_goes_with_the_work(team):
    await team.plan(task("k", "ann"))
    await team.read_all()
    await team.finish(await team.start("ann"), "FAILED")
    assert await team.unread() == [("ann", "TURN_FAILED")]
    await team.move("k", "CANCELLED")
    await team.do("completeRun")


async def test_notice_that_a_running_wake_carries_stays_until_that_ends(team):
    await team.plan(task("k", "ann"))
    (wake,) = await team.claim()
    await team.move("k", "CANCELLED")
    assert await team.unread() == [("ann", "TASK_READY")]
    await team.finish(turn_of(wake), "FAILED")
    assert await team.unread() == []


async def test_member_left_with_no_mail_but_other_work_is_reminded(team):
    await team.plan(task("older", "ann"))
    await team.read_all()
    await team.plan(task("k", "ann"))
    await team.move("k", "CANCELLED")
    assert await team.unread() == [("ann", "WORK_REMAINS")]


async def test_members_own_mail_that_looks_like_a_notice_is_never_withdrawn(team):
    await team.plan(task("k", "ann"))
    await team.send("m", metadata={"notice": "TASK_READY", "taskId": "k"})
    await team.move("k", "CANCELLED")
    assert await team.nodes("messages(unreadOnly: true)", "messageId") == [{"messageId": "m"}]
