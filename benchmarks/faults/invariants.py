"""The nine invariants, stated again without the constraints that hold them.

Rows show only the end. The Events also show a breach that later healed, such as a second live Run that ended.
"""

import asyncpg

# Shared names, so that each rule below reads as one sentence.
VIEWS = """
WITH runs AS NOT MATERIALIZED (SELECT * FROM agent_org_runs),
mappings AS NOT MATERIALIZED (SELECT * FROM agent_org_run_sessions),
sessions AS NOT MATERIALIZED (SELECT * FROM agent_org_sessions),
turns AS NOT MATERIALIZED (SELECT * FROM agent_org_turns),
events AS NOT MATERIALIZED (
    SELECT *, details::jsonb ->> 'status' AS status, details::jsonb ->> 'turnId' AS turn_id FROM agent_org_events
),
endings AS (
    SELECT * FROM events WHERE kind = 'RUN_STATUS_CHANGED' AND status NOT IN ('STARTING', 'RUNNING', 'PAUSED')
),
turn_spans AS (
    SELECT session_id, run_id, turn_id, min(sequence) AS opened,
        min(sequence) FILTER (WHERE status = 'RUNNING') AS started,
        min(sequence) FILTER (WHERE status NOT IN ('QUEUED', 'RUNNING')) AS ended,
        min(created_at) FILTER (WHERE status NOT IN ('QUEUED', 'RUNNING')) AS ended_at
    FROM events WHERE kind = 'TURN_STATUS_CHANGED' GROUP BY 1, 2, 3
)
"""

# The invariant's number, what is wrong, and the query that lists the ids for which it is.
RULES = [
    (
        1,
        "has two live Runs",
        """SELECT conversation_id FROM runs WHERE status IN ('STARTING', 'RUNNING', 'PAUSED')
        GROUP BY 1 HAVING count(*) > 1""",
    ),
    (
        1,
        "was created while another Run was live",
        """SELECT run_id FROM (
            SELECT run_id, step, sum(step) OVER (PARTITION BY conversation_id ORDER BY sequence) AS live FROM (
                SELECT conversation_id, sequence, run_id, 1 AS step FROM events WHERE kind = 'RUN_CREATED'
                UNION ALL SELECT conversation_id, sequence, run_id, -1 FROM endings
            ) steps
        ) counts WHERE step = 1 AND live > 1""",
    ),
    (
        2,
        "has a completed_at that does not fit its status",
        "SELECT run_id FROM runs WHERE (completed_at IS NULL) <> (status IN ('STARTING', 'RUNNING', 'PAUSED'))",
    ),
    (
        2,
        "changed after it ended",
        """SELECT run_id FROM endings e JOIN runs r USING (run_id)
        WHERE (r.status, r.completed_at) IS DISTINCT FROM (e.status, e.created_at)
        UNION SELECT run_id FROM endings e JOIN events later USING (run_id, kind) WHERE later.sequence > e.sequence""",
    ),
    (
        3,
        "is a worker or subagent, but not of exactly one Run",
        """SELECT session_id FROM sessions s LEFT JOIN mappings m USING (session_id) GROUP BY 1
        HAVING bool_or(s.role <> 'COORDINATOR' OR m.role <> 'COORDINATOR')
            AND (count(m.run_id) <> 1 OR bool_or(m.role <> s.role OR m.run_id IS DISTINCT FROM s.run_id))""",
    ),
    (
        4,
        "does not have the root as its one coordinator",
        """SELECT r.run_id FROM runs r LEFT JOIN mappings m ON m.run_id = r.run_id AND m.role = 'COORDINATOR'
        GROUP BY 1 HAVING count(m.run_id) <> 1 OR bool_or(m.session_id <> r.conversation_id)""",
    ),
    (
        5,
        "has a member with other than one current Session",
        """SELECT run_id FROM mappings WHERE member_id IS NOT NULL
        GROUP BY run_id, member_id HAVING count(*) FILTER (WHERE NOT replaced) <> 1""",
    ),
    (
        6,
        "lost or changed its mapping, although its Run is there",
        """SELECT session_id FROM events e JOIN runs USING (run_id) LEFT JOIN mappings m USING (run_id, session_id)
        WHERE kind = 'SESSION_MAPPED' AND (m.role, m.member_id)
            IS DISTINCT FROM (details::jsonb ->> 'role', details::jsonb ->> 'memberId')""",
    ),
    (
        7,
        "does not continue an earlier Run of its Conversation",
        """SELECT r.run_id FROM runs r LEFT JOIN runs earlier ON earlier.run_id = r.continued_from_run_id
            AND earlier.conversation_id = r.conversation_id AND earlier.number < r.number
        WHERE r.continued_from_run_id IS NOT NULL AND earlier.run_id IS NULL""",
    ),
    (
        8,
        "began two Runs",
        """SELECT originating_message_id FROM runs WHERE originating_message_id IS NOT NULL
        GROUP BY 1, conversation_id HAVING count(*) > 1""",
    ),
    (
        9,
        "has two RUNNING Turns, or active Turns of the wrong Run",
        """SELECT session_id FROM turns t JOIN sessions s USING (session_id) WHERE status IN ('QUEUED', 'RUNNING')
        GROUP BY 1 HAVING count(*) FILTER (WHERE status = 'RUNNING') > 1
            OR count(DISTINCT t.run_id) > 1 OR bool_or(t.run_id <> s.run_id)""",
    ),
    (
        9,
        "overlapped with a Turn that excludes it",
        """SELECT b.turn_id FROM turn_spans a JOIN turn_spans b USING (session_id)
        WHERE a.started < b.started AND b.started < coalesce(a.ended, b.started + 1)
            OR a.run_id <> b.run_id AND a.opened < b.opened AND b.opened < coalesce(a.ended, b.opened + 1)""",
    ),
]


async def breaches(sql: asyncpg.Connection) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for number, problem, query in RULES:
        rows = await sql.fetch(VIEWS + query)
        found.setdefault(f"invariant {number}", []).extend(f"{row[0]} {problem}" for row in rows)
    return found
