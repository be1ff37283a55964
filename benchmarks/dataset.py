"""The benchmark's data, written straight into the migrated tables.

Conversation n has 20 Runs of 4 workers each. Its last Run is live, and the others have ended.
"""

import asyncpg

RUNS_EACH = 20
WORKERS_EACH = 4
LONG_HISTORY = 100_000
# Runroster's own indexes for these orders have a predicate or an expression that PostGraphile's SQL does not state.
PEER_INDEXES = {
    "runs_for_postgraphile": "agent_org_runs (conversation_id, number)",
    "conversations_for_postgraphile": "agent_org_conversations (created_at, conversation_id)",
    "members_for_postgraphile": "agent_org_run_sessions (run_id, position) "
    "INCLUDE (session_id, member_id, role, replaced)",
}
# Beside the regular Conversations: one with a long timeline, and one whose Run has a long chat.
LONG, CHATTY = 900_000, 900_001
TENANT = "tenant"


def conversation(c: int) -> str:
    return f"conversation-{c:06}"


def run(c: int, r: int) -> str:
    return f"run-{c:06}-{r:06}"


def worker(c: int, r: int, w: int) -> str:
    return f"worker-{c:06}-{r:06}-{w}"


def status(r: int, runs: int = RUNS_EACH) -> str:
    return "RUNNING" if r == runs else "FAILED" if r % 7 == 0 else "COMPLETED"


_SCRIPT = """
SET LOCAL session_replication_role = replica;
CREATE TEMPORARY TABLE planned ON COMMIT DROP AS
SELECT 'conversation-' || to_char(c, 'FM000000') AS conversation_id, r, w,
    'run-' || to_char(c, 'FM000000') || '-' || to_char(r, 'FM000000') AS run_id,
    'worker-' || to_char(c, 'FM000000') || '-' || to_char(r, 'FM000000') || '-' || w AS worker_id,
    timestamptz '2026-01-01' + r * interval '1 minute' + c * interval '1.001 ms' AS at
FROM generate_series(least(1, {runs}), {runs}) r, generate_series({first}, {last}) c, generate_series(0, {workers}) w
ORDER BY r, c, w;

INSERT INTO agent_org_sessions
    (session_id, conversation_id, role, run_id, parent_session_id, agent_id, title, created_at)
SELECT conversation_id, conversation_id, 'COORDINATOR', NULL, NULL, 'lead', 'Coordinator', at FROM planned
WHERE r <= 1 AND w = 0
UNION ALL
SELECT worker_id, conversation_id, 'WORKER', run_id, conversation_id, 'agent-' || w, 'Worker ' || w, at FROM planned
WHERE w > 0;

INSERT INTO agent_org_conversations (conversation_id, title, created_at, last_run_number, run_count)
SELECT conversation_id, 'Coordinator', at, {runs}, {runs} FROM planned WHERE r <= 1 AND w = 0;

INSERT INTO agent_org_runs (run_id, conversation_id, number, status, goal, created_at, updated_at, completed_at)
SELECT run_id, conversation_id, r,
    CASE WHEN r = {runs} THEN 'RUNNING' WHEN r % 7 = 0 THEN 'FAILED' ELSE 'COMPLETED' END,
    'Round ' || r || ' of the work on this project', at, at, CASE WHEN r < {runs} THEN at + interval '30 s' END
FROM planned WHERE r > 0 AND w = 0;

INSERT INTO agent_org_run_sessions (run_id, session_id, conversation_id, role, member_id)
SELECT run_id, CASE w WHEN 0 THEN conversation_id ELSE worker_id END, conversation_id,
    CASE w WHEN 0 THEN 'COORDINATOR' ELSE 'WORKER' END, CASE w WHEN 0 THEN 'coordinator' ELSE 'member-' || w END
FROM planned WHERE r > 0;
"""
_DERIVE = """
SET LOCAL session_replication_role = DEFAULT;
SET LOCAL enable_seqscan = off;
SET LOCAL jit = off;
SELECT agent_org_derive(ARRAY(SELECT DISTINCT conversation_id FROM planned))"""


async def add(
    connection: asyncpg.Connection, first: int, count: int, runs: int = RUNS_EACH, workers: int = WORKERS_EACH
) -> None:
    """Conversations `first` onwards. Rows are stored in order of time, as they would have arrived."""
    async with connection.transaction():
        await connection.execute(
            _SCRIPT.format(first=first, last=first + count - 1, runs=runs, workers=workers)
        )
        # No trigger has run. The tables of the last release, which the upgrade starts from, need none of this.
        if await connection.fetchval("SELECT to_regproc('agent_org_derive')"):
            await connection.execute(_DERIVE)


async def fill(connection: asyncpg.Connection, runs: int) -> None:
    await add(connection, 0, runs // RUNS_EACH)
    for name, definition in PEER_INDEXES.items():
        await connection.execute(f"CREATE INDEX {name} ON {definition}")
    # Every ended Run is left with unread mail, which claimWakes must not have to look at.
    await connection.execute(
        """INSERT INTO agent_org_messages (run_id, message_id, sender, to_member_id, text)
        SELECT run_id, 'late', 'USER', 'member-1', 'Never read' FROM agent_org_runs WHERE completed_at IS NOT NULL"""
    )


async def give_tenants(connection: asyncpg.Connection, count: int) -> None:
    """TENANT gets every tenth Conversation, or all if it is the only one. The others get the rest in turn."""
    await connection.execute(
        """UPDATE agent_org_conversations
        SET tenant = CASE WHEN c % 10 = 0 OR $2 = 1 THEN $1 ELSE 'other-' || (c - c / 10) % greatest($2 - 1, 1) END
        FROM (SELECT conversation_id AS id, right(conversation_id, 6)::integer AS c FROM agent_org_conversations)
        AS numbered WHERE conversation_id = id""",
        TENANT,
        count,
    )


async def add_long_histories(connection: asyncpg.Connection) -> None:
    await add(connection, LONG, 1, runs=LONG_HISTORY, workers=0)
    await add(connection, CHATTY, 2, runs=1)
    for c, count in ((CHATTY, LONG_HISTORY), (CHATTY + 1, 10)):
        await connection.execute(
            """INSERT INTO agent_org_messages (run_id, message_id, sender, to_member_id, text, read_at)
            SELECT $1, 'm' || n, 'USER', 'coordinator', 'Message ' || n, now() FROM generate_series(1, $2) n""",
            run(c, 1),
            count,
        )
