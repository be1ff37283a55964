"""Claims that choose their agents, and wait for a wake."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from runroster.db.access import tokens
from runroster.db.control import claims
from runroster.db.control.due import Interest
from runroster.migrations.runner import migrate
from runroster.resolvers.waiting import MEMBERS_PER_POLL
from support import clients, databases, lineups, servers, sockets, teams
from support.teams import mail_of, turn_of

CLAIM = clients.mutation("claimWakes", f"wakes {{ {teams.WAKE} }}")


async def waiting(server, team, count=1, **options):
    """So many new claims, once they all wait."""
    before = server.app.claims.count
    tasks = [asyncio.create_task(team.claim(waitSeconds=25, **options)) for _ in range(count)]
    await until_waiting(server, before + count)
    return tasks


async def until_waiting(server, count):
    async def so_many():
        return server.app.claims.count == count

    await databases.until(so_many)


@pytest.fixture
def tries(monkeypatch):
    """The claims that began a transaction."""
    made, make = [], claims.Claims.make
    monkeypatch.setattr(claims.Claims, "make", lambda *call: made.append(call[-1]) or make(*call))
    return made


async def test_claim_takes_only_the_agents_that_it_names(api, team):
    agents = {"planner": "p", "writer": "w", "reader": "r"}
    await team.do(
        "mapWorkerSessions",
        workers=[
            {"sessionId": member, "memberId": member, "agentId": agent} for agent, member in agents.items()
        ],
    )
    for member in ("ann", *agents.values()):
        await team.send(member, member)
    assert await team.woken(agentIds=["writer", "nobody", "planner"]) == [("p", 1), ("w", 1)]
    assert await team.woken(agentIds=["writer"], runId="r1") == []
    respawn = {"sessionId": "new", "memberId": "r", "agentId": "writer", "replacesSessionId": "r"}
    await team.do("mapWorkerSessions", workers=[respawn])
    assert await team.woken(agentIds=["reader"]) == []
    assert await team.woken(agentIds=["writer"], runId="r1") == [("r", 1)]


async def test_wait_ends_empty_when_its_time_is_up(team):
    assert await team.claim(waitSeconds=1) == []


async def ends_a_turn(team):
    turn = await team.start("ann")
    await team.send("m")
    return lambda: team.finish(turn)


async def resumes(team):
    await team.do("pauseRun")
    await team.send("m")
    return lambda: team.do("resumeRun")


async def ends_a_back_off(team):
    await team.send("m")
    await team.fail_wakes(1)
    return lambda: databases.pass_time(team.sql, 60)


async def sends(team):
    return lambda: team.send("m")


@pytest.mark.parametrize("cause", [sends, ends_a_turn, resumes, ends_a_back_off])
async def test_wait_ends_with_whatever_makes_a_member_due_on_any_replica(team, replica, cause):
    make_due = await cause(team)
    (claim,) = await waiting(replica, team.through(await replica.client("worker")))
    await make_due()
    assert [mail_of(wake) for wake in await claim] == [["m"]]


async def test_waiting_claims_hold_no_connection_and_one_wake_calls_one(database_url, sql, tries):
    async with servers.running(database_url, pool_size=2, max_requests=50) as server:
        team = await teams.create(await server.client("admin"), sql)
        tasks = [task for _ in range(4) for task in await waiting(server, team, 25)]
        await team.send("m")
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        assert ([len(task.result()) for task in done], server.app.claims.count) == ([1], 99)
        assert len(tries) == 1
        server.app.claims.drain()
        assert sum(map(len, await asyncio.gather(*tasks))) == 1


@pytest.mark.parametrize("backlog", [0, MEMBERS_PER_POLL])
async def test_poll_reads_for_each_interest_only_behind_a_backlog(server, team, monkeypatch, backlog):
    agents = [f"unwanted-{number}" for number in range(backlog)] + ["wanted"]
    members = [{"sessionId": agent, "memberId": agent, "agentId": agent} for agent in agents]
    await team.do("mapWorkerSessions", workers=members)
    await team.send("m", "wanted")
    await team.fail_wakes(1)
    for agent in agents[:-1]:
        await team.send(agent, agent)
    await team.sql.execute(
        "UPDATE agent_org_mailboxes SET due_at = now() - interval '1 day' WHERE member_id <> 'wanted'"
    )
    (other,), (claim,) = [await waiting(server, team, agentIds=[agent]) for agent in ("nobody", "wanted")]

    read_for, oldest = set(), Interest.oldest
    monkeypatch.setattr(Interest, "oldest", lambda *call: read_for.add(call[0].agent_ids) or oldest(*call))
    await databases.pass_time(team.sql, 60)
    assert [mail_of(wake) for wake in await claim] == [["m"]]
    assert (("nobody",) in read_for) == bool(backlog)
    server.app.claims.drain()
    assert await other == []


async def test_no_token_takes_all_the_places(database_url, sql):
    async with servers.running(database_url, max_waiting_claims=4) as server:
        greedy = await teams.create(await server.client("admin"), sql)
        tasks = await waiting(server, greedy, 2)
        assert await lineups.outcome(greedy.claim(waitSeconds=25)) == "UNAVAILABLE"
        tasks += await waiting(server, greedy.through(await server.client("worker")))
        await server.app.sockets.drain()
        assert await asyncio.gather(*tasks) == [[], [], []]


@pytest.mark.parametrize("route", ["direct", "behind PgBouncer"])
async def test_waiting_claims_on_two_replicas_get_each_wake_exactly_once(request, route):
    url = await asyncio.to_thread(
        request.getfixturevalue, "database_url" if route == "direct" else "pooled_url"
    )
    await migrate(url)
    async with AsyncExitStack() as stack:
        replicas = [await stack.enter_async_context(servers.running(url)) for _ in range(2)]
        apis = [await replica.client("admin") for replica in replicas]
        crews = [await teams.create(apis[n % 2], None, f"r{n}", f"c{n}") for n in range(4)]
        sent = [(crew, f"{crew.run_id}-{n}", ("ann", "bob")[n % 2]) for n in range(10) for crew in crews]
        got, all_got = [], asyncio.Event()

        async def work(pool):
            while not all_got.is_set():
                for wake in await pool.claim(waitSeconds=25, limit=2):
                    await pool.finish(turn_of(wake))
                    got.extend(mail_of(wake))
                if len(got) >= len(sent):
                    all_got.set()

        async with asyncio.timeout(20), asyncio.TaskGroup() as group:
            for api in apis * 3:
                group.create_task(work(crews[0].through(api)))
            for replica in replicas:
                await until_waiting(replica, 3)
            await asyncio.gather(*(crew.send(message_id, to) for crew, message_id, to in sent))
            await all_got.wait()
            for replica in replicas:
                replica.app.claims.drain()
        assert sorted(got) == sorted(message_id for _, message_id, _ in sent)


async def test_revoked_token_claims_nothing_after_its_wait(server, team):
    pool = team.through(await server.client("worker"))
    (claim,) = await waiting(server, pool)
    await tokens.revoke(server.database, pool.api.name)

    async def is_dead():
        return "errors" in await pool.api.send("{ __typename }")

    await databases.until(is_dead)
    await team.send("m")
    assert await lineups.outcome(claim) == "UNAUTHENTICATED"
    assert await team.woken() == [("ann", 1)]


async def test_retry_of_a_waiting_claim_gets_its_wakes_at_once(server, team):
    (first,) = await waiting(server, team, claimId="x")
    await team.send("m")
    wakes = await first
    await waiting(server, team)
    assert await team.claim(claimId="x", waitSeconds=25) == wakes


async def test_claim_whose_client_has_left_takes_nothing(server, team):
    (claim,) = await waiting(server, team)
    claim.cancel()
    await until_waiting(server, 0)
    await team.send("m")
    assert await team.woken() == [("ann", 1)]


@pytest.mark.parametrize("transport", ["HTTP", "WebSocket"])
async def test_wake_is_handed_back_if_its_client_leaves_during_the_claim(
    server, team, database_url, sql, transport
):
    async def over_a_socket():
        async with sockets.connect(server.url, team.api.token) as socket:
            await socket.execute(CLAIM, {"input": {"claimId": "x", "waitSeconds": 25}})

    await team.send("m")
    async with lineups.holding(database_url, "agent_org_sessions"):
        claim = asyncio.create_task(team.claim(waitSeconds=25) if transport == "HTTP" else over_a_socket())
        await lineups.until_waiting(sql, 1)
        claim.cancel()

        async def has_noticed():
            return not server.app.endpoint.in_flight and not server.app.sockets.open

        await databases.until(has_noticed)
    await databases.until(lambda: sql.fetchval("SELECT status = 'CANCELLED' FROM agent_org_turns"))
    assert await team.woken() == [("ann", 1)]


async def test_due_member_of_a_conversation_that_is_always_being_written_to_is_claimed(team, replica):
    writers, stopping = team.through(await replica.client("admin")), False

    async def write(name):
        for number in range(10**6):
            if stopping:
                return
            await writers.do("updateRun", metadataPatch={name: number})

    async with asyncio.TaskGroup() as group:
        for name in "abcd":
            group.create_task(write(name))
        for number in range(5):
            await team.send(f"m{number}", "coordinator")
            (wake,) = await team.claim(waitSeconds=10)
            await team.finish(turn_of(wake))
        stopping = True
