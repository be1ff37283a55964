import asyncio

from runroster.db import tables
from runroster.db.cleanup import purge
from support import databases, histories
from support import local as local_api

_COUNT = " + ".join(
    f"(SELECT count(*) FROM {name})" for name in tables.schema.tables if "retired" not in name
)


async def purge_in_steps(api, sql):
    """How many rows each step removed."""
    removed, rows = [], await sql.fetchval(f"SELECT {_COUNT}")
    while await purge.step(api.database):
        before, rows = rows, await sql.fetchval(f"SELECT {_COUNT}")
        removed.append(before - rows)
    return removed


async def without_retired_ids(sql):
    return await databases.snapshot(sql) | {tables.retired_ids.name: None}


async def test_a_large_conversation_goes_in_bounded_steps_that_rivals_and_successors_can_take(
    local, sql, database_url
):
    await histories.conversation(local)
    await histories.busy_run(local, "r1")
    before = await without_retired_ids(sql)
    await histories.bulk(sql, "big", 1, 1100)
    await histories.unmapped(sql, histories.chain("big1", 1200) | {"a": "b", "b": "a"}, "big1")
    await sql.execute(
        "INSERT INTO agent_org_events SELECT 'big1', -n, 'RUN_CREATED', now(), 'x' FROM generate_series(1, 2500) n"
    )
    await local.do("deleteConversation", conversationId="big1")
    async with local_api.client(database_url) as replica:
        assert await purge.step(replica.database)
        assert any(await asyncio.gather(*(purge.step(api.database) for api in (local, replica))))
    removed = await purge_in_steps(local, sql)
    assert len(removed) > 5
    assert max(removed) <= 2 * purge.ROWS_PER_STEP
    assert await without_retired_ids(sql) == before
    assert await sql.fetchval("SELECT count(*) FROM agent_org_retired_ids") == 1 + 2 * 1100 + 1202


async def test_a_run_takes_its_mail_and_a_legacy_tree_thousands_deep_and_wide(local, sql):
    await histories.conversation(local)
    await histories.ended_run(local, "r1", w1="writer")
    await histories.ended_run(local, "r2", w2="writer")
    wide = {f"leaf{n}": "hop1500" for n in range(1200)}
    await histories.unmapped(sql, histories.chain("w1", 3000) | wide | {"of-root": "c", "of-r2": "w2"})
    await sql.execute(
        "INSERT INTO agent_org_messages (run_id, message_id, sender, to_member_id, text)"
        " SELECT 'r1', n, 'USER', 'writer', '' FROM generate_series(1, 2500) n"
    )
    await local.do("deleteRun", runId="r1")
    assert max(await purge_in_steps(local, sql)) <= 2 * purge.ROWS_PER_STEP
    left = await sql.fetch("SELECT session_id FROM agent_org_sessions ORDER BY 1")
    assert [row[0] for row in left] == ["c", "of-r2", "of-root", "w2"]
    assert await sql.fetchval("SELECT count(*) FROM agent_org_messages") == 0
    assert await local.owner("of-r2") == ("r2", "PARENT_WALK")


async def test_a_step_changes_a_bounded_number_of_sessions_however_wide_the_legacy_tree(local, sql):
    await histories.conversation(local)
    await histories.ended_run(local, "r1", w1="writer")
    await histories.unmapped(sql, {"hub": "w1"} | {f"leaf{n}": "hub" for n in range(4500)})
    await local.do("deleteRun", runId="r1")

    async def links():
        return set(
            map(tuple, await sql.fetch("SELECT session_id, parent_session_id FROM agent_org_sessions"))
        )

    changed, left = [], await links()
    while await purge.step(local.database):
        before, left = left, await links()
        changed.append(len(before - left))
    assert max(changed) <= 2 * purge.ROWS_PER_STEP
    assert left == {("c", None)}


async def test_a_run_with_many_successors_loses_its_links_a_batch_at_a_time(local, sql):
    await histories.bulk(sql, "c", 1, 1501)
    await sql.execute("UPDATE agent_org_runs SET continued_from_run_id = 'c1-r1' WHERE number > 1")
    await local.do("deleteRun", runId="c1-r1")
    links = []
    while await purge.step(local.database):
        links.append(await sql.fetchval("SELECT count(continued_from_run_id) FROM agent_org_runs"))
    assert links == [500, 0]
    assert await sql.fetchval("SELECT count(*) FROM agent_org_runs") == 1500


async def test_legacy_sessions_that_also_worked_for_another_run_do_not_stall_the_purge(local, sql):
    await histories.conversation(local)
    await histories.ended_run(local, "r1", w1="writer")
    await histories.ended_run(local, "r2")
    await histories.unmapped(sql, {"assigned": "c", "descendant": "w1"})
    for name in ("assigned", "descendant"):
        await histories.raw_turn(sql, name, "t", "r2", "COMPLETED")
    await local.do("assignLegacySession", sessionId="assigned", runId="r1")
    await local.do("deleteRun", runId="r1")
    await purge_in_steps(local, sql)
    assert await local.run("r2", "turns { nodes { session { sessionId } } }") == {
        "turns": {"nodes": [{"session": {"sessionId": "descendant"}}]}
    }
    assert await local.owner("descendant") == (None, "PARENT_MISSING")


async def test_a_server_purges_by_itself(api, sql):
    await histories.conversation(api)
    await histories.busy_run(api, "r1")
    await api.do("deleteConversation", conversationId="c", cancelLiveRun=True)
    await databases.until(lambda: sql.fetchval("SELECT count(*) = 0 FROM agent_org_sessions"))
    assert [name for name, rows in (await without_retired_ids(sql)).items() if rows] == []


async def test_everything_works_under_a_publication_of_all_tables(local, sql):
    await sql.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    await histories.conversation(local)
    await histories.busy_run(local, "r1")
    await local.do("deleteConversation", conversationId="c", cancelLiveRun=True)
    assert await purge_in_steps(local, sql)
    assert await sql.fetchval("SELECT count(*) FROM agent_org_sessions") == 0
    without_identity = """SELECT relname FROM pg_class WHERE relkind = 'r' AND relname LIKE 'agent_org%'
        AND relreplident <> 'f' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)"""
    assert await sql.fetch(without_identity) == []
