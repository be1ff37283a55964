"""URLs with several hosts, and hosts that are slow."""

import asyncio
import socket
import tempfile
from pathlib import Path

import pytest

from runroster.benchmarks.faults.postgres import Pair
from runroster.db.engine import connections, pools
from runroster.db.engine.database import Database
from runroster.db.errors import Code, Refusal
from runroster.migrations.runner import migrate
from support import databases, relays, servers
from support.commands import Commands


@pytest.fixture
def relay(database_url):
    with relays.running(database_url) as running:
        yield running


@pytest.fixture
def silent():
    """It takes connections, and never says a word."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


@pytest.fixture
async def pair():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o711)
        pair = Pair(Path(folder))
        try:
            await pair.start()
            yield pair
        finally:
            pair.kill()


def address(listener):
    return f"127.0.0.1:{listener.getsockname()[1]}"


def url_of(*nodes, query=""):
    return f"postgresql://runroster@/postgres?host={','.join(str(node.folder) for node in nodes)}&{query}"


async def reaches_a_standby(url):
    connection = await connections.connect(url)
    try:
        return await connection.fetchval("SELECT pg_is_in_recovery()")
    finally:
        await connection.close()


async def readiness(server):
    response = await server.http.get(server.url.replace("graphql", "readyz"))
    return response.status_code, response.json().get("errors", [{}])[0].get("message")


async def test_a_silent_host_costs_its_own_timeout_once_and_the_next_is_reached(relay, silent):
    url = relay.url_with(f"{address(silent)},{relay.address}", "connect_timeout=1")
    async with Database.open(url) as database:
        await asyncio.gather(*(database.check_writable() for _ in range(3)))
    silent.setblocking(False)
    silent.accept()[0].close()
    with pytest.raises(BlockingIOError):
        silent.accept()


async def test_hosts_from_the_environment_have_a_timeout_each_too(relay, silent, monkeypatch):
    monkeypatch.setenv("PGHOST", "127.0.0.1,127.0.0.1")
    monkeypatch.setenv("PGPORT", f"{silent.getsockname()[1]},{relay.server_address[1]}")
    assert await reaches_a_standby(relay.url_with("", "connect_timeout=1")) is False


async def test_a_failure_names_the_cause_at_each_host(silent, tmp_path):
    port = silent.getsockname()[1]
    with pytest.raises(Refusal) as caught:
        await connections.connect(f"postgres://u@/db?host=127.0.0.1,{tmp_path}&port={port}&connect_timeout=1")
    assert caught.value.message == (
        f"Cannot connect to the database at 127.0.0.1 port {port}: it did not answer in time; "
        f"at {tmp_path} port {port}: no such file or directory."
    )


async def test_ports_that_do_not_match_the_hosts_are_refused(tmp_path):
    with pytest.raises(Refusal, match="one port, or one for each host"):
        await connections.connect(f"postgres://u@/db?host={tmp_path},{tmp_path}&port=1,2,3")


async def test_connect_timeout_and_not_the_wait_for_a_free_place_limits_the_pools_connecting(
    relay, monkeypatch
):
    monkeypatch.setattr(pools, "WAIT_SECONDS", 0.1)
    async with Database.open(relay.url_with(relay.address, "connect_timeout=30")) as database:
        relay.delay = 0.4
        await database.check_writable()
    relay.delay = 0
    async with Database.open(relay.url_with(relay.address, "connect_timeout=1")) as database:
        relay.delay = 3
        with pytest.raises(Refusal, match="The database cannot be reached"):
            await database.check_writable()


async def test_a_standby_is_passed_over_unless_the_url_asks_for_it(pair, tmp_path):
    primary, standby = pair.primary, pair.standby
    assert await reaches_a_standby(url_of(standby, primary)) is False
    assert await reaches_a_standby(url_of(standby)) is True
    assert await reaches_a_standby(url_of(standby, primary, query="target_session_attrs=any")) is True
    prefer = "target_session_attrs=prefer-standby"
    assert await reaches_a_standby(url_of(primary, standby, query=prefer)) is True
    assert await reaches_a_standby(url_of(primary, query=prefer)) is False
    with pytest.raises(Refusal, match="it is read-only, as a standby is"):
        await reaches_a_standby(url_of(standby, standby))

    await migrate(url_of(standby, primary))
    runroster = Commands(database_url=url_of(standby, primary))
    runroster.output("backup", tmp_path / "backup")
    runroster.output("restore", tmp_path / "backup")


async def test_a_server_is_ready_only_on_a_primary_and_follows_a_failover(pair):
    await migrate(url_of(pair.primary))
    await pair.standby.wait_for("SELECT true FROM agent_org_version", "the tables")
    async with (
        servers.running(url_of(pair.standby)) as on_standby,
        servers.running(url_of(pair.standby, pair.primary)) as on_both,
    ):
        assert await readiness(on_standby) == (
            503,
            "The database is read-only, as a standby is. Retry with the same ids.",
        )
        api = await on_both.client("admin")
        assert await api.do("createConversation", conversationId="before") == {"changed": True}
        await pair.fail_over()
        assert [await readiness(server) for server in (on_standby, on_both)] == [(200, None)] * 2
        assert await api.do("createConversation", conversationId="after") == {"changed": True}


async def test_a_database_set_to_read_only_is_not_ready_until_that_is_lifted(database_url, sql):
    name = await sql.fetchval("SELECT current_database()")
    await sql.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    async with servers.running(database_url) as server:
        assert (await readiness(server))[0] == 503
        with pytest.raises(Refusal, match="is read-only") as caught:
            await server.client("admin")
        assert caught.value.code == Code.UNAVAILABLE
        await sql.execute(f"ALTER DATABASE {name} RESET default_transaction_read_only")

        async def is_ready():
            return await readiness(server) == (200, None)

        await databases.until(is_ready)
