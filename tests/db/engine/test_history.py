"""Work in a Run costs the same with a long history, before and after PostgreSQL has analysed it."""

from runroster.db import tables
from runroster.db.control import recovery
from support import costs, databases, local, teams
from support.teams import task, turn_of

MAX_ROWS = 100
MAX_PAGES = 300

# r1 gets a past of its own, 5,000 ended Runs leave unread mail behind, and 2,000 other Runs are live.
HISTORY = """
SET session_replication_role = replica;
INSERT INTO agent_org_messages (run_id, message_id, sender, to_member_id, text, read_at)
SELECT 'r1', 'read-' || n, 'USER', (ARRAY['ann', 'coordinator'])[n % 2 + 1], 'Hi', now()
FROM generate_series(1, 20000) n;
INSERT INTO agent_org_turns (
    session_id, turn_id, run_id, conversation_id, status, started_at, finished_at, claim_id, attempt
)
SELECT (ARRAY['r1-ann', 'c'])[n % 2 + 1], 'old-' || n, 'r1', 'c', 'COMPLETED', now(), now(), 'old-' || n, 1
FROM generate_series(1, 20000) n;
INSERT INTO agent_org_approvals (run_id, approval_id, member_id, status, title, content)
SELECT 'r1', 'old-' || n, 'ann', 'APPROVED', 'Plan', 'The plan' FROM generate_series(1, 5000) n;

INSERT INTO agent_org_runs (run_id, conversation_id, number, status, completed_at)
SELECT 'ended-' || n, 'c', n + 1, 'CANCELLED', now() FROM generate_series(1, 5000) n;
INSERT INTO agent_org_sessions (session_id, conversation_id, role)
SELECT 'other-' || n, 'other-' || n, 'COORDINATOR' FROM generate_series(1, 2000) n;
INSERT INTO agent_org_conversations (conversation_id) SELECT 'other-' || n FROM generate_series(1, 2000) n;
INSERT INTO agent_org_runs (run_id, conversation_id, number, status)
SELECT 'live-' || n, 'other-' || n, 1, 'RUNNING' FROM generate_series(1, 2000) n;
INSERT INTO agent_org_run_sessions (run_id, session_id, conversation_id, role, member_id)
SELECT run_id, conversation_id, conversation_id, 'COORDINATOR', 'coordinator' FROM agent_org_runs WHERE run_id <> 'r1';
INSERT INTO agent_org_messages (run_id, message_id, sender, to_member_id, text)
SELECT run_id, 'unread-' || n, 'USER', 'coordinator', 'Hi' FROM agent_org_runs, generate_series(1, 2) n
WHERE run_id <> 'r1';
INSERT INTO agent_org_mailboxes (run_id, member_id, failed_wakes, due_at)
SELECT 'live-' || n, 'coordinator', 1, now() + interval '1 day' FROM generate_series(1, 2000) n;
INSERT INTO agent_org_turns (session_id, turn_id, run_id, conversation_id, status, started_at, lease_expires_at)
SELECT 'other-' || n, 't', 'live-' || n, 'other-' || n, 'RUNNING', now(), now() + interval '1 day'
FROM generate_series(1, 1000) n;
UPDATE agent_org_mailboxes SET due_at = NULL WHERE run_id IN (SELECT run_id FROM agent_org_turns WHERE turn_id = 't');
RESET session_replication_role;
"""


async def wake_cycle(team, database, name):
    """Reading, claiming, finishing and the watchdog."""
    await team.plan(task(f"{name}-a", "ann"), task(f"{name}-b", "coordinator"))
    assert (await team.view())["unreadMessages"] == 2
    assert len(await team.unread()) == 2
    for side in ("first", "last"):
        assert len(await team.nodes(f'messages(unreadOnly: true, toMemberId: "ann", {side}: 5)', "text")) == 1
    assert len(await team.get("members { status unreadMessages session { activeTurn { turnId } } }")) == 3

    first, _ = await team.claim(claimId=name)
    assert len(await team.claim(claimId=name)) == 2
    assert await team.claim(runId="r1") == []
    await team.api.do("heartbeatTurn", **turn_of(first))
    await team.finish(turn_of(first))
    await team.sql.execute(
        "UPDATE agent_org_turns SET lease_expires_at = now() WHERE claim_id = $1 AND status = 'RUNNING'", name
    )
    assert await recovery.fail_lapsed(database)
    assert not await recovery.fail_lapsed(database)
    for task_id in (f"{name}-a", f"{name}-b"):
        await team.move(task_id, "CANCELLED")
    await team.read_all()


async def all_work(team, database, name):
    await wake_cycle(team, database, name)
    await team.send(name)
    await team.plan(task(name, "ann"))
    await team.ask(name, taskId=name)
    assert len(await team.nodes("approvals(status: PENDING)", "title")) == 1
    for listing in (
        "turns(last: 5)",
        "approvals(last: 5)",
        "messages(last: 5)",
        'messages(toMemberId: "ann", last: 5)',
    ):
        assert len(await team.nodes(listing, "id")) == 5
    await team.nodes('messages(toMemberId: "bob", first: 5)', "id")
    assert (await team.api.conversation("c", "liveRun { runId }"))["liveRun"] == {"runId": "r1"}
    assert await team.api.owner("c") in [("r1", "LIVE_RUN"), ("r1", "ACTIVE_TURN")]
    await team.finish(await team.start("bob", name), "FAILED")
    await team.start("bob", f"{name}-queued", queued=True)
    await team.do("pauseRun")
    await team.do("resumeRun")
    await team.api.do("recoverConversation", conversationId="c")
    await team.do("sendGroupMessage", messageId=f"{name}-3", text="Go on")
    await team.do("decideApproval", approvalId=name, decision="APPROVE")
    assert await team.woken(runId="r1") == [("ann", 1), ("coordinator", 1)]
    assert (await team.api.refusal("completeRun", runId="r1"))["code"] == "RUN_NOT_FINAL"
    await team.api.do("recoverConversation", conversationId="c")
    await team.do("resumeRun")
    await team.read_all()


def too_costly(database):
    plans = database.take_plans()
    assert len(plans) > 30
    return costs.above(plans, MAX_ROWS, MAX_PAGES)


async def test_no_statement_reads_history(database_url, sql):
    for table in tables.schema.tables:
        await sql.execute(f"ALTER TABLE {table} SET (autovacuum_enabled = off)")
    async with local.client(database_url, costs.ExplainedDatabase, pool_size=1) as api:
        database, team = api.database, await teams.create(api, sql)
        await wake_cycle(team, database, "small")
        await databases.execute(database_url, HISTORY)

        await wake_cycle(team, database, "kept")
        assert too_costly(database) == set(), "with the plans that were made for empty tables"
        await database.transaction(lambda connection: connection.execute("DISCARD PLANS"))
        await all_work(team, database, "replanned")
        assert too_costly(database) == set(), "before ANALYZE"
        await sql.execute("ANALYZE")
        await all_work(team, database, "analysed")
        assert too_costly(database) == set(), "after ANALYZE"
