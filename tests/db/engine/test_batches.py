"""Writes that share a transaction never share a fate."""

import asyncio

import pytest

from runroster.db.engine import lines
from support import costs, lineups, local, teams

CHANGED = {"changed": True}


@pytest.fixture
async def crews(local, sql):
    return [await teams.create(local, sql, f"r{n}", f"c{n}") for n in range(6)]


async def outcomes(*calls):
    return await asyncio.gather(*map(lineups.outcome, calls))


async def stored(sql):
    """The Runs of the messages, by the transaction that stored them."""
    rows = await sql.fetch(
        "SELECT array_agg(run_id ORDER BY run_id) FROM agent_org_messages GROUP BY xmin::text ORDER BY 1"
    )
    return [row[0] for row in rows]


async def test_concurrent_sends_share_one_and_a_refusal_or_replay_is_only_its_own(crews, sql):
    await crews[1].do("cancelRun")
    await crews[2].send("m")
    sends = [crew.send("m", "nobody" if crew is crews[3] else "ann") for crew in crews]
    assert await outcomes(*sends) == [
        CHANGED,
        "RUN_TERMINAL",
        {"changed": False},
        "NOT_FOUND",
        CHANGED,
        CHANGED,
    ]
    assert await stored(sql) == [["r0", "r4", "r5"], ["r2"]]


async def test_concurrent_writes_to_one_conversation_each_see_the_last(crews):
    team = crews[0]
    answers = await outcomes(*(team.send(f"m{n // 2}") for n in range(20)))
    assert sum(answer["changed"] for answer in answers) == 10
    sequences = [event["sequence"] for event in await team.events()]
    assert sequences == list(range(1, len(sequences) + 1))


@pytest.mark.parametrize("rows", ["agent_org_conversations", "agent_org_runs"])
async def test_lock_holds_up_only_its_own_write(crews, sql, database_url, rows):
    async with lineups.holding(database_url, f"{rows} WHERE conversation_id = 'c0'"):
        held, *others = [asyncio.create_task(crew.send("m")) for crew in crews]
        assert (await asyncio.gather(*others), held.done()) == ([CHANGED] * 5, False)
    assert await held == CHANGED


async def test_statement_that_fails_fails_only_the_write_that_caused_it(crews, sql):
    await sql.execute("ALTER TABLE agent_org_messages ADD CHECK (run_id <> 'r0')")
    assert await outcomes(*(crew.send("m") for crew in crews)) == ["INTERNAL", *[CHANGED] * 5]


async def held_at_commit(sql):
    """From now on a transaction that stored a message waits at its commit, until `sql` unlocks."""
    await sql.execute("""SELECT pg_advisory_lock(1);
        CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
        AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER wait AFTER INSERT ON agent_org_messages INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION wait()""")


async def test_nothing_is_answered_before_the_commit_and_a_caller_that_leaves_harms_nobody(crews, sql):
    await held_at_commit(sql)
    leaving, *others = sends = [asyncio.create_task(crew.send("m")) for crew in crews]
    await lineups.until_waiting(sql, 1)
    assert not any(send.done() for send in sends)
    leaving.cancel()
    await sql.execute("SELECT pg_advisory_unlock(1)")
    assert await asyncio.gather(*others) == [CHANGED] * 5
    assert await crews[0].send("next") == CHANGED


async def test_lost_connection_is_unavailable_for_all_and_stores_nothing(crews, sql):
    await held_at_commit(sql)
    sends = asyncio.create_task(outcomes(*(crew.send("m") for crew in crews)))
    await lineups.until_waiting(sql, 1)
    waiting = "FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    await sql.execute(f"SELECT pg_terminate_backend(pid) {waiting}")
    assert (await sends, await stored(sql)) == (["UNAVAILABLE"] * 6, [])


async def test_writers_waiting_for_locked_conversations_leave_room_for_the_rest(
    server, api, sql, database_url
):
    crews = [await teams.create(api, sql, f"r{n}", f"c{n}") for n in range(13)]
    healthy, turn = crews[-1], await crews[-1].start("ann", leaseSeconds=60)
    async with lineups.holding(database_url, "agent_org_conversations WHERE conversation_id <> 'c12'"):
        writes = [crew.do("updateRun", metadataPatch={f"k{n}": n}) for crew in crews[:-1] for n in range(4)]
        held = asyncio.gather(*writes)
        await lineups.until_waiting(sql, 36)
        assert await api.do("heartbeatTurn", **turn) == CHANGED
        assert await healthy.do("pauseRun") == CHANGED
        assert not held.done()
    assert await held == [CHANGED] * 48


async def test_a_full_line_refuses_the_next_writer_and_serves_those_in_it(
    team, sql, database_url, monkeypatch
):
    monkeypatch.setattr(lines, "LONGEST_LINE", 3)
    monkeypatch.setattr(lines, "REFUSAL_SECONDS", 0)
    async with lineups.holding(database_url):
        # The first has its turn, and three wait behind it.
        held = asyncio.gather(*(team.send(f"m{n}") for n in range(4)))
        await lineups.until_waiting(sql, 4)
        assert await lineups.outcome(team.send("late")) == "UNAVAILABLE"
        assert not held.done()
    assert await held == [CHANGED] * 4
    assert sorted(await team.unread()) == [("ann", f"m{n}") for n in range(4)]


async def statements(api, call):
    api.database.take_plans()
    await call
    return sum(
        "$1" in plan["Query Text"] and "ONLY" not in plan["Query Text"] for plan in api.database.take_plans()
    )


async def test_number_of_statements_does_not_grow_with_the_runs_claimed_or_the_turns_recovered(
    database_url, sql
):
    counts = []
    async with local.client(database_url, costs.ExplainedDatabase) as api:
        for size in (2, 8):
            crews = [await teams.create(api, sql, f"r{size}-{n}", f"c{size}-{n}") for n in range(size)]
            members = [f"m{n}" for n in range(size)]
            await crews[0].do(
                "mapWorkerSessions", workers=[{"sessionId": f"s{size}{m}", "memberId": m} for m in members]
            )
            await crews[0].plan(*(teams.task(member, member) for member in members))
            for crew in crews:
                await crew.send("m")
            claiming = await statements(api, crews[0].claim(limit=100))
            recovering = await statements(api, api.do("recoverConversation", conversationId=f"c{size}-0"))
            counts.append((claiming, recovering))
    assert counts[0] == counts[1]
    assert min(counts[0]) > 0
