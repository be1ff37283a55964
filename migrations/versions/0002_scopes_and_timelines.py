"""Tenants, scoped tokens, worker pools and the indexes of timelines.

Servers of revision 0001 may be writing while this runs, and none of their writes may fail. So on a database that
has tables it is not one transaction, but many short steps, each of which can be run again after a crash.
"""

import asyncio
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import asyncpg
from alembic import context, op

revision = "0002"
down_revision = "0001"

# Well below the time for which a server's write waits, since writes queue behind a step that waits for a lock.
_LOCK_TIMEOUT = "SET LOCAL lock_timeout = '300ms'; SET LOCAL enable_seqscan = off; SET LOCAL jit = off"
_ATTEMPTS = 100
_CONVERSATIONS_PER_STEP = 200
# This revision has better ones. They are dropped last, so that a server of revision 0001 is never without either.
_OUTDATED_INDEXES = (
    "mailboxes_by_due_time conversations_by_age runs_by_age runs_by_status_and_age unread_messages_by_member "
    "one_run_per_worker tasks_in_order anomalies_by_kind open_anomalies_by_session"
)
_TABLES = (
    "sessions conversations labels runs run_sessions turns messages mailboxes tasks approvals events requests "
    "deletions retired_ids"
)


def _text(name: str) -> str:
    return Path(__file__).with_name(f"0002_{name}.sql").read_text("utf-8")


def _trigger_steps() -> Iterator[str]:
    yield from _text("triggers").split("\n---\n")
    # TRUNCATE fires no trigger on a row, and would so go round the invariants.
    for table in _TABLES.split():
        yield (
            f"CREATE OR REPLACE TRIGGER table_is_never_truncated BEFORE TRUNCATE ON agent_org_{table} "
            "EXECUTE FUNCTION agent_org_refuse()"
        )


def upgrade() -> None:
    if context.config.attributes["is_new"]:
        drops = (f"DROP INDEX {name}" for name in _OUTDATED_INDEXES.split())
        script = ";".join([_text("columns"), _text("indexes"), *_trigger_steps(), *drops])
        op.get_bind().connection.run_async(lambda connection: connection.execute(script))
        return
    with op.get_context().autocommit_block():
        op.get_bind().connection.run_async(_upgrade_in_steps)


async def _upgrade_in_steps(connection: asyncpg.Connection) -> None:
    step = partial(_step, connection)
    for script in _text("columns").split("\n---\n"):
        await step(script)
    declared = re.findall(r"^CREATE ((?:UNIQUE )?INDEX) (\w+)([^;]+);", _text("indexes"), re.MULTILINE)
    for kind, name, definition in declared:
        if not await connection.fetchval(
            "SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass($1)", name
        ):
            await connection.execute(f"DROP INDEX CONCURRENTLY IF EXISTS {name}")
            await connection.execute(f"CREATE {kind} CONCURRENTLY {name} {definition}")
    for script in _trigger_steps():
        await step(script)
    # From here on the triggers keep the new columns, so each Conversation needs them filled in once.
    following = (
        "SELECT conversation_id FROM agent_org_conversations WHERE conversation_id > $1 ORDER BY 1 LIMIT $2"
    )
    ids = [""]
    while ids := [row[0] for row in await connection.fetch(following, ids[-1], _CONVERSATIONS_PER_STEP)]:
        await step("SELECT agent_org_derive($1)", ids)
    for name in _OUTDATED_INDEXES.split():
        await connection.execute(f"DROP INDEX CONCURRENTLY IF EXISTS {name}")
    await connection.execute("ANALYZE agent_org_conversations, agent_org_mailboxes, agent_org_approvals")


async def _step(connection: asyncpg.Connection, script: str, *arguments: object) -> None:
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            async with connection.transaction(isolation="read_committed"):
                # This lock stops no write. Waiting for it makes autovacuum give way, which a short wait would not.
                for table in re.findall(r"(?:ALTER TABLE|TRIGGER [^;]*?\bON) (agent_org_\w+)", script)[:1]:
                    await connection.execute(f"LOCK {table} IN SHARE UPDATE EXCLUSIVE MODE")
                await connection.execute(_LOCK_TIMEOUT)
                await connection.execute(script, *arguments)
            return
        except asyncpg.LockNotAvailableError:
            if not attempts_left:
                raise
            await asyncio.sleep(0.3)
