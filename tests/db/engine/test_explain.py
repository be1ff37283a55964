"""What a request costs PostgreSQL, counted in statements, rows and pages."""

from runroster.db.cleanup import purge
from runroster.db.ownership import runs
from runroster.resolvers import cursors
from support import costs, histories, local

TIMELINE = """runs(first: 100) { pageInfo { hasNextPage } edges { cursor node {
    continuedFrom { number } conversation { runCount } view { phase } turns { nodes { session { id } } }
    sessions { nodes { parent { id } activeTurn { id } } }
    members { status unreadMessages session { ownerRun { number } } }
} } }"""
BIG = 100_000
MAX_ROWS = 200
MAX_PAGES = 600
STATISTICS = {
    "never analyzed": "SELECT",
    "analyzed": "SET default_statistics_target = 10; ANALYZE",
    # What ANALYZE finds when the large Conversation is one among millions that have a single Run.
    "analyzed among millions": """
        ALTER TABLE agent_org_runs ALTER conversation_id SET (n_distinct = -1);
        ALTER TABLE agent_org_sessions ALTER conversation_id SET (n_distinct = -1);
        ALTER TABLE agent_org_run_sessions ALTER session_id SET (n_distinct = -1), ALTER run_id SET (n_distinct = -0.2);
        ALTER TABLE agent_org_turns ALTER session_id SET (n_distinct = -1);
        ANALYZE""",
}


def assert_bounded(plans):
    for found in plans.values():
        assert any("FOR KEY SHARE" in plan["Query Text"] for plan in found), "no foreign key's check was seen"
    unbounded = {
        f"{state}: {plan}"
        for state, found in plans.items()
        for plan in costs.above(found, MAX_ROWS, MAX_PAGES)
    }
    assert not unbounded, "\n".join(sorted(unbounded))


async def test_a_nested_timeline_takes_as_many_statements_for_100_runs_as_for_2(database_url, sql):
    counts = {}
    async with local.client(database_url, costs.ExplainedDatabase) as api:
        for size in (1, 2, 100):
            await histories.bulk(sql, f"of{size}-", 1, size)
            assert len((await api.conversation(f"of{size}-1", TIMELINE))["runs"]["edges"]) == size
            counts[size] = len(api.database.take_plans())
    # A first Run has no predecessor to load.
    assert counts[100] == counts[2] == counts[1] + 1 < 20


async def exercise(api, name, size, round):
    """The reads and writes whose cost must not depend on the size of the Conversation `name`."""
    (deep,) = cursors.encode(runs.OF_CONVERSATION, name, [{"number": 22}])
    page = "{ nodes { number } pageInfo { hasNextPage hasPreviousPage } }"
    found = await api.conversation(
        name,
        f"""deep: runs(first: 20, after: "{deep}") {page} last: runs(last: 20) {page}
        rare: runs(first: 20, status: [FAILED, PAUSED]) {page} usual: runs(first: 20, status: [COMPLETED]) {page}
        latestRun {{ members {{ status }} view {{ phase }} turns {{ nodes {{ id }} }} }} liveRun {{ id }}""",
    )
    assert [run["number"] for run in found["deep"]["nodes"]] == list(range(min(size, 21), 1, -1))
    assert found["rare"]["nodes"] == [{"number": 2}]
    await api.query(
        "{ runs(first: 5, status: [PAUSED, COMPLETED]) { nodes { id } } conversations(first: 5) { nodes { id } } }"
    )
    assert await api.owner(f"{name}-r{size}-w") == (f"{name}-r{size}", "EXACT_MAPPING")
    assert await api.owner(name) == (None, "SELECTION_REQUIRED")
    assert await api.owner(name, f"{name}-r{size}") == (f"{name}-r{size}", "SELECTED_RUN")
    run_id, worker = f"z-{round}", f"z-{round}-w"
    await api.do(
        "createRun",
        conversationId=name,
        runId=run_id,
        originatingMessageId=run_id,
        continuedFromRunId=f"{name}-r{size}",
        workers=[{"sessionId": worker, "memberId": "writer"}],
    )
    assert await api.owner(name) == (run_id, "LIVE_RUN")
    for session_id in (name, worker):
        await api.do("startTurn", runId=run_id, sessionId=session_id, turnId=run_id)
        await api.do("finishTurn", sessionId=session_id, turnId=run_id, outcome="COMPLETED")
    await api.do("completeRun", runId=run_id)
    await api.do("deleteRun", runId=run_id)
    while await purge.step(api.database):
        pass
    return api.database.take_plans()


