import asyncio
import re

import pytest
from sqlalchemy.dialects import postgresql

from runroster.db import tables
from runroster.db.errors import Refusal
from runroster.migrations import runner
from runroster.schema.root import schema
from support import databases, histories

ENUMS = {
    "session_role_is_known": "SessionRole",
    "run_status_is_known": "RunStatus",
    "pause_cause_is_known": "PauseCause",
    "approval_policy_is_known": "ApprovalPolicy",
    "turn_status_is_known": "TurnStatus",
    "sender_is_known": "MessageSender",
    "task_status_is_known": "TaskStatus",
    "approval_status_is_known": "ApprovalStatus",
}


async def test_migrations_started_together_run_once(empty_database_url):
    changed = await asyncio.gather(*(runner.migrate(empty_database_url) for _ in range(4)))
    assert sorted(changed) == [False, False, False, True]


async def test_migrating_again_changes_nothing(local, sql, database_url):
    await histories.conversation(local)
    before = await databases.snapshot(sql)
    assert await runner.migrate(database_url) is False
    assert await databases.snapshot(sql) == before


async def test_a_database_newer_than_the_code_is_refused(sql, database_url):
    await sql.execute("UPDATE agent_org_version SET version_num = '9999'")
    with pytest.raises(Refusal, match="revision 9999, which is newer than this Runroster"):
        await runner.migrate(database_url)


async def test_a_migration_that_fails_says_why_and_leaves_nothing_behind(empty_database_url):
    await databases.execute(empty_database_url, "CREATE TABLE agent_org_tokens ()")
    with pytest.raises(Refusal, match=r'is unchanged: relation "agent_org_tokens" already exists$'):
        await runner.migrate(empty_database_url)
    await databases.execute(empty_database_url, "DROP TABLE agent_org_tokens")
    assert await runner.migrate(empty_database_url) is True


async def test_the_declared_tables_are_the_migrated_ones(sql):
    migrated = await sql.fetch("""
        SELECT relname, attname, format_type(atttypid, atttypmod), coalesce(attnum = ANY (conkey), false)
        FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
        LEFT JOIN pg_constraint ON conrelid = c.oid AND contype = 'p'
        WHERE relkind = 'r' AND relname LIKE 'agent_org_%' AND relname <> 'agent_org_version'""")
    assert set(map(tuple, migrated)) == {
        (name, column.name, column.type.compile(postgresql.dialect()).lower(), column.primary_key)
        for name, table in tables.schema.tables.items()
        for column in table.c
    }


async def test_each_enum_has_the_values_that_its_check_allows(sql):
    checks = await sql.fetch(
        "SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint WHERE conname LIKE '%_is_known'"
    )
    allowed = {
        ENUMS[name]: re.findall(r"'(\w+)'", text) for name, text in checks if name != "token_role_is_known"
    }
    assert allowed == {name: list(schema._schema.type_map[name].values) for name in ENUMS.values()}
