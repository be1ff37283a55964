"""PostgreSQL itself refuses what would break the record."""

import asyncio

import asyncpg
import pytest

from runroster.db import tables
from runroster.db.engine import connections
from support import databases, histories


def run(run_id, number, status="FAILED", predecessor="NULL", message="NULL", mapped=True):
    ended = "NULL" if status == "RUNNING" else "now()"
    return (
        "INSERT INTO agent_org_runs"
        " (run_id, conversation_id, number, status, completed_at, continued_from_run_id, originating_message_id)"
        f" VALUES ('{run_id}', 'c', {number}, '{status}', {ended}, {predecessor}, {message});"
    ) + mapping(run_id, "c", "COORDINATOR", "coordinator") * mapped


def mapping(run_id, session_id, role, member_id):
    return (
        "INSERT INTO agent_org_run_sessions (run_id, session_id, conversation_id, role, member_id)"
        f" VALUES ('{run_id}', '{session_id}', 'c', '{role}', '{member_id}');"
    )


def session(role, run_id):
    columns = "session_id, conversation_id, role, run_id"
    return f"INSERT INTO agent_org_sessions ({columns}) VALUES ('new', 'c', '{role}', {run_id});"


def turn(session_id, turn_id, run_id, status="QUEUED"):
    return (
        "INSERT INTO agent_org_turns (session_id, turn_id, run_id, conversation_id, status)"
        f" VALUES ('{session_id}', '{turn_id}', '{run_id}', 'c', '{status}');"
    )


def change_run(run_id, assignments):
    return f"UPDATE agent_org_runs SET {assignments} WHERE run_id = '{run_id}'"


BREACHES = {
    "1 one live Run": [(run("r3", 3, "RUNNING"), "one_live_run_per_conversation")],
    "2 a terminal Run is final": [
        (change_run("r1", "status = 'FAILED'"), "terminal_run_is_final"),
        (change_run("foreign", "status = 'RUNNING', completed_at = NULL"), "terminal_run_is_final"),
        (change_run("r1", "completed_at = now()"), "terminal_run_is_final"),
        (change_run("r2", "status = 'FAILED'"), "completed_at_exactly_when_terminal"),
        (change_run("r2", "completed_at = now()"), "completed_at_exactly_when_terminal"),
    ],
    "3 a worker has one Run": [
        (mapping("r2", "w1", "WORKER", "critic"), "one_run_for_a_worker"),
        (session("WORKER", "NULL"), "worker_has_a_run"),
        (session("WORKER", "'r2'"), "worker_has_its_mapping"),
        (session("WORKER", "'r2'") + mapping("r1", "new", "WORKER", "critic"), "worker_has_its_mapping"),
        (session("COORDINATOR", "NULL"), "only_the_root_coordinates"),
        (run("r3", 3, mapped=False) + mapping("r3", "c", "WORKER", "critic"), "mapping_agrees_with_session"),
    ],
    "4 the root coordinates each Run": [
        (run("r3", 3, mapped=False), "run_has_its_coordinator"),
        ("DELETE FROM agent_org_events; DELETE FROM agent_org_conversations", "session_has_a_conversation"),
        (
            run("r3", 3, mapped=False) + mapping("r3", "w1", "COORDINATOR", "coordinator"),
            "mapping_agrees_with_session",
        ),
        (
            run("r3", 3, mapped=False) + mapping("r3", "other", "COORDINATOR", "coordinator"),
            "mapping_agrees_with_session",
        ),
    ],
    "5 a member has one Session": [
        (
            session("WORKER", "'r2'") + mapping("r2", "new", "WORKER", "writer"),
            "one_current_session_per_member",
        ),
    ],
    "6 a mapping stays": [
        (
            "UPDATE agent_org_run_sessions SET run_id = 'r2' WHERE session_id = 'w1'",
            "mapping_is_never_repointed",
        ),
        (
            "UPDATE agent_org_sessions SET run_id = 'r2' WHERE session_id = 'w1'",
            "mapped_session_is_never_repointed",
        ),
        (
            "WITH s AS (DELETE FROM agent_org_sessions WHERE session_id = 'w1')"
            " DELETE FROM agent_org_run_sessions WHERE session_id = 'w1'",
            "mapping_goes_only_with_its_run",
        ),
        (
            "INSERT INTO agent_org_deletions VALUES ('c', 'r1'); DELETE FROM agent_org_deletions",
            "deletion_is_final",
        ),
    ],
    "7 lineage is a tree": [
        (run("r3", 3, predecessor="'foreign'"), "lineage_stays_in_conversation"),
        (run("r3", 3, predecessor="'r3'"), "lineage_points_backwards"),
        (change_run("r1", "continued_from_run_id = 'r2'"), "lineage_points_backwards"),
        (change_run("r1", "number = 3"), "run_keeps_its_place"),
    ],
    "8 one Run a message": [
        (run("r3", 3, message="'m'") + run("r4", 4, message="'m'"), "one_run_per_originating_message")
    ],
    "9 active Turns agree": [
        (turn("w1", "a", "r2"), "active_turns_name_one_run"),
        (turn("c", "a", "r1") + turn("c", "b", "r2"), "active_turns_name_one_run"),
        (turn("c", "a", "r2", "RUNNING") + turn("c", "b", "r2", "RUNNING"), "one_running_turn_per_session"),
    ],
}


@pytest.fixture(autouse=True)
async def history(local):
    for name in ("c", "other"):
        await histories.conversation(local, name)
    await histories.ended_run(local, "foreign", "other")
    await histories.ended_run(local, "r1", w1="writer")
    await histories.live_run(local, "r2", w2="writer")


@pytest.mark.parametrize("invariant", BREACHES)
async def test_raw_sql_cannot_break_an_invariant(sql, invariant):
    for statements, constraint in BREACHES[invariant]:
        with pytest.raises(asyncpg.IntegrityConstraintViolationError) as violation:
            await sql.execute(statements)
        assert violation.value.constraint_name == constraint, statements


@pytest.mark.parametrize("isolation", ["read_committed", "repeatable_read"])
async def test_two_raw_transactions_cannot_give_a_root_turns_of_two_runs(sql, database_url, isolation):
    rival = await connections.connect(database_url)
    try:
        await rival.execute(f"SET default_transaction_isolation = '{isolation.replace('_', ' ')}'")
        async with sql.transaction():
            await sql.execute(turn("c", "a", "r1"))
            second = asyncio.ensure_future(rival.execute(turn("c", "b", "r2")))
            await databases.until(lambda: sql.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted"))
        with pytest.raises((asyncpg.CheckViolationError, asyncpg.SerializationError)):
            await second
    finally:
        await rival.close()
    assert await sql.fetchval("SELECT array_agg(turn_id) FROM agent_org_turns") == ["a"]


async def test_no_table_of_the_record_can_be_truncated(sql):
    others = {tables.tokens.name, tables.anomalies.name, tables.tombstones.name}
    for name in tables.schema.tables.keys() - others:
        with pytest.raises(asyncpg.IntegrityConstraintViolationError, match="table_is_never_truncated"):
            await sql.execute(f"TRUNCATE {name} CASCADE")
