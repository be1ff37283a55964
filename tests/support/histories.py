"""Short ways to give a Conversation a past, through the API or, for legacy shapes and sheer size, by raw SQL."""

from support.clients import workers


async def conversation(api, conversation_id="c", **input):
    await api.do("createConversation", conversationId=conversation_id, **input)


async def live_run(api, run_id, conversation_id="c", **member_by_session):
    await api.do(
        "createRun", conversationId=conversation_id, runId=run_id, workers=workers(**member_by_session)
    )


async def ended_run(api, run_id, conversation_id="c", **member_by_session):
    await live_run(api, run_id, conversation_id, **member_by_session)
    await api.do("cancelRun", runId=run_id)


async def busy_run(api, run_id, conversation_id="c", **input):
    """A live Run with one of everything. Its worker is `{run_id}-w`, and that one's subagent `{run_id}-s`."""
    worker = f"{run_id}-w"
    run = {"runId": run_id}
    await api.do(
        "createRun", conversationId=conversation_id, workers=workers(**{worker: "writer"}), **run, **input
    )
    await api.do("mapSubagentSession", sessionId=f"{run_id}-s", parentSessionId=worker, **run)
    await api.do("resumeRun", requestId="request", **run)
    for session_id in (conversation_id, worker):
        await api.do("startTurn", sessionId=session_id, turnId=f"{run_id}-t", **run)
        await api.do("finishTurn", sessionId=session_id, turnId=f"{run_id}-t", outcome="COMPLETED")
    await api.do("sendGroupMessage", messageId="m", text="Hello", **run)
    await api.do("createTasks", tasks=[{"taskId": "t", "subject": "Write"}], **run)
    await api.do("requestApproval", approvalId="a", memberId="writer", title="Plan", content="Steps", **run)


async def events(api, after=0, conversation_id="c"):
    """(kind, details) of each Event after a sequence."""
    found = await api.conversation(conversation_id, "events(first: 100) { nodes { sequence kind details } }")
    nodes = found["events"]["nodes"]
    assert [node["sequence"] for node in nodes] == list(range(1, len(nodes) + 1))
    return [(node["kind"], node["details"]) for node in nodes[after:]]


async def unmapped(sql, parent_by_session, conversation_id="c"):
    await sql.execute(
        "INSERT INTO agent_org_sessions (session_id, parent_session_id, conversation_id)"
        " SELECT *, $3 FROM unnest($1::text[], $2::text[])",
        list(parent_by_session),
        list(parent_by_session.values()),
        conversation_id,
    )


def chain(parent, length, prefix="hop"):
    """For `unmapped`: `hop1` below `parent`, `hop2` below that, and so on."""
    names = [f"{prefix}{n}" for n in range(1, length + 1)]
    return dict(zip(names, [parent, *names], strict=False))


async def raw_turn(sql, session_id, turn_id, run_id, status, conversation_id="c"):
    await sql.execute(
        "INSERT INTO agent_org_turns (session_id, turn_id, run_id, conversation_id, status, finished_at)"
        " VALUES ($1, $2, $3, $4, $5, CASE WHEN $5 NOT IN ('QUEUED', 'RUNNING') THEN now() END)",
        *(session_id, turn_id, run_id, conversation_id, status),
    )


async def bulk(sql, prefix, conversations, runs):
    """Conversations `{prefix}1`... of ended Runs `{prefix}1-r1`..., each with a worker `{prefix}1-r1-w`.

    Each Run continues the one before, has a Turn of the root, and is COMPLETED, but for Run 2, which FAILED.
    """
    await sql.execute(f"""
        BEGIN;
        SET LOCAL session_replication_role = replica;
        CREATE TEMPORARY TABLE c ON COMMIT DROP AS
            SELECT '{prefix}' || n AS c FROM generate_series(1, {conversations}) n;
        CREATE TEMPORARY TABLE r ON COMMIT DROP AS
            SELECT c, n, c || '-r' || n AS r FROM c, generate_series(1, {runs}) n;
        INSERT INTO agent_org_sessions (session_id, conversation_id, role) SELECT c, c, 'COORDINATOR' FROM c;
        INSERT INTO agent_org_conversations (conversation_id, last_run_number, run_count)
            SELECT c, {runs}, {runs} FROM c;
        INSERT INTO agent_org_runs
            (run_id, conversation_id, number, status, completed_at, originating_message_id, continued_from_run_id)
            SELECT r, c, n, CASE n WHEN 2 THEN 'FAILED' ELSE 'COMPLETED' END, now(), 'm' || n,
                c || '-r' || nullif(n - 1, 0)
            FROM r;
        INSERT INTO agent_org_sessions (session_id, conversation_id, role, run_id, parent_session_id)
            SELECT r || '-w', c, 'WORKER', r, c FROM r;
        INSERT INTO agent_org_run_sessions (run_id, session_id, conversation_id, role, member_id)
            SELECT r, c, c, 'COORDINATOR', 'coordinator' FROM r
            UNION ALL SELECT r, r || '-w', c, 'WORKER', 'writer' FROM r;
        INSERT INTO agent_org_turns (session_id, turn_id, run_id, conversation_id, status, started_at, finished_at)
            SELECT c, 't' || n, r, c, 'COMPLETED', now(), now() FROM r;
        SET LOCAL session_replication_role = DEFAULT;
        SELECT agent_org_derive(ARRAY(SELECT c FROM c));
        COMMIT
    """)
