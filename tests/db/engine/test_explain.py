"""What a request costs PostgreSQL, counted in statements, rows and pages."""

import pytest

from runroster.benchmarks import lists, lopsided
from runroster.benchmarks.costs import pages_read
from runroster.db.cleanup import purge
from support import costs, histories, local

TIMELINE = """runs(first: 100) { pageInfo { hasNextPage } edges { cursor node {
    continuedFrom { number } conversation { runCount } view { phase } turns { nodes { session { id } } }
    sessions { nodes { parent { id } activeTurn { id } } }
    members { status unreadMessages session { ownerRun { number } } }
} } }"""


async def test_a_nested_timeline_takes_a_statement_for_each_field_and_not_for_each_run(database_url, sql):
    counts = {}
    async with local.client(database_url, costs.ExplainedDatabase) as api:
        for size in (1, 2, 10, 100):
            await histories.bulk(sql, f"of{size}-", 1, size)
            assert len((await api.conversation(f"of{size}-1", TIMELINE))["runs"]["edges"]) == size
            counts[size] = len(api.database.take_plans())
    # A first Run has no predecessor to load.
    assert counts[10] == counts[2] == counts[1] + 1 < 20
    # A load that could bring thousands of rows is made in a few parts, each of which fits the budget of memory.
    assert counts[100] <= counts[2] + 3


async def test_every_list_reads_little_more_than_its_page_with_any_filters_token_and_depth(database_url, sql):
    await lopsided.fill(sql, lists.NAME, 8000)
    await sql.execute("ANALYZE")
    # The benchmark reads each at every depth, which takes too long here.
    assert await lists.unbounded(database_url, most_depths=6) == []


@pytest.mark.parametrize("whole", [False, True], ids=["Runs of one Conversation", "Conversations"])
@pytest.mark.parametrize("statistics", ["SELECT", "ANALYZE"], ids=["planned with none", "analysed"])
async def test_deletions_that_wait_for_the_purge_cost_only_the_lists_that_pass_them_and_each_the_same(
    database_url, sql, whole, statistics
):
    await sql.execute("ALTER TABLE agent_org_deletions SET (autovacuum_enabled = off)")
    await histories.bulk(sql, "kept", 1, 8)
    await histories.bulk(sql, "gone", *((8000, 1) if whole else (1, 8000)))
    await sql.execute("ANALYZE")

    async def work_beside(api, name):
        assert len((await api.conversation("kept1", TIMELINE))["runs"]["edges"]) >= 8
        for conversation_id in ("kept1", *(() if whole else ["gone1"])):
            await histories.ended_run(api, f"{name} {conversation_id}", conversation_id)
            await api.do("deleteRun", runId=f"{name} {conversation_id}")
        return api.database.take_plans()

    async def pages_of_list(api):
        assert len((await api.query("{ runs(first: 5) { nodes { runId } } }"))["runs"]["nodes"]) == 5
        return sum(pages_read(plan["Plan"]) for plan in api.database.take_plans())

    async def hide_newest(count):
        await sql.execute(
            f"""INSERT INTO agent_org_deletions SELECT conversation_id, {"NULL" if whole else "run_id"}
            FROM agent_org_runs WHERE run_id LIKE 'gone%' ORDER BY run_id DESC LIMIT {count} ON CONFLICT DO NOTHING"""
        )
        await sql.execute(statistics)

    async with local.client(database_url, costs.ExplainedDatabase, pool_size=1) as api:
        await pages_of_list(api)
        await work_beside(api, "early")
        while await purge.step(api.database):
            pass
        api.database.take_plans()
        for count in (1000, 8000):
            await hide_newest(count)
            assert count < await pages_of_list(api) < 8 * count

        assert not costs.above(await work_beside(api, "late"), rows=200, pages=600)
        assert await purge.step(api.database)
        assert not costs.above(api.database.take_plans(), purge.ROWS_PER_STEP, 10 * purge.ROWS_PER_STEP)
