"""With Run 1 ended and Run 2 live in one Conversation, neither wakes, blocks, spends or shows in the other."""

import pytest

from support import databases, teams
from support.teams import QUIET, mail_of, message, task, turn_of

EVERYTHING = f"""
    status updatedAt view {{ {" ".join(QUIET)} }} members {{ memberId status unreadMessages }}
    messages {{ nodes {{ messageId text readAt }} }} tasks {{ nodes {{ taskId status ownerMemberId output }} }}
    approvals {{ nodes {{ approvalId status }} }} turns {{ nodes {{ turnId status }} }}
"""


@pytest.fixture
async def runs(team):
    """Run 1 was cancelled in mid-flight: mail unread, a task in progress, and two wakes still running."""
    await team.plan(task("a", "coordinator"), task("only-1"))
    await team.move("a", "IN_PROGRESS", requestId="q")
    await team.ask("p", taskId="a")
    await team.ask("only-1")
    await team.send("m")
    await team.send("only-1")
    wakes = {wake["memberId"]: turn_of(wake) for wake in await team.claim()}
    await team.send("for-bob", "bob")
    await team.do("cancelRun")
    return team, await teams.create(team.api, team.sql, "r2"), wakes


async def test_new_run_starts_clean_and_completes_despite_the_old_one(runs):
    _, new, _ = runs
    assert await new.view() == QUIET
    assert await new.get("members { status unreadMessages }") == [{"status": "IDLE", "unreadMessages": 0}] * 3
    for connection in ("messages", "tasks", "approvals", "turns"):
        assert await new.nodes(connection, "id") == []
    for kind in ("message", "task", "approval"):
        assert await new.get(f'{kind}({kind}Id: "only-1") {{ id }}') is None
    await new.do("pauseRun")
    await new.do("resumeRun")
    assert await new.unread() == []
    assert await new.claim() == []
    assert await new.do("completeRun") == {"changed": True}


async def test_work_in_the_new_run_reuses_ids_and_never_shows_in_the_old(runs):
    old, new, wakes = runs
    await old.finish(wakes["coordinator"], "FAILED")
    before = await old.api.run("r1", EVERYTHING)
    await new.send("m", text="Other")
    await new.plan(task("a", "bob"))
    await new.move("a", "IN_PROGRESS", requestId="q", output="Draft")
    await new.ask("p", taskId="a", content="Other")
    woken = await new.claim()
    assert sorted(turn_of(wake)["sessionId"] for wake in woken) == ["c", "r2-ann", "r2-bob"]
    assert await old.api.run("r1", EVERYTHING) == before
    await new.do("decideApproval", approvalId="p", decision="APPROVE")
    for wake in woken:
        await new.finish(turn_of(wake))
    await new.do("pauseRun")
    await new.do("sendGroupMessage", messageId="go", text="Go on")
    await new.read_all()
    await new.do("completeRun")
    assert await old.api.run("r1", EVERYTHING) == before


async def test_nothing_of_the_old_run_can_be_named_in_the_new(runs):
    old, new, wakes = runs
    assert await old.code("sendGroupMessage", messageId="new", text="More") == "RUN_TERMINAL"
    assert await new.code("acknowledgeMessages", messageIds=["only-1"]) == "NOT_FOUND"
    assert await new.code("updateTask", taskId="only-1", status="CANCELLED") == "NOT_FOUND"
    assert await new.code("createTasks", tasks=[task("b", after=["only-1"])]) == "NOT_FOUND"
    assert await new.code("decideApproval", approvalId="only-1", decision="APPROVE") == "NOT_FOUND"
    for turn in wakes.values():
        refusal = await new.refusal("sendMessage", **message("m", asTurn=turn))
        assert (refusal["code"], refusal["ownerRunId"]) == ("SESSION_NOT_IN_RUN", "r1")
    assert await new.code("completeRun", turnId=wakes["coordinator"]["turnId"]) == "SESSION_NOT_IN_RUN"


@pytest.mark.parametrize("ending", ["COMPLETED", "FAILED", "CANCELLED", "lapse"])
async def test_old_turns_end_without_touching_the_new_run(runs, sql, ending):
    old, new, wakes = runs
    await new.send("m")
    await new.plan(task("a", "coordinator"))
    await new.move("a", "IN_PROGRESS")
    before = await new.api.run("r2", EVERYTHING)

    async def all_ended():
        return not (await old.view())["activeTurns"]

    if ending == "lapse":
        await databases.pass_time(sql, 300)
    else:
        for turn in wakes.values():
            await old.finish(turn, ending)
    await databases.until(all_ended)
    assert await new.api.run("r2", EVERYTHING) == before
    assert await new.woken() == [("ann", 1), ("coordinator", 1)]


async def test_coordinator_busy_with_the_old_run_is_woken_for_the_new_one_afterwards(runs):
    old, new, _ = runs
    await new.send("next", "coordinator")
    assert await new.claim() == []
    await new.api.do("recoverConversation", conversationId="c")
    assert (await old.get("status"), (await old.view())["activeTurns"]) == ("CANCELLED", 0)
    assert (await new.statuses("member"))["coordinator"] == "IDLE"
    await new.do("resumeRun")
    (wake,) = await new.claim()
    assert (wake["turn"]["run"], wake["attempt"], mail_of(wake)) == ({"runId": "r2"}, 1, ["next"])


async def test_budget_spent_in_the_old_run_is_whole_in_the_new(team):
    await team.send("m", "coordinator")
    await team.fail_wakes(3)
    await team.do("failRun")
    new = await teams.create(team.api, team.sql, "r2")
    await new.send("m", "coordinator")
    assert await new.claim(runId="r1") == []
    assert await new.woken() == [("coordinator", 1)]
