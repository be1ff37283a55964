"""Pausing, resuming and finality, as they bear on the work in a Run."""

from support.teams import QUIET, task, turn_of


async def test_pause_cancels_queued_turns_and_lets_running_ones_finish(team):
    await team.send("m")
    (wake,) = await team.claim()
    await team.start("bob", "queued", queued=True)
    await team.do("pauseRun")
    assert await team.statuses("turn") == {turn_of(wake)["turnId"]: "RUNNING", "queued": "CANCELLED"}
    assert await team.code("startTurn", sessionId="r1-bob", turnId="new") == "RUN_NOT_RUNNING"
    await team.finish(turn_of(wake))
    assert await team.view() == QUIET | {"phase": "PAUSED"}
    assert await team.code("completeRun") == "INVALID_TRANSITION"


async def test_retried_resume_does_not_undo_a_users_stop(server, team):
    coordinator = team.through(await server.client("coordinator"))
    await coordinator.do("pauseRun")
    assert await team.get("pausedBy") == "COORDINATOR"
    await coordinator.do("resumeRun", requestId="q")
    await team.through(await server.client("user")).do("pauseRun")
    await coordinator.repeats("resumeRun", requestId="q")
    assert await team.get("pausedBy") == "USER"


async def test_run_completes_once_the_view_shows_no_blocker(team):
    turn = await team.start("ann", queued=True)
    await team.plan(task("a"))
    await team.ask("p")
    remedies = {
        "ACTIVE_TURNS": lambda: team.finish(turn, "CANCELLED"),
        "OPEN_TASKS": lambda: team.move("a", "CANCELLED"),
        "UNREAD_MESSAGES": team.read_all,
        "PENDING_APPROVALS": lambda: team.do("cancelApproval", approvalId="p"),
    }
    for settled, remedy in enumerate(remedies.values()):
        blockers = list(remedies)[settled:]
        assert await team.refusal("completeRun") == {"code": "RUN_NOT_FINAL", "blockers": blockers}
        assert (await team.view())["blockers"] == blockers
        await remedy()
    completed = await team.do("completeRun", "run { status summary }", summary="Done")
    assert completed["run"] == {"status": "COMPLETED", "summary": "Done"}


async def test_coordinator_completes_the_run_from_inside_its_wake(team):
    await team.send("m1", "coordinator")
    (wake,) = await team.claim()
    turn_id = turn_of(wake)["turnId"]
    await team.send("late", "coordinator")
    refusal = await team.refusal("completeRun", turnId=turn_id)
    assert refusal == {"code": "RUN_NOT_FINAL", "blockers": ["UNREAD_MESSAGES"]}
    await team.do("acknowledgeMessages", messageIds=["late"])
    await team.do("completeRun", turnId=turn_id)
    assert await team.statuses("turn") == {turn_id: "COMPLETED"}
    assert await team.view() == QUIET | {"phase": "ENDED"}
    await team.repeats("completeRun", turnId=turn_id)
    assert await team.finish(turn_of(wake)) == {"changed": False}


async def test_only_the_coordinators_own_running_turn_completes_a_run(team):
    await team.start("ann", "anns")
    assert await team.code("completeRun", turnId="anns") == "NOT_FOUND"
    await team.start("coordinator", "lost")
    await team.api.do("recoverConversation", conversationId="c")
    await team.do("resumeRun")
    assert await team.code("completeRun", turnId="lost") == "TURN_ENDED"
