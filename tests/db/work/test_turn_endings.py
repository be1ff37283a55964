"""Stopping a wake, handing it back, trying it again, and the budget of wakes."""

import pytest

from support import databases, teams
from support.teams import task, turn_of


async def only_wake(team):
    (wake,) = await team.claim()
    return turn_of(wake)


async def seconds_until_due(sql):
    return round(await sql.fetchval("SELECT extract(epoch FROM due_at - now()) FROM agent_org_mailboxes"), -1)


@pytest.mark.parametrize(
    ("name", "role", "reason"),
    [
        ("pauseRun", "user", "RUN_PAUSED"),
        ("pauseRun", "coordinator", "RUN_PAUSED"),
        ("cancelRun", "user", "RUN_ENDED"),
    ],
)
async def test_heartbeat_tells_the_holder_to_stop(server, team, name, role, reason):
    turn = await team.start("ann", leaseSeconds=60)

    async def heard():
        return (await team.api.do("heartbeatTurn", "turn { stopReason }", **turn))["turn"]["stopReason"]

    assert await heard() is None
    await team.through(await server.client(role)).do(name)
    assert await heard() == reason


async def test_recovery_leaves_a_pools_turns_running_and_does_not_stop_them(server, team):
    for member in ("ann", "bob"):
        await team.send(member, member)
    await team.through(await server.client("worker")).claim(limit=1)
    await team.claim()
    await team.api.do("recoverConversation", conversationId="c")
    assert await team.nodes("turns", "memberId status stopReason") == [
        {"memberId": "ann", "status": "RUNNING", "stopReason": None},
        {"memberId": "bob", "status": "FAILED", "stopReason": None},
    ]


@pytest.mark.parametrize("resumed", ["before its end", "after its end"])
@pytest.mark.parametrize(("outcome", "mail"), [("COMPLETED", "RUN_RESUMED"), ("CANCELLED", "TASK_READY")])
async def test_wake_that_a_stop_interrupted_is_followed_by_another_at_once(team, resumed, outcome, mail):
    await team.plan(task("k", "ann"))
    turn = await only_wake(team)
    await team.do("pauseRun")
    if resumed == "before its end":
        await team.do("resumeRun")
    await team.finish(turn, outcome)
    await team.do("resumeRun")
    assert (await team.unread(), await team.woken()) == ([("ann", mail)], [("ann", 1)])


@pytest.mark.parametrize(("outcome", "attempt"), [("FAILED", 2), ("CANCELLED", 1)])
async def test_resume_renews_the_tries_of_a_wake_that_has_read_its_mail(team, sql, outcome, attempt):
    await team.plan(task("k", "ann"))
    await team.fail_wakes(2)
    await databases.pass_time(sql, 300)
    last_try = await only_wake(team)
    await team.read_all()
    await team.do("pauseRun")
    await team.do("resumeRun")
    await team.finish(last_try, outcome)
    await databases.pass_time(sql, 60)
    assert await team.woken() == [("ann", attempt)]


async def test_person_can_stop_a_team_and_then_reject_its_plan(team):
    await team.ask("a")
    await team.do("pauseRun")
    await team.do("decideApproval", approvalId="a", decision="REQUEST_CHANGES", feedback="No")
    assert (await team.get("status"), await team.claim()) == ("PAUSED", [])


@pytest.mark.parametrize(("outcome", "attempt"), [("FAILED", 2), ("CANCELLED", 1)])
async def test_holder_sets_the_time_of_the_next_wake(team, sql, outcome, attempt):
    await team.send("m")
    await team.api.do("finishTurn", **await only_wake(team), outcome=outcome, retryAfterSeconds=1000)
    assert await seconds_until_due(sql) == 1000
    await databases.pass_time(sql, 1000)
    assert await team.woken() == [("ann", attempt)]


