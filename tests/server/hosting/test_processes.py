"""Real `runroster serve` processes: workers, replicas, draining and logs."""

import asyncio
import json
import signal
from contextlib import suppress

import httpx
import psutil
import pytest

from runroster.db.engine import connections
from runroster.migrations import runner
from support import clients, commands, databases, sockets

FEED = 'subscription { conversationEvents(conversationId: "c", afterSequence: 0) { sequence } }'
QUERIES = 'runroster_request_seconds_count{operation="query",transport="http"}'
COUNT_MIGRATIONS = """
    CREATE TABLE created (name text);
    CREATE FUNCTION note() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO created SELECT object_identity FROM pg_event_trigger_ddl_commands()
        WHERE command_tag = 'CREATE TABLE';
    END $$;
    CREATE EVENT TRIGGER note ON ddl_command_end EXECUTE FUNCTION note()
"""


@pytest.fixture
async def http():
    async with httpx.AsyncClient(trust_env=False, timeout=60, headers={"Connection": "close"}) as client:
        yield client


def workers_of(server):
    workers = []
    for child in psutil.Process(server.process.pid).children():
        with suppress(psutil.NoSuchProcess):
            if "--multiprocessing-fork" in child.cmdline():
                workers.append(child)
    return workers


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


async def test_replicas_with_workers_started_together_on_an_empty_database_migrate_once(empty_database_url):
    await databases.execute(empty_database_url, COUNT_MIGRATIONS)
    with commands.Commands(database_url=empty_database_url).replicas(2, "--workers", "2") as replicas:
        (token,) = [replica.token for replica in replicas if replica.token]
        for replica in replicas:
            assert len(workers_of(replica)) == 2
            assert replica.post(token, "{ runs { nodes { id } } }").json() == {
                "data": {"runs": {"nodes": []}}
            }
    assert [replica.process.returncode for replica in replicas] == [0, 0]
    sql = await connections.connect(empty_database_url)
    created = await sql.fetchval("SELECT count(*) FROM created WHERE name = 'public.agent_org_runs'")
    revisions = await sql.fetchval(f"SELECT array_agg(version_num) FROM {runner.VERSION_TABLE}")
    await sql.close()
    assert (created, revisions) == (1, runner.REVISIONS[-1:])


def test_metrics_add_up_over_workers_and_a_dead_worker_is_replaced(
    database_url, metric, tmp_path, monkeypatch
):
    # The supervisor is killed below, and so cannot remove its folder of metrics.
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with commands.Commands(database_url=database_url).serving("--workers", "2") as server:
        first, second = workers_of(server)
        for resting in (first, second):
            resting.suspend()
            try:
                for _ in range(3):
                    assert server.post(server.token, "{ __typename }").status_code == 200
                server.post("rr_unknown", "{ __typename }")
                scrape = httpx.get(server.url.replace("graphql", "metrics")).text
            finally:
                resting.resume()
        assert metric(scrape, QUERIES) == 6
        assert metric(scrape, 'runroster_errors_total{code="UNAUTHENTICATED"}') == 2

        first.kill()
        second.kill()
        assert metric(httpx.get(server.url.replace("graphql", "metrics"), timeout=60).text, QUERIES) == 6
        commands.until(lambda: len(workers_of(server)) == 2)

        # Nor do workers outlive their supervisor.
        replacements = workers_of(server)
        server.process.kill()
        commands.until(lambda: all(map(has_ended, replacements)))


async def test_a_worker_that_dies_during_an_outage_is_replaced_after_it(database_url, outage):
    with commands.Commands(database_url=database_url).serving("--workers", "2") as server:
        dying, surviving = workers_of(server)
        async with outage():
            dying.kill()
            (unable_to_start,) = commands.until(lambda: set(workers_of(server)) - {dying, surviving})
            commands.until(lambda: has_ended(unable_to_start))
        surviving.suspend()
        try:
            assert server.post(server.token, "{ __typename }").status_code == 200
        finally:
            surviving.resume()
        assert surviving in workers_of(server)


