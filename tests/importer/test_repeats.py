"""Imports that repeat, overlap, die or meet other writers."""

import asyncio

import pytest

from runroster.db import tables
from runroster.db.engine import connections
from runroster.db.errors import Refusal
from runroster.importer import importer
from runroster.migrations.runner import migrate
from support import databases
from support.legacy import anomalies

COUNT = 6
WAITING = "SELECT array_agg(pid) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"


@pytest.fixture
def file(legacy):
    """Conversations large enough that each is a batch, and each with an anomaly."""
    for n in range(COUNT):
        legacy.team(f"c{n}", f"r{n}", "running", **{f"w{n}": "writer"})
        legacy.session(f"orphan{n}", "gone", "writer")
        legacy.code_session(f"code{n}", f"c{n}", "coder")
        legacy.turn(f"w{n}", f"r{n}", "running")
        legacy.mail(f"r{n}", "writer", "x" * importer.BATCH_BYTES)
    return legacy.save()


async def state(url):
    """Every row, without the positions and the time that depend on when it was written."""
    sql = await connections.connect(url, statement_cache_size=0)
    try:
        lasting = "to_jsonb(t) - '{{position,last_activity_at,idle_check_at}}'::text[] - $1::text"
        query = f"SELECT md5(({lasting})::text) FROM {{}} t ORDER BY 1"
        return {
            name: await sql.fetch(query.format(name), "created_at" if name == "agent_org_events" else "")
            for name in tables.schema.tables
        }
    finally:
        await sql.close()


async def load(file, url):
    with importer.read(file) as job:
        return await job.run(url)


@pytest.fixture
async def once(file, empty_database_url):
    await migrate(empty_database_url)
    assert (await load(file, empty_database_url)).conversations == COUNT
    return await state(empty_database_url)


@pytest.fixture
async def rival(database_url):
    """An open transaction that has taken the id `w3`, on which an import has to wait."""
    connection = await connections.connect(database_url)
    await connection.execute(
        "BEGIN; INSERT INTO agent_org_sessions (session_id, input_hash) VALUES ('w3', 'x')"
    )
    yield connection
    await connection.close()


async def test_importing_twice_ends_as_importing_once(file, once, database_url):
    first, second = await load(file, database_url), await load(file, database_url)
    assert await state(database_url) == once
    assert (second.imported, second.open_anomalies, second.listed) == ({}, first.open_anomalies, first.listed)


async def test_importing_twice_at_once_ends_as_importing_once(file, once, database_url):
    reports = await asyncio.gather(load(file, database_url), load(file, database_url))
    assert await state(database_url) == once
    assert sum(report.conversations for report in reports) == COUNT
    assert [r.open_anomalies for r in reports] == [{"ORPHAN_WORKER": COUNT, "UNSUPPORTED_SESSION": COUNT}] * 2


async def test_importing_again_after_kill_9_ends_as_importing_once(
    file, once, rival, runroster, sql, database_url, tmp_path
):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    runroster.environment["TMPDIR"] = str(scratch)
    with runroster.start("import", file) as process:
        try:
            await databases.until(lambda: sql.fetchval(WAITING), patience=60)
        finally:
            process.kill()
    await rival.execute("ROLLBACK")
    assert list(scratch.iterdir()) == []
    assert (await load(file, database_url)).conversations == COUNT - 3
    assert await state(database_url) == once


async def test_a_lost_connection_says_to_import_again(file, rival, sql, database_url):
    loading = asyncio.create_task(load(file, database_url))
    (backend,) = await databases.until(lambda: sql.fetchval(WAITING))
    await sql.execute("SELECT pg_terminate_backend($1)", backend)
    with pytest.raises(Refusal, match=r"^The database stopped the import .* import again for the rest\.$"):
        await loading


async def test_an_id_that_is_taken_during_the_import_holds_back_one_conversation(
    file, rival, api, sql, database_url
):
    loading = asyncio.create_task(load(file, database_url))
    await databases.until(lambda: sql.fetchval(WAITING))
    # The server goes on, also in a Conversation that has just arrived.
    assert await api.do("pauseRun", runId="r0") == {"changed": True}
    await rival.execute("COMMIT")
    report = await loading
    assert (report.conversations, report.open_anomalies["ROLE_CONFLICT"]) == (COUNT - 1, 1)
    assert await api.run("r3", "runId") is None


async def test_a_conversation_that_the_database_refuses_holds_up_no_other(legacy, api, sql, database_url):
    for n in range(9):
        legacy.team(f"c{n}", f"r{n}")
    await sql.execute("ALTER TABLE agent_org_runs ADD CONSTRAINT house_rule CHECK (run_id <> 'r4')")
    report = await legacy.load(database_url)
    assert (report.conversations, report.imported) == (8, {"agent_org_runs": 8, "agent_sessions": 8})
    (anomaly,) = await anomalies(api)
    assert (anomaly["kind"], anomaly["conversationId"]) == ("UNREADABLE_ROW", "c4")
    assert "(house_rule)" in anomaly["explanation"]
    await sql.execute("ALTER TABLE agent_org_runs DROP CONSTRAINT house_rule")
    assert ((await legacy.load(database_url)).conversations, await anomalies(api)) == (1, [])


async def test_two_imports_at_once_work_behind_pgbouncer(file, pooled_url, database_url):
    await migrate(pooled_url)
    await asyncio.gather(load(file, pooled_url), load(file, pooled_url), load(file, database_url))
    assert await state(pooled_url) == await state(database_url)
