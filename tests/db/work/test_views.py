from support import databases, teams
from support.teams import QUIET, task


async def test_phase_is_the_first_that_fits(api, sql):
    team = await teams.create(api, sql, starting=True, approvalPolicy="USER")
    assert await team.view() == QUIET | {"phase": "STARTING"}
    for step, phase in [
        (lambda: team.do("startRun"), "COORDINATING"),
        (lambda: team.plan(task("a"), task("b")), "WAITING"),
        (lambda: team.start("bob", "queued", queued=True), "WAITING"),
        (lambda: team.send("m"), "DISPATCHING"),
        (lambda: team.ask("p"), "AWAITING_APPROVAL"),
        (lambda: team.start("ann"), "MEMBERS_WORKING"),
        (lambda: team.move("a", "COMPLETED"), "MEMBERS_WORKING"),
        (lambda: team.move("b", "CANCELLED"), "FINALIZING"),
    ]:
        await step()
        assert (await team.view())["phase"] == phase
    before = await databases.snapshot(sql)
    assert await team.view() == {
        "phase": "FINALIZING",
        "blockers": ["ACTIVE_TURNS", "UNREAD_MESSAGES", "PENDING_APPROVALS"],
        "activeTurns": 2,
        "openTasks": 0,
        "completedTasks": 1,
        "unreadMessages": 1,
        "pendingApprovals": 1,
    }
    assert await databases.snapshot(sql) == before
    for name, phase in [("pauseRun", "PAUSED"), ("abandonRun", "ENDED")]:
        assert await team.do(name, "run { view { phase } }") == {"run": {"view": {"phase": phase}}}


async def test_member_status_follows_its_last_turn_that_ran(team):
    async def status():
        return (await team.statuses("member"))["ann"]

    turn = await team.start("ann", "1", queued=True)
    assert await status() == "IDLE"
    await team.finish(await team.start("ann", "2"))
    await team.start("ann", "1")
    assert await status() == "WORKING"
    await team.finish(turn, "FAILED")
    assert await team.statuses("member") == {"coordinator": "IDLE", "ann": "FAILED", "bob": "IDLE"}
    await team.finish(await team.start("ann", "3", queued=True), "CANCELLED")
    assert await status() == "FAILED"
    turn = await team.start("ann", "4")
    assert await status() == "WORKING"
    await team.finish(turn, "CANCELLED")
    assert await status() == "IDLE"


async def test_each_member_counts_its_own_unread_mail(team):
    for message_id, to in [("1", "ann"), ("2", "ann"), ("3", "bob"), ("4", "ann")]:
        await team.send(message_id, to)
    await team.do("acknowledgeMessages", messageIds=["2"])
    assert [member["unreadMessages"] for member in await team.get("members { unreadMessages }")] == [0, 2, 1]
