"""No Run stops without a word: its coordinator is told, and its view says why nothing happens."""

import pytest

from runroster.db.actors import SYSTEM
from runroster.db.control import backlog, mutations
from runroster.db.work import idleness
from support import databases, teams
from support.teams import task, turn_of

IDLE_NOTICE = [("coordinator", "RUN_IDLE")]


@pytest.fixture
async def team(local, sql):
    """With no watchdog, so that time passes only in `wait`."""
    return await teams.create(local, sql)


async def wait(team, seconds):
    await databases.move_clock(team.sql, seconds)
    await mutations.run(team.api.database, SYSTEM, idleness.check)


async def stalls(team):
    return (await team.get("view { stalls }"))["stalls"]


async def begin_task(team):
    await team.plan(task("k", "ann"))
    (wake,) = await team.claim()
    await team.move("k", "IN_PROGRESS", asTurn=turn_of(wake))
    return wake


async def leaves_its_task_open(team):
    await team.finish(turn_of(await begin_task(team)))


async def acknowledges_and_is_cancelled(team):
    wake = await begin_task(team)
    await team.read_all()
    await team.finish(turn_of(wake), "CANCELLED")


async def drops_its_task(team):
    turn = turn_of(await begin_task(team))
    await team.move("k", "PENDING", ownerMemberId=None, asTurn=turn)
    await team.finish(turn)


async def leaves_a_request_undecided(team):
    await team.ask("a")
    (wake,) = await team.claim()
    await team.finish(turn_of(wake))


@pytest.mark.parametrize(
    "member",
    [leaves_its_task_open, acknowledges_and_is_cancelled, drops_its_task, leaves_a_request_undecided],
)
async def test_coordinator_is_told_once_of_an_idle_run_which_then_shows_a_stall(team, member):
    await member(team)
    await wait(team, 0)
    assert (await team.unread(), await stalls(team)) == ([], [])
    await wait(team, 6)
    assert (await team.unread(), await stalls(team)) == (IDLE_NOTICE, ["IDLE"])
    (wake,) = await team.claim()
    await team.finish(turn_of(wake))
    await wait(team, 3600)
    assert (await team.unread(), await stalls(team)) == ([], ["IDLE"])


async def test_watchdog_makes_that_check(api, sql):
    team = await teams.create(api, sql)
    await leaves_its_task_open(team)
    await databases.move_clock(sql, 6)
    assert await databases.until(team.unread) == IDLE_NOTICE


@pytest.mark.parametrize("news", ["a task changes", "the user writes"])
async def test_coordinator_is_told_again_after_news(team, news):
    await leaves_its_task_open(team)
    await wait(team, 6)
    await team.read_all()
    if news == "a task changes":
        await team.move("k", "PENDING")
    else:
        await team.do("sendGroupMessage", messageId="m", text="Well?")
        await team.read_all()
    assert await stalls(team) == []
    await wait(team, 6)
    assert await team.unread() == IDLE_NOTICE


async def test_idle_notice_is_withdrawn_when_work_goes_on(team):
    await leaves_its_task_open(team)
    await wait(team, 6)
    await team.start("ann")
    assert (await team.unread(), await stalls(team)) == ([], [])


async def test_coordinator_that_never_saw_the_idle_notice_is_told_again(team):
    await leaves_its_task_open(team)
    await wait(team, 6)
    await team.send("m", to="coordinator", fromMemberId="ann")
    assert await team.unread() == [("coordinator", "m")]
    await team.read_all()
    await wait(team, 6)
    assert await team.unread() == IDLE_NOTICE


async def test_coordinator_that_polls_for_mail_and_opens_its_own_turn_is_told_once(team):
    await leaves_its_task_open(team)
    await wait(team, 6)
    assert await team.unread() == IDLE_NOTICE
    await team.finish(await team.start("coordinator"))
    await wait(team, 6)
    assert (await team.unread(), await stalls(team)) == ([], ["IDLE"])


