import asyncio
import json
from urllib.parse import urlsplit

from runroster.db.cleanup import purge
from runroster.db.control import recovery
from runroster.db.engine import database, pools
from runroster.server import access, watchdog
from support import clients, databases, servers, sockets

FEED = 'subscription { conversationEvents(conversationId: "c", afterSequence: 0) { sequence } }'


async def probes(server):
    paths = ("healthz", "readyz")
    return [(await server.http.get(server.url.replace("graphql", path))).status_code for path in paths]


async def leased_turn(api):
    await api.do("createConversation", conversationId="c")
    await api.do("createRun", conversationId="c", runId="r")
    await api.do("startTurn", runId="r", sessionId="c", turnId="t", leaseSeconds=600)

    async def has_failed():
        return await api.run("r", "turns { nodes { status } }") == {
            "turns": {"nodes": [{"status": "FAILED"}]}
        }

    return has_failed


async def test_an_outage_is_unavailable_and_ends_without_a_restart(server, api, outage, monkeypatch):
    monkeypatch.setattr(access, "FRESH_SECONDS", 600)
    newcomer = await server.client("reader")
    await api.do("createConversation", conversationId="c")
    async with sockets.connect(api.url, api.token) as socket:
        feed = await socket.subscribe(FEED)
        await feed.next()
        async with outage():
            assert await probes(server) == [200, 503]
            assert await api.refusal("createRun", conversationId="c", runId="r") == {"code": "UNAVAILABLE"}
            # Nobody can say now whether this token is good, so the client must not be told to drop it.
            response = await server.http.get(api.url, headers={"Authorization": f"Bearer {newcomer.token}"})
            assert (response.status_code, response.json()["errors"][0]["extensions"]) == (
                503,
                {"code": "UNAVAILABLE"},
            )
            message = response.json()["errors"][0]["message"]
            assert message == "The database cannot be reached. Retry with the same ids."
            async with sockets.connect(api.url) as late:
                payload = {"Authorization": f"Bearer {newcomer.token}"}
                await late.send({"type": "connection_init", "payload": payload})
                assert await late.closed() == 1013
        assert await probes(server) == [200, 200]
        assert await newcomer.conversation("c", "runCount") == {"runCount": 0}
        await api.do("createRun", conversationId="c", runId="r")
        assert await feed.next() == {"data": {"conversationEvents": {"sequence": 2}}}


async def test_a_full_pool_is_unavailable_and_recovers(database_url, locked, monkeypatch):
    async with servers.running(database_url, pool_size=2) as server:
        api = await server.client("admin")
        await api.do("createConversation", conversationId="c")
        async with locked("agent_org_events") as waiters:
            first = asyncio.create_task(api.do("updateConversation", conversationId="c", title="first"))
            await waiters(1)
            with monkeypatch.context() as patch:
                patch.setattr(pools, "WAIT_SECONDS", 0.3)
                refused = await api.refusal("updateConversation", conversationId="c", title="second")
            assert refused == {"code": "UNAVAILABLE"}
            assert await api.conversation("c", "title") == {"title": None}
        assert await first == {"changed": True}
        assert await api.do("updateConversation", conversationId="c", title="second") == {"changed": True}


async def test_fifty_clients_that_leave_while_waiting_on_a_lock_leave_nothing_behind(
    database_url, sql, locked, monkeypatch
):
    # So that only the disconnects, and no time-out, can end the waits.
    monkeypatch.setattr(pools, "WAIT_SECONDS", 600)
    monkeypatch.setattr(database, "STATEMENT_SECONDS", 600)
    monkeypatch.setitem(database._TIMEOUTS, "lock_timeout", "0")
    async with servers.running(database_url, pool_size=2) as server:
        api = await server.client("admin")
        await api.do("createConversation", conversationId="c")
        variables = {"input": {"conversationId": "c", "runId": "r"}}
        body = json.dumps({"query": clients.mutation("createRun"), "variables": variables})
        request = (
            f"POST /graphql HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {api.token}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        )
        busy = "SELECT state FROM pg_stat_activity WHERE datname = current_database() AND state <> 'idle'"

        async def all_wait():
            return server.app.endpoint.in_flight == 50

        async def nothing_is_left():
            # What remains is the lock's holder and this very query.
            states = sorted(row["state"] for row in await sql.fetch(busy))
            left = (server.app.endpoint.in_flight, *server.database.usage()[1:])
            return (left, states) == ((0, 0, 0), ["active", "idle in transaction"])

        async with locked() as waiters:
            streams = [await asyncio.open_connection("127.0.0.1", urlsplit(api.url).port) for _ in range(50)]
            for _, writer in streams:
                writer.write(request.encode())
            await waiters(1)
            await databases.until(all_wait)
            for _, writer in streams:
                writer.close()
            await databases.until(nothing_is_left)
        assert await api.do("createRun", conversationId="c", runId="r") == {"changed": True}


async def test_the_watchdog_fails_a_lapsed_lease_while_a_purge_is_stuck(database_url, sql, monkeypatch):
    monkeypatch.setattr(purge, "step", lambda _: asyncio.Event().wait())
    async with servers.running(database_url) as server:
        has_failed = await leased_turn(await server.client("admin"))
        assert not await has_failed()
        await databases.pass_time(sql, 601)
        await databases.until(has_failed)


async def test_the_watchdog_outlives_an_outage(database_url, outage, metric, monkeypatch):
    monkeypatch.setattr(watchdog, "PAUSE_SECONDS", 0.05)
    monkeypatch.setattr(recovery, "GRACE_SECONDS", 1)
    async with servers.running(database_url) as server:
        has_failed = await leased_turn(await server.client("admin"))

        async def failures():
            scrape = await server.http.get(server.url.replace("graphql", "metrics"))
            return metric(scrape.text, "runroster_watchdog_failures_total")

        async def has_noticed():
            return await failures() >= before + 6

        before = await failures()
        async with outage():
            await databases.until(has_noticed)
        await databases.execute(database_url, "UPDATE agent_org_turns SET lease_expires_at = now()")
        await databases.until(has_failed)