async def test_reads_and_writes_are_bounded_in_a_conversation_of_100_000_runs_whatever_the_statistics(
    database_url, sql
):
    for (table,) in await sql.fetch("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"):
        await sql.execute(f"ALTER TABLE {table} SET (autovacuum_enabled = off)")
    await histories.bulk(sql, "first", 1, 30)
    plans = {}

    def opened():
        return local.client(database_url, costs.ExplainedDatabase, pool_size=1)

    async with opened() as early:
        await exercise(early, "first1", 30, "early")
        await histories.bulk(sql, "small", 2000, 3)
        await histories.bulk(sql, "big", 1, BIG)
        plans["planned while empty"] = await exercise(early, "big1", BIG, "kept")
    for state, change in STATISTICS.items():
        await sql.execute(change)
        async with opened() as api:
            plans[state] = await exercise(api, "big1", BIG, state)
    assert_bounded(plans)


async def test_writes_are_bounded_in_a_run_of_thousands_of_subagents(database_url, sql):
    async def work(api, name):
        await api.do("mapSubagentSession", runId="r", sessionId=name, parentSessionId="w")
        await api.do("mapWorkerSessions", runId="r", workers=[{"sessionId": f"w{name}", "memberId": name}])
        await api.do("startTurn", runId="r", sessionId=name, turnId="t")
        await api.do("finishTurn", sessionId=name, turnId="t", outcome="COMPLETED")
        await api.run("r", "members { status } sessions(last: 5) { nodes { ownerRun { id } } }")
        return api.database.take_plans()

    async with local.client(database_url, costs.ExplainedDatabase, pool_size=1) as api:
        await histories.conversation(api)
        await histories.live_run(api, "r", w="writer")
        await work(api, "early")
        await sql.execute("""
            SET LOCAL session_replication_role = replica;
            INSERT INTO agent_org_sessions (session_id, conversation_id, role, run_id)
                SELECT n, 'c', 'SUBAGENT', 'r' FROM generate_series(1, 3000) n;
            INSERT INTO agent_org_run_sessions (session_id, conversation_id, role, run_id)
                SELECT n, 'c', 'SUBAGENT', 'r' FROM generate_series(1, 3000) n""")
        assert_bounded({"planned while empty": await work(api, "late")})


async def test_nothing_slows_down_while_thousands_of_deletions_wait_to_be_purged(database_url, sql):
    await sql.execute("ALTER TABLE agent_org_deletions SET (autovacuum_enabled = off)")
    await histories.bulk(sql, "kept", 1, 3)
    await histories.bulk(sql, "gone", 3000, 1)
    await sql.execute("ANALYZE")

    async def work(api, name):
        assert len((await api.conversation("kept1", TIMELINE))["runs"]["edges"]) >= 3
        assert await api.owner("kept1-r2-w") == ("kept1-r2", "EXACT_MAPPING")
        await api.do("createRun", conversationId="kept1", runId=name)
        await api.do("cancelRun", runId=name)
        return api.database.take_plans()

    async with local.client(database_url, costs.ExplainedDatabase, pool_size=1) as api:
        await work(api, "planned with none")
        await sql.execute("""INSERT INTO agent_org_deletions
            SELECT conversation_id, NULL FROM agent_org_conversations WHERE conversation_id LIKE 'gone%'""")
        assert not costs.above(await work(api, "late"), MAX_ROWS, MAX_PAGES)
