import asyncio

from runroster.db.control import recovery
from support import databases, lineups, servers, teams
from support.teams import mail_of, task, turn_of


async def until_failed(team, member):
    async def failed():
        return (await team.statuses("member"))[member] == "FAILED"

    await databases.until(failed)


async def test_watchdog_fails_a_lapsed_wake_which_loses_no_mail(team, sql):
    await team.plan(task("a", "ann"))
    (wake,) = await team.claim()
    await team.move("a", "IN_PROGRESS")
    await team.start("bob", "unleased")
    await team.start("coordinator", "longer", leaseSeconds=1000)
    await databases.pass_time(sql, 300)
    lapsed_at = await sql.fetchval("SELECT now()")
    await until_failed(team, "ann")
    assert (
        await sql.fetchval("SELECT max(finished_at) FROM agent_org_turns") - lapsed_at
    ).total_seconds() < 5
    assert await team.statuses("member") == {"coordinator": "WORKING", "ann": "FAILED", "bob": "WORKING"}
    assert (await team.statuses("task"), await team.get("status")) == ({"a": "PENDING"}, "RUNNING")
    assert (await team.events())[-1]["actor"] == "system"
    for name, more in [
        ("heartbeatTurn", {}),
        ("finishTurn", {"outcome": "COMPLETED"}),
        ("finishTurn", {"outcome": "FAILED"}),
    ]:
        assert (await team.api.refusal(name, **turn_of(wake), **more))["code"] == "TURN_ENDED"
    assert await team.claim() == []
    await databases.pass_time(sql, 60)
    (again,) = await team.claim()
    assert (again["attempt"], mail_of(again)) == (2, mail_of(wake))


async def test_heartbeat_renews_the_whole_lease(server, team, sql):
    turn = await team.start("ann", leaseSeconds=100)
    for _ in range(2):
        await databases.pass_time(sql, 70)
        await team.api.do("heartbeatTurn", **turn)
    assert not await recovery.fail_lapsed(server.database)
    await databases.pass_time(sql, 100)
    await until_failed(team, "ann")


async def test_watchdogs_of_two_replicas_fail_each_turn_once(server, replica, api, sql):
    crews = [await teams.create(api, sql, f"r{number}", f"c{number}") for number in range(4)]
    for team in crews:
        await team.send("m")
    assert len(await crews[0].claim()) == 4
    await databases.pass_time(sql, 300)
    await asyncio.gather(*(recovery.fail_lapsed(each.database) for each in (server, replica) * 3))
    for team in crews:
        await until_failed(team, "ann")
        events = await team.events("TURN_STATUS_CHANGED")
        assert [event["details"]["status"] for event in events] == ["RUNNING", "FAILED"]
    assert [row[0] for row in await sql.fetch("SELECT failed_wakes FROM agent_org_mailboxes")] == [1] * 4


async def test_locked_conversation_does_not_keep_the_watchdog_from_others(database_url, api, sql, team):
    other = await teams.create(api, sql, "other", "d")
    await team.start("ann", leaseSeconds=100)
    await other.start("ann", leaseSeconds=1000)
    async with lineups.holding(database_url):
        await databases.pass_time(sql, 500)
        await lineups.until_waiting(sql, 1)
        await databases.pass_time(sql, 500)
        lapsed_at = await sql.fetchval("SELECT now()")
        await until_failed(other, "ann")
    assert (
        await sql.fetchval("SELECT min(finished_at) FROM agent_org_turns") - lapsed_at
    ).total_seconds() < 5
    await until_failed(team, "ann")


async def test_lease_lapses_in_a_conversation_whose_lock_is_never_free(
    patient_watchdog, database_url, team, sql
):
    await team.start("ann", leaseSeconds=100)

    async def next_writer():
        async with lineups.holding(database_url) as writer:
            return await writer.fetchval("SELECT status FROM agent_org_turns")

    async with lineups.holding(database_url):
        await databases.pass_time(sql, 500)
        await lineups.until_waiting(sql, 1)
        seen = asyncio.create_task(next_writer())
        await lineups.until_waiting(sql, 2)
    assert await seen == "FAILED"


async def test_recovery_fails_running_turns_stales_queued_ones_and_pauses(api, sql, team):
    other = await teams.create(api, sql, "other", "d")
    await other.start("ann")
    await team.plan(task("b", "bob"))
    await team.read_all()
    await team.send("m")
    (wake,) = await team.claim()
    await team.start("bob", "running")
    await team.move("b", "IN_PROGRESS")
    await team.start("coordinator", "queued", queued=True)
    recovered = await api.do(
        "recoverConversation", "conversation { liveRun { status pausedBy } }", conversationId="c"
    )
    assert recovered["conversation"]["liveRun"] == {"status": "PAUSED", "pausedBy": "RECOVERY"}
    assert await team.statuses("turn") == {
        turn_of(wake)["turnId"]: "FAILED",
        "running": "FAILED",
        "queued": "STALE",
    }
    assert await team.statuses("task") == {"b": "PENDING"}
    assert (await other.get("status"), await other.statuses("turn")) == ("RUNNING", {"t": "RUNNING"})
    await team.do("resumeRun")
    assert await team.unread() == [("ann", "m"), ("bob", "TURN_FAILED")]
    assert await team.woken() == [("ann", 1), ("bob", 1)]


async def test_recovery_pauses_only_a_running_run_and_a_late_retry_nothing(api, sql):
    async def recover(**input):
        return (await api.do("recoverConversation", conversationId="c", **input))["changed"]

    team = await teams.create(api, sql, starting=True)
    assert (await recover(), await team.get("status")) == (False, "STARTING")
    await team.do("startRun")
    assert await recover(requestId="q")
    await team.do("resumeRun")
    await team.start("ann")
    assert (await recover(requestId="q"), await team.statuses("turn")) == (False, {"t": "RUNNING"})
    await team.do("pauseRun")
    assert (await recover(), await team.get("pausedBy")) == (True, "USER")
    assert (await api.refusal("recoverConversation", conversationId="unknown"))["code"] == "NOT_FOUND"


async def test_servers_restart_changes_nothing(database_url, sql):
    async with servers.running(database_url) as first:
        team = await teams.create(await first.client("admin"), sql)
        await team.send("m")
        (wake,) = await team.claim(claimId="k")
        await team.start("bob", queued=True)
        before = await databases.snapshot(sql)
    async with servers.running(database_url) as second:
        assert not await recovery.fail_lapsed(second.database)
        assert await team.through(await second.client("admin")).claim(claimId="k") == [wake]
        assert await databases.snapshot(sql) == before