async def test_run_has_its_own_delays_and_one_try_more_which_no_wish_overrides(api, sql):
    team = await teams.create(api, sql, retryDelaysSeconds=[500])
    await team.send("m")
    await team.finish(await only_wake(team), "FAILED")
    assert await seconds_until_due(sql) == 500
    await databases.pass_time(sql, 500)
    await api.do("finishTurn", **await only_wake(team), outcome="FAILED", retryAfterSeconds=0)
    assert await team.woken() == [("coordinator", 1)]


async def test_message_that_fails_every_wake_ends_in_exhaustion_while_other_mail_trickles_in(team):
    for attempt in (1, 2, 3):
        await team.send(f"m{attempt}", fromMemberId="bob")
        (wake,) = await team.claim()
        assert wake["attempt"] == attempt
        await team.finish(turn_of(wake), "FAILED")
    await team.send("from-bob", fromMemberId="bob")
    assert await team.woken() == [("coordinator", 1)]
    await team.send("from-the-coordinator")
    assert await team.woken() == [("ann", 1)]


async def chat(team, wakes):
    """`ann` and `bob` thank each other."""
    for _ in range(wakes):
        (wake,) = await team.claim()
        other = "bob" if wake["memberId"] == "ann" else "ann"
        await team.send(wake["turn"]["turnId"], other, fromMemberId=wake["memberId"])
        await team.finish(turn_of(wake))


@pytest.fixture
async def spent(api, sql):
    """A Run whose next wake would be one too many."""
    team = await teams.create(api, sql, wakeBudget=3)
    await team.send("first")
    await chat(team, 3)
    return team


async def test_agents_that_only_answer_each_other_are_paused_until_someone_outside_resumes(spent):
    root = await spent.start("coordinator")
    assert (await spent.claim(), await spent.get("pausedBy")) == ([], "BUDGET")
    assert await spent.nodes("turns(last: 1)", "stopReason") == [{"stopReason": None}]
    refusal = await spent.refusal("resumeRun", asTurn=root)
    assert refusal == {"code": "FORBIDDEN", "field": "asTurn", "pausedBy": "BUDGET"}
    await spent.do("resumeRun")
    await chat(spent, 3)
    assert await spent.claim() == []


@pytest.mark.parametrize("progress", ["a completed task", "a group message"])
async def test_progress_renews_the_budget(spent, progress):
    if progress == "a completed task":
        await spent.plan(task("k"))
        await spent.move("k", "COMPLETED")
    else:
        await spent.do("sendGroupMessage", messageId="m", toMemberId="bob", text="Go on")
    await chat(spent, 3)


async def test_budget_is_a_thousand_unless_given(team):
    assert await team.get("wakeBudget") == 1000


NEW_RUN = {"conversationId": "c", "runId": "r2"}
WAKE = {"sessionId": "r1-ann", "turnId": "wake"}


@pytest.mark.parametrize(
    ("name", "input", "field"),
    [
        *(("claimWakes", {"claimId": "x", "waitSeconds": seconds}, "waitSeconds") for seconds in (-1, 26)),
        *(("claimWakes", {"claimId": "x", "agentIds": ids}, "agentIds") for ids in ([], [""])),
        *(
            ("createRun", NEW_RUN | {"retryDelaysSeconds": delays}, "retryDelaysSeconds")
            for delays in ([-1], [86_401])
        ),
        *(("createRun", NEW_RUN | {"wakeBudget": budget}, "wakeBudget") for budget in (0, -1)),
        *(
            ("finishTurn", turn | {"outcome": outcome, "retryAfterSeconds": seconds}, "retryAfterSeconds")
            for turn, outcome, seconds in [
                (WAKE, "FAILED", -1),
                (WAKE, "FAILED", 86_401),
                (WAKE, "COMPLETED", 1),
                ({"sessionId": "r1-bob", "turnId": "t"}, "FAILED", 1),
            ]
        ),
    ],
)
async def test_bad_input_changes_nothing(team, refused, name, input, field):
    await team.start("bob")
    await team.send("m")
    wake = await only_wake(team)
    input = input | (wake if input.get("turnId") == "wake" else {})
    assert await refused(name, **input) == {"code": "INVALID_INPUT", "field": field}
