import pytest

from support import histories

TURN = {"sessionId": "c", "turnId": "t1"}
STATE = "changed turn { status }"


@pytest.fixture(autouse=True)
async def run(api):
    await histories.conversation(api)
    await histories.live_run(api, "r1", w1="writer")


async def test_each_step_of_a_turn_is_logged_once_however_often_it_is_retried(api, refused):
    steps = [
        ("queueTurn", {"runId": "r1"}, "QUEUED"),
        ("startTurn", {"runId": "r1", "leaseSeconds": 60}, "RUNNING"),
        ("finishTurn", {"outcome": "COMPLETED"}, "COMPLETED"),
    ]
    for number, (name, input, status) in enumerate(steps, 1):
        assert await api.do(name, STATE, **TURN, **input) == {"changed": True, "turn": {"status": status}}
        for earlier, input, _ in steps[:number]:
            assert await api.do(earlier, STATE, **TURN, **input) == {
                "changed": False,
                "turn": {"status": status},
            }
    assert await histories.events(api, 3) == [
        ("TURN_STATUS_CHANGED", {"runId": "r1", **TURN, "status": status}) for _, _, status in steps
    ]
    await api.do("completeRun", runId="r1")
    for name, input, _ in steps:
        assert await api.do(name, **TURN, **input) == {"changed": False}
    await histories.live_run(api, "r2")
    assert (await refused("startTurn", **TURN, runId="r1", leaseSeconds=61))["code"] == "IDEMPOTENCY_CONFLICT"
    assert (await refused("queueTurn", **TURN, runId="r2"))["code"] == "IDEMPOTENCY_CONFLICT"
    ended = {"code": "TURN_ENDED", "turnId": "t1", "status": "COMPLETED"}
    assert await refused("finishTurn", **TURN, outcome="FAILED") == ended
    assert await refused("heartbeatTurn", **TURN) == ended


async def test_a_coordinator_busy_with_an_ended_run_cannot_work_for_the_next(api, refused):
    await api.do("startTurn", runId="r1", **TURN)
    busy = {"code": "TURN_IN_PROGRESS", "ownerRunId": "r1", **TURN}
    assert await refused("startTurn", runId="r1", sessionId="c", turnId="t2") == busy
    await api.do("cancelRun", runId="r1")
    await histories.live_run(api, "r2")
    for name in ("queueTurn", "startTurn"):
        assert await refused(name, runId="r2", sessionId="c", turnId="t2") == busy
    assert await api.owner("c") == ("r1", "ACTIVE_TURN")
    await api.do("finishTurn", outcome="CANCELLED", **TURN)
    await api.do("startTurn", runId="r2", sessionId="c", turnId="t2")
    assert await api.owner("c") == ("r2", "ACTIVE_TURN")


async def test_turns_open_only_in_a_running_run_for_its_own_sessions(api, refused):
    await api.do("queueTurn", runId="r1", **TURN)
    assert (await refused("finishTurn", outcome="COMPLETED", **TURN))["code"] == "INVALID_TRANSITION"
    await api.do("pauseRun", runId="r1")
    assert await refused("startTurn", runId="r1", **TURN) == {
        "code": "TURN_ENDED",
        "turnId": "t1",
        "status": "CANCELLED",
    }
    new = {"sessionId": "w1", "turnId": "t2"}
    assert await refused("startTurn", runId="r1", **new) == {"code": "RUN_NOT_RUNNING", "status": "PAUSED"}
    await api.do("cancelRun", runId="r1")
    assert await refused("queueTurn", runId="r1", **new) == {"code": "RUN_TERMINAL", "status": "CANCELLED"}
    await histories.live_run(api, "r2")
    assert await refused("startTurn", runId="r2", **new) == {
        "code": "SESSION_NOT_IN_RUN",
        "field": "sessionId",
    }


async def test_leases_are_opt_in_and_a_heartbeat_renews_one(api):
    lease = "turn { leaseExpiresAt }"
    await api.do("startTurn", runId="r1", **TURN)
    assert await api.do("heartbeatTurn", lease, **TURN) == {"turn": {"leaseExpiresAt": None}}
    leased = {"sessionId": "w1", "turnId": "t1"}
    started = await api.do("startTurn", lease, runId="r1", leaseSeconds=86_400, **leased)
    renewed = await api.do("heartbeatTurn", lease, **leased)
    assert renewed["turn"]["leaseExpiresAt"] > started["turn"]["leaseExpiresAt"]
