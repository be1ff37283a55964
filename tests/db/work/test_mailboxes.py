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


RENEWALS = {
    "mail from the user": lambda team: team.do(
        "sendGroupMessage", messageId="new", toMemberId="ann", text="Hi"
    ),
    "mail from the coordinator": lambda team: team.send("new"),
    "a resume": lambda team: team.api.query(
        'mutation { pauseRun(input: {runId: "r1"}) { changed } resumeRun(input: {runId: "r1"}) { changed } }'
    ),
    "a respawn": lambda team: team.do(
        "mapWorkerSessions",
        workers=[{"sessionId": "ann-2", "memberId": "ann", "replacesSessionId": "r1-ann"}],
    ),
}


@pytest.mark.parametrize("renewal", RENEWALS)
async def test_only_the_user_the_coordinator_a_resume_or_a_respawn_gives_more_tries(team, renewal):
    await team.send("poison")
    await team.fail_wakes(3)
    await team.send("from-bob", fromMemberId="bob")
    await team.plan(task("a", "ann"))
    await team.finish(await team.start("ann"))
    await databases.pass_time(team.sql, 86_400)
    assert await team.woken() == [("coordinator", 1)]
    await RENEWALS[renewal](team)
    assert await team.woken() == [("ann", 1)]


@pytest.mark.parametrize("sender", ["bob", "coordinator"])
async def test_new_mail_ends_a_wait_but_a_poison_message_still_exhausts_its_member(team, sender):
    await team.send("poison")
    for attempt in (1, 2, 3):
        (wake,) = await team.claim()
        assert (wake["attempt"], mail_of(wake)[0]) == (attempt, "poison")
        await team.finish(turn_of(wake), "FAILED")
        if attempt < 3:
            assert await team.claim() == []
            await team.send(f"trickle-{attempt}", fromMemberId=sender)
    assert len(await team.events("WAKES_EXHAUSTED")) == 1


async def test_failures_count_afresh_once_the_oldest_message_is_read(team):
    await team.send("poison")
    await team.send("sound")
    await team.fail_wakes(2)
    await team.do("acknowledgeMessages", messageIds=["poison"])
    assert await team.woken() == [("ann", 1)]


async def test_a_good_turn_outside_a_wake_ends_the_wait_and_keeps_the_count(team):
    await team.send("m")
    await team.fail_wakes(1)
    await team.finish(await team.start("ann"))
    assert await team.woken() == [("ann", 2)]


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
