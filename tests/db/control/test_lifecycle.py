import pytest

from support import histories

TARGETS = {
    "startRun": "RUNNING",
    "pauseRun": "PAUSED",
    "resumeRun": "RUNNING",
    "completeRun": "COMPLETED",
    "failRun": "FAILED",
    "cancelRun": "CANCELLED",
    "abandonRun": "ABANDONED",
}
BAD_ENDS = {"failRun", "cancelRun", "abandonRun"}
MOVES = {
    "STARTING": {"startRun", *BAD_ENDS},
    "RUNNING": {"pauseRun", "completeRun", *BAD_ENDS},
    "PAUSED": {"resumeRun", *BAD_ENDS},
}
REACHED_BY = {status: name for name, status in TARGETS.items() if status != "RUNNING"}


@pytest.mark.parametrize("status", ["STARTING", "RUNNING", *REACHED_BY])
async def test_each_mutation_moves_a_run_or_is_a_no_op_or_is_refused(api, status):
    for name, target in TARGETS.items():
        await histories.conversation(api, name)
        await api.do("createRun", conversationId=name, runId=name, starting=status == "STARTING")
        if status in REACHED_BY:
            await api.do(REACHED_BY[status], runId=name)
        seen = len(await histories.events(api, 0, name))
        moves = name in MOVES.get(status, ())
        if moves or target == status:
            done = await api.do(name, "changed run { status completedAt }", runId=name)
            assert (done["changed"], done["run"]["status"]) == (moves, target)
            assert (done["run"]["completedAt"] is None) == (target in MOVES)
        else:
            code = "INVALID_TRANSITION" if status in MOVES else "RUN_TERMINAL"
            assert await api.refusal(name, runId=name) == {"code": code, "status": status}
        details = {"runId": name, "status": target, "previous": status}
        details |= {"pausedBy": "USER"} if target == "PAUSED" else {}
        assert await histories.events(api, seen, name) == [("RUN_STATUS_CHANGED", details)] * moves


async def test_a_retried_resume_does_not_undo_a_users_stop(server, api, refused):
    coordinator, user = await server.client("coordinator"), await server.client("user")
    await histories.conversation(api)
    await histories.live_run(api, "r1")
    state = "changed run { status pausedBy }"
    paused = await coordinator.do("pauseRun", state, runId="r1", requestId="p")
    assert paused["run"] == {"status": "PAUSED", "pausedBy": "COORDINATOR"}
    resumed = await coordinator.do("resumeRun", state, runId="r1", requestId="q")
    assert resumed["run"] == {"status": "RUNNING", "pausedBy": None}
    assert await coordinator.do("pauseRun", runId="r1", requestId="p") == {"changed": False}
    assert await coordinator.do("resumeRun", runId="r1", requestId="no-op") == {"changed": False}
    await user.do("pauseRun", runId="r1")
    for request_id in ("q", "no-op"):
        retry = await coordinator.do("resumeRun", state, runId="r1", requestId=request_id)
        assert retry == {"changed": False, "run": {"status": "PAUSED", "pausedBy": "USER"}}
    assert await refused("pauseRun", runId="r1", requestId="q") == {
        "code": "IDEMPOTENCY_CONFLICT",
        "field": "requestId",
    }
    await user.do("cancelRun", runId="r1")
    assert await coordinator.do("resumeRun", runId="r1", requestId="q") == {"changed": False}
    await histories.live_run(api, "r2")
    assert await coordinator.do("pauseRun", runId="r2", requestId="p") == {"changed": True}


async def test_ending_again_keeps_the_first_reason_and_time(api):
    await histories.conversation(api)
    await histories.live_run(api, "r1")
    fields = "run { endReason completedAt updatedAt }"
    first = await api.do("failRun", fields, runId="r1", reason="First")
    assert first["run"]["endReason"] == "First"
    assert await api.do("failRun", fields, runId="r1", reason="Second") == first


async def test_a_users_stop_during_recovery_survives_the_coordinators_resume(server, api):
    user, coordinator = await server.client("user"), await server.client("coordinator")
    resume = 'mutation { resumeRun(input: {runId: "r1"}, ifPausedBy: RECOVERY) { changed run { pausedBy } } }'
    await histories.conversation(api, "c")
    await api.do("createRun", conversationId="c", runId="r1")

    await coordinator.do("recoverConversation", conversationId="c")
    assert (await coordinator.query(resume))["resumeRun"] == {"changed": True, "run": {"pausedBy": None}}

    await coordinator.do("recoverConversation", conversationId="c")
    assert await coordinator.do("pauseRun", runId="r1") == {"changed": False}
    assert await user.do("pauseRun", runId="r1") == {"changed": True}
    assert await user.do("pauseRun", runId="r1") == {"changed": False}
    assert (await coordinator.query(resume))["resumeRun"] == {"changed": False, "run": {"pausedBy": "USER"}}


async def test_a_resumes_request_id_covers_its_condition(api):
    resume = """mutation($cause: PauseCause) {
        resumeRun(input: {runId: "r1", requestId: "once"}, ifPausedBy: $cause) { changed }
    }"""
    await histories.conversation(api)
    await histories.live_run(api, "r1")
    await api.do("pauseRun", runId="r1")
    for _ in "12":
        assert await api.query(resume, cause="RECOVERY") == {"resumeRun": {"changed": False}}
    conflict = {"code": "IDEMPOTENCY_CONFLICT", "field": "requestId"}
    assert await api.refusal("resumeRun", runId="r1", requestId="once") == conflict
