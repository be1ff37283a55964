"""The upgrade from release 0.1.0 goes in steps, and a server of that release may write before, between and after them.

`python -m benchmarks upgrade` tries it with the real server.
"""

import asyncio
import hashlib

import asyncpg
import pytest

from runroster.db.access import tokens
from runroster.db.actors import Scope
from runroster.db.engine import connections
from runroster.db.errors import Refusal
from runroster.migrations import runner
from support import local, teams

LISTS = """{
    runs(orderBy: ACTIVITY, tenant: "acme") { nodes { runId wakeBudget retryDelaysSeconds } }
    conversations(orderBy: ACTIVITY, tenant: "acme") { nodes { conversationId } }
    pendingApprovals(policy: USER, tenant: "acme") { nodes { approvalId } }
}"""
SHAPE = """SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'
    UNION ALL SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE NOT tgisinternal
    UNION ALL SELECT conname || pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = 'public'::regnamespace
    UNION ALL SELECT indexrelid::text FROM pg_index WHERE NOT indisvalid ORDER BY 1"""


@pytest.fixture
async def released(empty_database_url):
    """A connection to a database with the release's tables."""
    connection = await connections.connect(empty_database_url)
    for name in ("tables", "triggers"):
        await connection.execute((runner.FOLDER / f"versions/0001_{name}.sql").read_text("utf-8"))
    await connection.execute(
        "CREATE TABLE agent_org_version (version_num varchar(32) CONSTRAINT agent_org_version_pkc PRIMARY KEY);"
        "INSERT INTO agent_org_version VALUES ('0001')"
    )
    yield connection
    await connection.close()


async def converse(sql, name):
    """As the release would, with none of the new columns."""
    await sql.execute(f"""BEGIN; SET CONSTRAINTS ALL DEFERRED;
        INSERT INTO agent_org_sessions (session_id, conversation_id, role) VALUES ('{name}', '{name}', 'COORDINATOR');
        INSERT INTO agent_org_conversations (conversation_id) VALUES ('{name}');
        COMMIT""")


async def work(sql, name):
    """A Run whose worker has a task, mail and a request for a person."""
    await sql.execute(f"""BEGIN; SET CONSTRAINTS ALL DEFERRED;
        UPDATE agent_org_conversations SET last_run_number = 1, run_count = 1, last_event_sequence = 9
        WHERE conversation_id = '{name}';
        INSERT INTO agent_org_runs (run_id, conversation_id, number, status, approval_policy)
        VALUES ('{name}', '{name}', 1, 'RUNNING', 'USER');
        INSERT INTO agent_org_sessions (session_id, conversation_id, role, run_id, agent_id)
        VALUES ('{name}-w', '{name}', 'WORKER', '{name}', 'writer');
        INSERT INTO agent_org_run_sessions (run_id, session_id, conversation_id, role, member_id)
        VALUES ('{name}', '{name}', '{name}', 'COORDINATOR', 'coordinator'),
            ('{name}', '{name}-w', '{name}', 'WORKER', 'ann');
        INSERT INTO agent_org_messages (run_id, message_id, sender, to_member_id, text)
        VALUES ('{name}', '{name}', 'USER', 'ann', '');
        INSERT INTO agent_org_mailboxes (run_id, member_id, due_at) VALUES ('{name}', 'ann', now());
        INSERT INTO agent_org_approvals (run_id, approval_id, member_id, title, content, status)
        VALUES ('{name}', '{name}', 'ann', '', '', 'PENDING');
        INSERT INTO agent_org_events (conversation_id, sequence, kind, actor, run_id, details)
        VALUES ('{name}', 9, 'RUN_CREATED', 'old', '{name}', '{{}}');
        COMMIT""")


async def test_upgrade_that_broke_off_is_taken_up_and_all_the_releases_writes_are_listed(
    released, empty_database_url, sql
):
    names = ["before", "between", "after"]
    for name in names:
        await converse(released, name)
    await work(released, "before")
    # This function is the last that the upgrade makes.
    await released.execute("CREATE FUNCTION agent_org_derive(text[]) RETURNS int RETURN 1")
    with pytest.raises(Refusal, match="still serves the release before"):
        await runner.migrate(empty_database_url)
    await work(released, "between")
    await released.execute("DROP FUNCTION agent_org_derive")
    assert await runner.migrate(empty_database_url)
    assert await released.fetch(SHAPE) == await sql.fetch(SHAPE)

    async with local.client(empty_database_url) as api:
        for name in names:
            await api.do("updateConversation", conversationId=name, tenant="acme")
        await work(released, "after")
        runs, conversations, approvals = (found["nodes"] for found in (await api.query(LISTS)).values())
        old_rules = {"wakeBudget": None, "retryDelaysSeconds": [60, 300]}
        assert runs == [{"runId": name, **old_rules} for name in reversed(names)]
        assert conversations[0] == {"conversationId": "after"}
        assert approvals == [{"approvalId": name} for name in names]
        wakes = await teams.Team(api, released, None, None).claim(agentIds=["writer"])
        assert [teams.mail_of(wake) for wake in wakes] == [[name] for name in names]


async def test_no_write_of_the_release_fails_while_the_upgrade_runs(released, empty_database_url):
    upgrade, count = asyncio.create_task(runner.migrate(empty_database_url)), 0
    while not upgrade.done():
        await converse(released, f"c{count}")
        await work(released, f"c{count}")
        count += 1
    assert await upgrade
    derived = """SELECT count(*) FROM agent_org_conversations JOIN agent_org_mailboxes USING (conversation_id)
        JOIN agent_org_approvals USING (conversation_id) WHERE live_run_id = conversation_id AND agent_id = 'writer'"""
    assert await released.fetchval(derived) == count > 1


@pytest.mark.parametrize("limit", [{"scope": Scope("acme", None)}, {"expires_in_seconds": 60}])
async def test_release_finds_no_token_that_has_a_scope_or_an_end(local, sql, limit):
    async def found_by_the_release(secret):
        digest = hashlib.sha256(secret.encode()).digest()
        return await sql.fetchval("SELECT name FROM agent_org_tokens WHERE secret_hash = $1", digest)

    assert await found_by_the_release(await tokens.create(local.database, "plain", "admin")) == "plain"
    assert (
        await found_by_the_release(await tokens.create(local.database, "limited", "admin", **limit)) is None
    )
    with pytest.raises(asyncpg.CheckViolationError):
        await sql.execute("UPDATE agent_org_tokens SET tenant = 'acme' WHERE name = 'plain'")
