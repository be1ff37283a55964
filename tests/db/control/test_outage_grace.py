"""Our outage is not the holder's fault: a watchdog fails a Turn only once its holder could have renewed it."""

import pytest

from runroster.db.control import recovery
from support import databases, teams


@pytest.fixture
def clock(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(recovery, "monotonic", lambda: now[0])
    return now


@pytest.fixture
async def lapsed(local, sql):
    """`ann` has a lease of 10 s and `bob` one of 300 s, and both ran out while no server was there."""
    team = await teams.create(local, sql)
    await team.start("ann", "short", leaseSeconds=10)
    await team.start("bob", "long", leaseSeconds=300)
    await databases.pass_time(sql, 1000)
    return team


async def watch(leases, clock, seconds):
    for _ in range(seconds):
        await leases.step()
        clock[0] += 1


async def failed(team):
    return [turn_id for turn_id, status in (await team.statuses("turn")).items() if status == "FAILED"]


async def test_new_watchdog_waits_for_the_lease_or_thirty_seconds(lapsed, clock):
    leases = recovery.Leases(lapsed.api.database)
    for seconds, expected in [(10, []), (1, ["short"]), (19, ["short"]), (1, ["short", "long"])]:
        await watch(leases, clock, seconds)
        assert await failed(lapsed) == expected


async def test_holder_that_renews_meanwhile_keeps_its_turn(lapsed, clock):
    leases = recovery.Leases(lapsed.api.database)
    await watch(leases, clock, 5)
    await lapsed.api.do("heartbeatTurn", sessionId="r1-bob", turnId="long")
    await watch(leases, clock, 30)
    assert await failed(lapsed) == ["short"]


@pytest.mark.parametrize("gap", ["frozen", "cut off"])
async def test_wait_begins_again_after_a_gap(lapsed, clock, monkeypatch, gap):
    leases = recovery.Leases(lapsed.api.database)
    await watch(leases, clock, 9)
    if gap == "frozen":
        clock[0] += 60
    else:
        with monkeypatch.context() as patch, pytest.raises(TypeError):
            patch.setattr(recovery, "fail_lapsed", None)
            await leases.step()
    await watch(leases, clock, 10)
    assert await failed(lapsed) == []
    await watch(leases, clock, 1)
    assert await failed(lapsed) == ["short"]
