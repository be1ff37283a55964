"""Back-off, exhaustion, and what renews a member's budget of wakes."""

from datetime import timedelta

import pytest

from support import databases
from support.teams import mail_of, task, turn_of

WAIT = "SELECT due_at - (SELECT max(finished_at) FROM agent_org_turns) FROM agent_org_mailboxes"


@pytest.mark.parametrize("outcome", ["FAILED", "CANCELLED"])
async def test_bad_wakes_wait_60_then_300_seconds_then_stop(team, sql, outcome):
    await team.send("m")
    for attempt, seconds in [(1, 60), (2, 300), (3, None)]:
        (wake,) = await team.claim()
        assert (wake["attempt"], mail_of(wake)) == (attempt, ["m"])
        await team.finish(turn_of(wake), outcome)
        assert await team.finish(turn_of(wake), outcome) == {"changed": False}
        if seconds:
            assert await sql.fetchval(WAIT) == timedelta(seconds=seconds)
            await databases.pass_time(sql, seconds - 20)
            assert await team.claim() == []
            await databases.pass_time(sql, 20)
    await databases.pass_time(sql, 86_400)
    assert await team.unread() == [("ann", "m"), ("coordinator", "WAKES_EXHAUSTED")]
    assert [event["details"] for event in await team.events("WAKES_EXHAUSTED")] == [
        {"runId": "r1", "sessionId": "r1-ann", "memberId": "ann"}
    ]
    assert await team.woken() == [("coordinator", 1)]


@pytest.mark.parametrize("failures", [1, 3])
async def test_new_mail_a_good_turn_and_a_resume_each_renew_the_budget(team, failures):
    async def good_turn():
        await team.finish(await team.start("coordinator"))

    async def resume():
        await team.do("pauseRun")
        await team.do("resumeRun")

    for number, renew in enumerate([lambda: team.send("new", "coordinator"), good_turn, resume]):
        await team.send(f"m{number}", "coordinator")
        await team.fail_wakes(failures)
        assert await team.claim() == []
        await renew()
        (wake,) = await team.claim()
        assert (wake["attempt"], mail_of(wake)[0]) == (1, f"m{number}")
        await team.finish(turn_of(wake))
        assert await team.unread() == []


async def test_notice_of_failure_does_not_renew_the_coordinators_budget(team):
    await team.send("m1", "coordinator")
    await team.fail_wakes(3)
    assert await team.unread() == [("coordinator", "m1")]
    await team.send("m2")
    await team.fail_wakes(3)
    await databases.pass_time(team.sql, 86_400)
    assert await team.unread() == [("coordinator", "m1"), ("ann", "m2"), ("coordinator", "WAKES_EXHAUSTED")]
    assert await team.claim() == []


async def test_failed_turn_that_was_no_wake_neither_spends_nor_renews_the_budget(team):
    await team.plan(task("a", "ann"))
    await team.fail_wakes(1)
    await team.finish(await team.start("ann"), "FAILED")
    assert await team.claim() == []
    await databases.pass_time(team.sql, 60)
    assert await team.woken() == [("ann", 2)]


async def test_member_that_acknowledges_its_mail_and_then_fails_is_not_woken_for_ever(team):
    await team.plan(task("a", "ann"))
    for attempt in (1, 2, 3):
        await databases.pass_time(team.sql, 300)
        (wake,) = await team.claim()
        assert wake["attempt"] == attempt
        await team.do("acknowledgeMessages", messageIds=mail_of(wake))
        await team.finish(turn_of(wake), "FAILED")
        assert await team.woken() == ([] if attempt < 3 else [("coordinator", 1)])
    assert await team.unread() == [("ann", "TURN_FAILED"), ("coordinator", "WAKES_EXHAUSTED")]


async def test_failed_wake_with_no_mail_or_work_left_is_forgotten(team):
    await team.send("m1")
    await team.fail_wakes(2)
    await databases.pass_time(team.sql, 300)
    (wake,) = await team.claim()
    await team.read_all()
    await team.finish(turn_of(wake), "FAILED")
    assert await team.unread() == []
    assert await team.events("WAKES_EXHAUSTED") == []