@pytest.mark.parametrize("workers", ["1", "2"])
async def test_sigterm_finishes_requests_in_flight_and_sends_subscribers_elsewhere(
    database_url, locked, http, workers
):
    with commands.Commands(database_url=database_url, drain_seconds=3).serving(
        "--workers", workers
    ) as server:
        api = clients.Client(http, server.url, server.token)
        await api.do("createConversation", conversationId="c")
        await api.do("createConversation", conversationId="d")

        async def is_not_ready():
            return (await http.get(server.url.replace("graphql", "readyz"))).status_code == 503

        async with (
            sockets.connect(api.url, api.token) as following,
            sockets.connect(api.url, api.token) as writing,
        ):
            await (await following.subscribe(FEED)).next()
            async with locked() as waiters:
                over_http = asyncio.create_task(api.do("createRun", conversationId="c", runId="r"))
                update = {"input": {"conversationId": "d", "title": "new"}}
                over_socket = await writing.subscribe(clients.mutation("updateConversation"), update)
                await waiters(2)
                server.process.send_signal(signal.SIGTERM)
                await databases.until(is_not_ready)
                assert await following.closed() == 1012
            assert await over_http == {"changed": True}
            assert await over_socket.next() == {"data": {"updateConversation": {"changed": True}}}
            assert await writing.closed() == 1012
        assert await asyncio.to_thread(server.process.wait, 60) == 0


async def test_a_request_in_flight_outlasts_the_closing_of_the_port(database_url, locked, http):
    with commands.Commands(database_url=database_url).serving() as server:
        api = clients.Client(http, server.url, server.token)
        await api.do("createConversation", conversationId="c")

        async def is_closed():
            states = [each.status for each in psutil.Process(server.process.pid).net_connections()]
            return psutil.CONN_LISTEN not in states

        async with locked() as waiters:
            write = asyncio.create_task(api.do("createRun", conversationId="c", runId="r"))
            await waiters(1)
            server.process.send_signal(signal.SIGTERM)
            await databases.until(is_closed)
        assert await write == {"changed": True}
        assert await asyncio.to_thread(server.process.wait, 60) == 0


async def test_logs_and_metrics_hold_no_token_and_no_text(database_url, sql, http, capfd):
    text = "confidential"
    with commands.Commands(database_url=database_url, log_level="debug").serving() as server:
        api = clients.Client(http, f"{server.url}?token={server.token}", server.token)
        await api.do("createConversation", conversationId=text, title=text)
        await api.refusal("startRun", runId=text)
        await api.send(f"query {text} {{ {text} }}")
        await clients.Client(http, server.url, text).send("{ __typename }")
        await http.get(f"{server.url}/{text}?query={text}")
        async with sockets.connect(api.url, api.token) as socket:
            await socket.execute(f"{{ {text} }}")
            await socket.connection.send(text.encode() + b"\xff", text=True)
            await socket.closed()
        # PostgreSQL's message for this fault quotes the title.
        await sql.execute("ALTER TABLE agent_org_conversations ADD CHECK (title::int > 0) NOT VALID")
        fault = await api.refusal("updateConversation", conversationId=text, title=f"{text}!")
        scrape = (await http.get(server.url.replace("graphql", "metrics"))).text

    log = capfd.readouterr().err
    assert [secret for secret in (text, server.token) if secret in log + scrape] == []
    lines = [json.loads(line) for line in log.splitlines()]
    logged = {line["message"]: line for line in lines if line.get("requestId") == fault["requestId"]}
    assert logged["Unexpected error"]["exceptions"][0]["sqlstate"] == "22P02"
    assert logged["Answered with errors"]["codes"] == ["INTERNAL"]
    assert logged["Answered"]["operation"] == "mutation"
