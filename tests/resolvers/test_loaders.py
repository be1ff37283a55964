"""Requests share statements, and nothing else."""

import asyncio

import pytest

from runroster.db.ownership import runs
from runroster.resolvers.loaders import Loaders
from support import costs, databases, histories
from support import local as local_api


@pytest.fixture(autouse=True)
async def history(local):
    await histories.conversation(local)
    await histories.ended_run(local, "r1", w1="writer")
    await histories.live_run(local, "r2")


async def test_one_requests_refusal_does_not_reach_the_others_in_its_statement(database_url):
    query = 'query($run: String) { session(sessionId: "c") { ownerRun(selectedRunId: $run) { runId } } }'
    async with local_api.client(database_url, costs.ExplainedDatabase) as api:
        answers = await asyncio.gather(
            *(api.send(query, {"run": run}) for run in ("r1", "foreign", "\0", None))
        )
        assert len(api.database.take_plans()) == 2
    assert [answer["data"]["session"]["ownerRun"] for answer in answers] == [
        {"runId": "r1"},
        None,
        None,
        {"runId": "r2"},
    ]
    codes = [[error["extensions"]["code"] for error in answer.get("errors", ())] for answer in answers]
    assert codes == [[], ["RUN_NOT_IN_CONVERSATION"], ["INVALID_INPUT"], []]


@pytest.mark.parametrize("key", ["a\0", "\ud83d"], ids=["refused by PostgreSQL", "refused by the driver"])
async def test_a_key_that_breaks_the_statement_fails_only_its_own_caller(local, key):
    load = Loaders(local.database).load
    columns = (["r1"], [key, "r1"], ["r2", "unknown"])
    first, bad, last = await asyncio.gather(
        *(load(runs.BY_ID, keys) for keys in columns), return_exceptions=True
    )
    assert isinstance(bad, Exception)
    assert [row and row["run_id"] for row in first + last] == ["r1", "r2", None]


async def test_a_caller_that_leaves_takes_nothing_from_the_others_in_its_statement(local, sql):
    async with sql.transaction():
        await sql.execute("LOCK agent_org_runs")
        leaving, *staying = (asyncio.ensure_future(local.run(name, "number")) for name in ("r1", "r1", "r2"))
        await databases.until(lambda: sql.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted"))
        leaving.cancel()
        await asyncio.wait([leaving])
    assert await asyncio.gather(*staying) == [{"number": 1}, {"number": 2}]


async def test_a_read_begun_after_another_replicas_commit_sees_it_while_the_same_key_is_being_read(
    api, local
):
    async def read_on():
        while not done:
            await api.run("r2", "status")

    done = False
    readers = asyncio.gather(*(read_on() for _ in range(3)))
    try:
        for name, status in [("pauseRun", "PAUSED"), ("resumeRun", "RUNNING")] * 8:
            await local.do(name, runId="r2")
            assert await api.run("r2", "status") == {"status": status}
    finally:
        done = True
        await readers


async def test_a_read_does_not_join_a_statement_whose_snapshot_is_older_than_it(local, monkeypatch):
    fetch, fetched, release = local.database.fetch_sql, asyncio.Event(), asyncio.Event()

    async def slow_network(text, *arguments):
        rows = await fetch(text, *arguments)
        if not fetched.is_set():
            fetched.set()
            await release.wait()
        return rows

    monkeypatch.setattr(local.database, "fetch_sql", slow_network)
    early = asyncio.ensure_future(local.run("r2", "status"))
    await fetched.wait()
    await local.do("pauseRun", runId="r2")
    late = asyncio.ensure_future(local.run("r2", "status"))
    await asyncio.sleep(0)
    release.set()
    assert await asyncio.gather(early, late) == [{"status": "RUNNING"}, {"status": "PAUSED"}]


async def test_each_mutation_of_a_document_sees_the_one_before(local):
    fields = '(input: {runId: "r2"}) { run { conversation { liveRun { status } } } }'
    found = await local.query(f"mutation {{ pauseRun{fields} resumeRun{fields} cancelRun{fields} }}")
    live = [payload["run"]["conversation"]["liveRun"] for payload in found.values()]
    assert live == [{"status": "PAUSED"}, {"status": "RUNNING"}, None]


async def test_batches_grow_only_while_earlier_ones_run_and_only_so_far(local, monkeypatch):
    sizes, fetch = [], local.database.fetch_sql

    def recording(text, *arguments):
        if "agent_org_runs" in text:
            sizes.append(len(arguments[0]))
        return fetch(text, *arguments)

    monkeypatch.setattr(local.database, "fetch_sql", recording)
    monkeypatch.setattr(runs.BY_ID, "keys_per_batch", 2)
    load = Loaders(local.database).load
    for _ in range(2):
        found = await asyncio.gather(*(load(runs.BY_ID, [f"r{number}"]) for number in range(19)))
        assert [row["run_id"] for (row,) in found if row] == ["r1", "r2"]
    assert sizes == [2, 4, 6, 6, 1] * 2