async def test_run_that_waits_for_a_person_is_not_idle(local, sql):
    team = await teams.create(local, sql, approvalPolicy="USER")
    await team.plan(task("k"))
    await team.ask("a")
    await wait(team, 3600)
    assert (await team.unread(), await stalls(team)) == ([], [])


async def test_run_with_no_tasks_is_not_stalled_but_one_with_all_closed_is_after_a_minute(team):
    await wait(team, 3600)
    assert await stalls(team) == []
    await team.plan(task("k"))
    await team.move("k", "CANCELLED")
    await wait(team, 30)
    assert await stalls(team) == []
    await wait(team, 31)
    assert (await team.unread(), await stalls(team)) == ([], ["IDLE"])


async def unclaimed(team):
    await team.send("m")


async def unstarted(team):
    await team.start("ann", queued=True)


async def unleased(team):
    await team.start("ann")


async def recovered(team):
    await team.api.do("recoverConversation", conversationId="c")


@pytest.mark.parametrize(
    ("cause", "seconds", "stall"),
    [
        (unclaimed, 60, "UNCLAIMED_MAIL"),
        (unstarted, 60, "UNSTARTED_TURN"),
        (unleased, 600, "UNLEASED_TURN"),
        (recovered, 60, "AWAITING_RESUME"),
    ],
)
async def test_stall_shows_after_its_time_and_until_the_run_ends(team, cause, seconds, stall):
    await cause(team)
    await wait(team, seconds - 20)
    assert await stalls(team) == []
    await wait(team, 21)
    assert await stalls(team) == [stall]
    assert (await backlog.measure(team.api.database)).stalled_runs == 1
    await team.do("cancelRun")
    assert await stalls(team) == []


async def test_mail_that_waited_behind_a_long_turn_is_not_unclaimed(team):
    turn = await team.start("ann", leaseSeconds=3600)
    await team.send("m")
    await team.start("ann", "next", queued=True)
    await wait(team, 300)
    assert await stalls(team) == []
    await team.finish({"sessionId": "r1-ann", "turnId": "next"}, "CANCELLED")
    await team.finish(turn)
    assert await stalls(team) == []


async def test_coordinator_that_still_works_for_an_earlier_run_blocks_the_next(team):
    old = await team.start("coordinator")
    await team.do("cancelRun")
    later = await teams.create(team.api, team.sql, "r2")
    await later.send("m", "coordinator")
    assert (await stalls(later), await later.claim()) == (["BLOCKED_BY_EARLIER_RUN"], [])
    await team.finish(old)
    assert (await stalls(later), await later.woken()) == ([], [("coordinator", 1)])


async def test_wake_state_follows_a_message_that_fails_every_wake(team):
    async def state():
        ann = (await team.get("members { wakeState nextWakeAt }"))[1]
        return ann["wakeState"], ann["nextWakeAt"] is not None

    assert await state() == ("NONE", False)
    await team.send("m")
    assert await state() == ("DUE", True)
    await team.do("pauseRun")
    assert await state() == ("HELD", False)
    await team.do("resumeRun")
    (wake,) = await team.claim()
    assert await state() == ("BUSY", False)
    await team.finish(turn_of(wake), "FAILED")
    assert await state() == ("BACKING_OFF", True)
    await team.fail_wakes(2)
    assert (await state(), await stalls(team)) == (("EXHAUSTED", False), ["WAKES_EXHAUSTED"])


async def test_metrics_show_what_is_due_and_stalled(server, api, sql):
    team = await teams.create(api, sql)
    await team.send("m")
    await team.send("n", "bob")
    await databases.move_clock(sql, 100)
    lines = (await server.http.get(server.url.replace("graphql", "metrics"))).text.splitlines()
    values = {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}
    assert (values["runroster_wakes_due"], values["runroster_stalled_runs"]) == (2, 1)
    assert values["runroster_oldest_due_wake_seconds"] >= 100
